#include "httpd/keys.h"

#include "core/affinity.h"
#include "core/text.h"

#include <ap_expr.h>

#define SHORTEST_SECRET 16
#define LONGEST_SECRET 4096

typedef struct {
    const char *bytes;
    apr_size_t length;
} secret_t;

static apr_hash_t *expressions, *secrets;

void ballast_keys_begin(apr_pool_t *pool)
{
    expressions = apr_hash_make(pool);
    secrets = apr_hash_make(pool);
}

const char *ballast_hashkey_compile(cmd_parms *cmd, const char *expression)
{
    const char *error = NULL;
    const ap_expr_info_t *compiled = ap_expr_parse_cmd(
        cmd, expression, AP_EXPR_FLAG_STRING_RESULT | AP_EXPR_FLAG_DONT_VARY, &error, NULL);
    if (!error && *expression && !strstr(expression, "%{")) {
        error = "it has no %{...} in it, so all requests would have one key";
    }
    apr_hash_set(expressions, expression, APR_HASH_KEY_STRING, compiled);
    return error
               ? apr_psprintf(
                     cmd->temp_pool,
                     "hashkey must be a string expression such as %%{REMOTE_ADDR}, not \"%s\": %s.",
                     expression, error)
               : NULL;
}

/* An editor may have added a byte-order mark or a line break on one server and not on another. */
static secret_t trimmed(const char *bytes, apr_size_t length)
{
    apr_size_t mark = length >= 3 && memcmp(bytes, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
    while (length > mark && apr_isspace(bytes[length - 1])) {
        length--;
    }
    return (secret_t){bytes + mark, length - mark};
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
    secret_t secret = trimmed(bytes, length);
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

apr_uint64_t ballast_request_key(request_rec *r, const ballast_view_t *view)
{
    const char *text = view->configured.hashkey;
    const char *error = NULL;
    const char *key =
        *text ? ap_expr_str_exec(r, apr_hash_get(expressions, text, APR_HASH_KEY_STRING), &error)
              : apr_pstrcat(r->pool, r->hostname ? r->hostname : "", r->uri, NULL);
    if (error) {
        ap_log_rerror(APLOG_MARK, APLOG_ERR, 0, r,
                      "%s: hashkey cannot be evaluated, so the request has no key: %s",
                      BALLAST_LABEL(&view->local->plan), error);
    }
    return key && *key && !error ? ballast_hash(key) : 0;
}

static ballast_signer_t signer_of(const ballast_view_t *view)
{
    const ballast_balancer_t *record = view->local->roster->balancer;
    const secret_t *secret =
        apr_hash_get(secrets, view->configured.affinitykeyfile, APR_HASH_KEY_STRING);
    return secret
               ? ballast_signer(secret->bytes, secret->length, view->local->plan.name)
               : ballast_signer(record->secret, sizeof record->secret - 1, view->local->plan.name);
}

apr_uint64_t ballast_request_affinity(const request_rec *r, const ballast_view_t *view,
                                      const char *cookie)
{
    ballast_signer_t signer = signer_of(view);
    return ballast_affinity_read(&signer, apr_table_get(r->headers_in, "Cookie"), cookie);
}

/* A client that lies in X-Forwarded-Proto only loses its own affinity. */
static bool is_secure(const request_rec *r)
{
    const char *forwarded = apr_table_get(r->headers_in, "X-Forwarded-Proto");
    return strcmp(ap_http_scheme(r), "https") == 0 ||
           (forwarded && ap_cstr_casecmpn(forwarded, "https", 5) == 0);
}

const char *ballast_affinity_cookie(request_rec *r, const ballast_view_t *view,
                                    const ballast_balancer_settings_t *settings,
                                    apr_uint64_t member)
{
    ballast_signer_t signer = signer_of(view);
    const char *name = settings->affinitycookie;
    const char *value = ballast_affinity_write(
        r->pool, &signer, apr_table_get(r->headers_in, "Cookie"), name, member);

    /* Browsers refuse SameSite=None without Secure. */
    bool secure = is_secure(r) || strcmp(settings->affinitysamesite, "None") == 0;
    return apr_pstrcat(r->pool, name, "=", value,
                       "; Path=/; HttpOnly; SameSite=", settings->affinitysamesite,
                       secure ? "; Secure" : "", NULL);
}
