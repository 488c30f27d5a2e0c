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

bool ballast_preserves_host(const ap_conf_vector_t *config)
{
    return ((const proxy_dir_conf *)ap_get_module_config(config, &proxy_module))->preserve_host;
}

void ballast_set_tls_name(conn_rec *c, const char *name, bool is_http2)
{
    apr_table_set(c->notes, "proxy-request-hostname", name);
    if (is_http2) {
        apr_table_setn(c->notes, "proxy-request-alpn-protos", "h2");
    }
}
