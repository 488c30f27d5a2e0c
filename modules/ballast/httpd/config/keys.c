#include "httpd/config/keys.h"

#include "common/trim.h"

#define SHORTEST_SECRET 16
#define LONGEST_SECRET 4096

static apr_hash_t *expressions, *secrets;

void ballast_keys_begin(apr_pool_t *pool)
{
    expressions = apr_hash_make(pool);
    secrets = apr_hash_make(pool);
}

const char *ballast_key_compile(cmd_parms *cmd, const char *setting, const char *expression)
{
    const char *error = NULL;
    const ap_expr_info_t *compiled = ap_expr_parse_cmd(
        cmd, expression, AP_EXPR_FLAG_STRING_RESULT | AP_EXPR_FLAG_DONT_VARY, &error, NULL);

    /* A constant ratekey limits the balancer as a whole. */
    bool may_be_constant = strcmp(setting, "ratekey") == 0 && !strpbrk(expression, "%${(_");
    if (!error && *expression && !strstr(expression, "%{") && !may_be_constant) {
        error = "it has no %{...} in it, so all requests would have one key";
    }
    apr_hash_set(expressions, expression, APR_HASH_KEY_STRING, compiled);
    return error ? apr_psprintf(
                       cmd->temp_pool,
                       "%s must be a string expression such as %%{REMOTE_ADDR}, not \"%s\": %s.",
                       setting, expression, error)
                 : NULL;
}

/* An editor may have added a byte-order mark or a line break on one server and not on another. */
static ballast_secret_t trimmed(const char *bytes, apr_size_t length)
{
    apr_size_t mark = ballast_bom_length(bytes, length);
    while (length > mark && apr_isspace(bytes[length - 1])) {
        length--;
    }
    return (ballast_secret_t){bytes + mark, length - mark};
}

const char *ballast_keyfile_read(cmd_parms *cmd, const char *path)
{
    if (!*path) {
        return NULL;
    }
    const char *full = ap_server_root_relative(cmd->temp_pool, path);
    apr_file_t *file;
    char *bytes = apr_palloc(cmd->pool, LONGEST_SECRET);
    apr_size_t length = 0;
    apr_status_t status =
        full ? apr_file_open(&file, full, APR_FOPEN_READ, 0, cmd->temp_pool) : APR_EBADPATH;
    if (status == APR_SUCCESS) {
        status = apr_file_read_full(file, bytes, LONGEST_SECRET, &length);
        apr_file_close(file);
    }
    if (status != APR_SUCCESS && !APR_STATUS_IS_EOF(status)) {
        return apr_psprintf(cmd->temp_pool, "affinitykeyfile %s cannot be read: %pm.",
                            full ? full : path, &status);
    }
    ballast_secret_t secret = trimmed(bytes, length);
    if (secret.length < SHORTEST_SECRET || length == LONGEST_SECRET) {
        return apr_psprintf(
            cmd->temp_pool,
            "affinitykeyfile %s must hold %d to %d bytes. Make one with: openssl rand -hex 32",
            full, SHORTEST_SECRET, LONGEST_SECRET - 1);
    }
    apr_hash_set(secrets, path, APR_HASH_KEY_STRING,
                 apr_pmemdup(cmd->pool, &secret, sizeof secret));
    return NULL;
}

const char *ballast_key_evaluate(request_rec *r, const ballast_view_t *view, const char *setting,
                                 const char *expression)
{
    const char *error = NULL;
    const char *key =
        ap_expr_str_exec(r, apr_hash_get(expressions, expression, APR_HASH_KEY_STRING), &error);
    if (error) {
        ap_log_rerror(APLOG_MARK, APLOG_ERR, 0, r,
                      "%s: %s cannot be evaluated, so the request has no key: %s",
                      BALLAST_LABEL(&view->local->plan), setting, error);
    }
    return key && !error ? key : "";
}

const ballast_secret_t *ballast_keyfile_secret(const char *path)
{
    return apr_hash_get(secrets, path, APR_HASH_KEY_STRING);
}
