#include "formats/input.h"

#include "common/trim.h"

#include <apr_cstr.h>
#include <apr_strings.h>

#define SCHEME "balancer://"

char *ballast_input_clean(apr_pool_t *pool, const char *text)
{
    return text ? ballast_unquote(apr_pstrdup(pool, text)) : NULL;
}

const char *ballast_input_balancer(apr_pool_t *pool, const char *text)
{
    char *name = ballast_unquote(apr_pstrdup(pool, text));
    name += apr_cstr_casecmpn(name, SCHEME, strlen(SCHEME)) == 0 ? strlen(SCHEME) : 0;

    /* mod_proxy too ends a balancer's name at the first slash. */
    name[strcspn(name, "/")] = '\0';
    return name;
}
