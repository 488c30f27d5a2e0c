#include "httpd/mod_proxy/tls.h"

#include "httpd/mod_proxy/settings.h"

#include <apr_fnmatch.h>

ap_conf_vector_t *ballast_section_config(apr_pool_t *pool, const server_rec *server,
                                         const char *name)
{
    const char *url = apr_pstrcat(pool, BALANCER_PREFIX, name, "/", NULL);
    const apr_array_header_t *sections = ballast_proxy_conf(server)->sec_proxy;
    ap_conf_vector_t *merged = server->lookup_defaults;
    for (int i = 0; i < sections->nelts; i++) {
        ap_conf_vector_t *section = APR_ARRAY_IDX(sections, i, ap_conf_vector_t *);
        const proxy_dir_conf *scope = ap_get_module_config(section, &proxy_module);
        if (scope->r
                ? ap_regexec(scope->r, url, 0, NULL, 0) == 0
                : apr_fnmatch(apr_pstrcat(pool, scope->p, scope->p_is_fnmatch ? "" : "*", NULL),
                              url, 0) == APR_SUCCESS) {
            merged = ap_merge_per_dir_configs(pool, merged, section);
        }
    }
    return merged;
}

void ballast_set_tls_name(conn_rec *c, const proxy_worker_shared *member)
{
    apr_table_set(c->notes, "proxy-request-hostname", member->hostname_ex);
    if (strcmp(member->scheme, "h2") == 0) {
        apr_table_setn(c->notes, "proxy-request-alpn-protos", "h2");
    }
}
