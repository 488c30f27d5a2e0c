#include "httpd/mod_proxy/loading.h"

bool ballast_proxy_is_loaded(void)
{
    return &proxy_module != NULL;
}

/* mod_proxy reveals this size only by how much it copies. */
static bool shared_part_has_our_size(apr_pool_t *pool)
{
    enum { OURS = sizeof(proxy_worker_shared), ROOM = 4 * OURS, UNTOUCHED = 0xff };
    unsigned char *copy = memset(apr_palloc(pool, ROOM), UNTOUCHED, ROOM);
    proxy_worker *worker = apr_pcalloc(pool, 4 * sizeof *worker);
    worker->s = apr_pcalloc(pool, ROOM);
    ap_proxy_share_worker(worker, (proxy_worker_shared *)copy, 0);
    return copy[OURS - 1] != UNTOUCHED && copy[OURS] == UNTOUCHED;
}

/* Releases of 2.4 have added to these structures, which we allocate, copy and index. */
static bool structures_have_our_sizes(apr_pool_t *pool)
{
    const proxy_server_conf *conf = proxy_module.create_server_config(pool, ap_server_conf);
    return conf->workers->elt_size == sizeof(proxy_worker) &&
           conf->balancers->elt_size == sizeof(proxy_balancer) &&
           conf->proxies->elt_size == sizeof(struct proxy_remote) && shared_part_has_our_size(pool);
}

const char *ballast_compat_obstacle(apr_pool_t *pool)
{
    if (!ballast_proxy_is_loaded()) {
        return "mod_ballast needs mod_proxy. Put \"LoadModule proxy_module\" before the line that "
               "loads mod_ballast.";
    }
    if (!ap_proxy_canon_url) {
        return apr_psprintf(pool,
                            "mod_ballast needs httpd 2.4.62 or later, but the mod_proxy of this %s "
                            "has no ap_proxy_canon_url. Upgrade httpd.",
                            ap_get_server_description());
    }
    if (!structures_have_our_sizes(pool)) {
        return "mod_ballast was built for " AP_SERVER_BASEVERSION ", and the structures of this "
               "httpd's mod_proxy differ. Rebuild mod_ballast against this httpd.";
    }
    return NULL;
}
