#include "text.h"

#include "outcome.h"

#include <stdarg.h>
#include <string.h>

void *must(void *memory)
{
    if (!memory) {
        fputs("ballastctl: Out of memory.\n", stderr);
        exit(CTL_REFUSED);
    }
    return memory;
}

static char *format_list(const char *format, va_list arguments)
{
    char *text = NULL;
    return must(vasprintf(&text, format, arguments) < 0 ? NULL : text);
}

char *text_format(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    char *text = format_list(format, arguments);
    va_end(arguments);
    return text;
}

void text_append(char **text, const char *separator, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    char *more = format_list(format, arguments);
    va_end(arguments);

    const char *head = *text ? *text : "";
    char *whole = text_format("%s%s%s", head, *head ? separator : "", more);
    free(more);
    free(*text);
    *text = whole;
}

bool text_starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

const char *text_at(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

double number_at(const json_t *object, const char *key)
{
    return json_number_value(json_object_get(object, key));
}

char *text_of_value(const json_t *value)
{
    if (json_is_number(value)) {
        return text_format("%.15g", json_number_value(value));
    }
    if (json_is_boolean(value)) {
        return text_format("%s", json_is_true(value) ? "On" : "Off");
    }
    return text_format("%s", json_string_length(value) ? json_string_value(value) : "\"\"");
}
