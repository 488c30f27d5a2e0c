#include "outcome.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static char kept[4096];

outcome_t fail(outcome_t outcome, const char *format, ...)
{
    char sentence[sizeof kept];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(sentence, sizeof sentence, format, arguments);
    va_end(arguments);
    memcpy(kept, sentence, strlen(sentence) + 1);
    return outcome;
}

const char *failure_text(void)
{
    return kept;
}
