#include "formats/input.h"

#include "core/text.h"

#include <apr_cstr.h>
#include <string.h>

#define SCHEME "balancer://"

/* The last two are the byte-order mark, and the no-break space of text from a web page. */
static const char *const blanks[] = {" ", "\t", "\r", "\n", "\xef\xbb\xbf", "\xc2\xa0"};

static char *trim(char *text)
{
    char *end = text + strlen(text);
    for (apr_size_t before = 0; before != (apr_size_t)(end - text);) {
        before = (apr_size_t)(end - text);
        for (int i = 0; i < BALLAST_COUNT_OF(blanks); i++) {
            apr_size_t size = strlen(blanks[i]);
            text += strncmp(text, blanks[i], size) == 0 ? size : 0;
            if ((apr_size_t)(end - text) >= size && strcmp(end - size, blanks[i]) == 0) {
                end -= size;
                *end = '\0';
            }
        }
    }
    return text;
}

static char *unquote(char *text)
{
    char *closing = *text == '"' || *text == '\'' ? strchr(text + 1, *text) : NULL;
    if (!closing || closing[1]) {
        return text;
    }
    *closing = '\0';
    return trim(text + 1);
}

char *ballast_input_clean(apr_pool_t *pool, const char *text)
{
    return text ? unquote(trim(apr_pstrdup(pool, text))) : NULL;
}

const char *ballast_input_balancer(apr_pool_t *pool, const char *text)
{
    char *name = unquote(trim(apr_pstrdup(pool, text)));
    name += apr_cstr_casecmpn(name, SCHEME, strlen(SCHEME)) == 0 ? strlen(SCHEME) : 0;

    /* mod_proxy too ends a balancer's name at the first slash. */
    name[strcspn(name, "/")] = '\0';
    return name;
}

const char *ballast_encoding_hint(const char *bytes, apr_size_t length)
{
    return memchr(bytes, '\0', length) ? " It must be UTF-8, not UTF-16." : "";
}
