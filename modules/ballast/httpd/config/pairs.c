#include "httpd/config/pairs.h"

/* ap_getword_conf() would take the rest of the line for the word. */
static bool opens_quote_for_good(const char *word)
{
    if (*word != '"' && *word != '\'') {
        return false;
    }
    const char *at = word + 1;
    while (*at && *at != *word) {
        at += *at == '\\' && at[1] ? 2 : 1;
    }
    return !*at;
}

/* Reads one key=value, or says what is wrong. Quotes may stand around the whole, or the value. */
static const char *next_pair(apr_pool_t *pool, const char **arguments, const char **key,
                             const char **value)
{
    const char *start = *arguments;
    apr_size_t length = strcspn(start, "= \t\"'");
    bool value_is_quoted =
        start[length] == '=' && (start[length + 1] == '"' || start[length + 1] == '\'');
    *arguments += value_is_quoted ? length + 1 : 0;
    if (opens_quote_for_good(*arguments)) {
        return apr_psprintf(pool, "the quote in %s is never closed.", start);
    }
    *value = ap_getword_conf(pool, arguments);
    if (value_is_quoted) {
        *key = apr_pstrmemdup(pool, start, length);
    } else if (strchr(*value, '=')) {
        *key = ap_getword_nulls(pool, value, '=');
    } else if (**value == '#') {
        return "httpd allows a comment only on a line of its own.";
    } else {
        return apr_psprintf(pool, "\"%s\" is not of the form key=value, without spaces.", *value);
    }
    return NULL;
}

const char *ballast_each_pair(cmd_parms *cmd, const char *arguments, ballast_pair_fn *take,
                              void *context)
{
    const char *error = *arguments ? NULL : "at least one key=value is needed.";
    while (!error && *arguments) {
        const char *key = NULL;
        const char *value = NULL;
        error = next_pair(cmd->pool, &arguments, &key, &value);
        error = error ? error : take(cmd, context, key, value);
    }
    return error ? apr_pstrcat(cmd->pool, cmd->cmd->name, ": ", error, NULL) : NULL;
}
