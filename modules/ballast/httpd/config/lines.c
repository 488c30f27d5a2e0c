#include "httpd/config/lines.h"

#include "httpd/runtime.h"

static struct {
    apr_array_header_t *lines, *no_lines;
    apr_hash_t *lines_by_scope;
    apr_hash_t *member_keys;
    const char *state_dir;
} parsed;

static const char *scope_key(char *buffer, apr_size_t size, const server_rec *server,
                             const char *balancer)
{
    apr_snprintf(buffer, size, "%pp/%s", (const void *)server, balancer ? balancer : "");
    return buffer;
}

const apr_array_header_t *ballast_lines(void)
{
    return parsed.lines;
}

const apr_array_header_t *ballast_lines_of(const server_rec *server, const char *balancer)
{
    char key[256];
    const apr_array_header_t *lines = apr_hash_get(
        parsed.lines_by_scope, scope_key(key, sizeof key, server, balancer), APR_HASH_KEY_STRING);
    return lines ? lines : parsed.no_lines;
}

const apr_table_t *ballast_member_keys(const proxy_worker *worker)
{
    return apr_hash_get(parsed.member_keys, &worker, sizeof(void *));
}

const char *ballast_state_dir(void)
{
    if (!parsed.state_dir) {
        parsed.state_dir = ap_runtime_dir_relative(ballast.pool, "ballast");
    }
    return parsed.state_dir;
}

const char *ballast_where(const cmd_parms *cmd)
{
    return apr_psprintf(cmd->temp_pool, "line %d of %s", cmd->directive->line_num,
                        cmd->directive->filename);
}

const apr_array_header_t *ballast_config_places(apr_pool_t *pool, const char *directive,
                                                const char *argument)
{
    apr_array_header_t *places = apr_array_make(pool, 0, sizeof(void *));
    for (const ap_directive_t *node = ap_conftree; node;) {
        if (ap_cstr_casecmp(node->directive, directive) == 0 &&
            ap_strcasestr(node->args, argument)) {
            const ap_directive_t *host = node;
            while (host && ap_cstr_casecmp(host->directive, "<VirtualHost") != 0) {
                host = host->parent;
            }
            APR_ARRAY_PUSH(places, const ap_directive_t *) = host;
        }
        const ap_directive_t *next = node->first_child;
        for (; !next && node; node = node->parent) {
            next = node->next;
        }
        node = next;
    }
    return places;
}

bool ballast_places_cover(const apr_array_header_t *places, const apr_array_header_t *servers)
{
    for (int i = 0; i < places->nelts; i++) {
        const ap_directive_t *host = APR_ARRAY_IDX(places, i, const ap_directive_t *);
        for (int j = 0; j < servers->nelts; j++) {
            const server_rec *server = APR_ARRAY_IDX(servers, j, const server_rec *);
            if (!host || (server->is_virtual && (int)server->defn_line_number == host->line_num &&
                          strcmp(server->defn_name, host->filename) == 0)) {
                return true;
            }
        }
    }
    return false;
}

void ballast_line_record(const cmd_parms *cmd, ballast_line_t line)
{
    line.server = cmd->server;
    line.where = ballast_where(cmd);
    APR_ARRAY_PUSH(parsed.lines, ballast_line_t) = line;

    char key[256];
    scope_key(key, sizeof key, line.server, line.balancer);
    apr_array_header_t *scoped = apr_hash_get(parsed.lines_by_scope, key, APR_HASH_KEY_STRING);
    if (!scoped) {
        scoped = apr_array_make(cmd->temp_pool, 2, sizeof line);
        apr_hash_set(parsed.lines_by_scope, apr_pstrdup(cmd->temp_pool, key), APR_HASH_KEY_STRING,
                     scoped);
    }
    APR_ARRAY_PUSH(scoped, ballast_line_t) = line;
}

void ballast_member_key_record(const proxy_worker *worker, const char *key, const char *value)
{
    apr_table_t *keys = (apr_table_t *)ballast_member_keys(worker);
    if (!keys) {
        keys = apr_table_make(ballast.pool, 2);
        apr_hash_set(parsed.member_keys, apr_pmemdup(ballast.pool, &worker, sizeof(void *)),
                     sizeof(void *), keys);
    }
    apr_table_set(keys, key, value);
}

void ballast_state_dir_record(const char *path)
{
    parsed.state_dir = path;
}

void ballast_lines_begin(apr_pool_t *scratch)
{
    parsed.lines = apr_array_make(scratch, 16, sizeof(ballast_line_t));
    parsed.no_lines = apr_array_make(scratch, 0, sizeof(ballast_line_t));
    parsed.lines_by_scope = apr_hash_make(scratch);
    parsed.member_keys = apr_hash_make(scratch);
    parsed.state_dir = NULL;
}
