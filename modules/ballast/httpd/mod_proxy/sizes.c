#include "httpd/mod_proxy/sizes.h"

ballast_proxy_sizes_t ballast_proxy_sizes;

/* mod_proxy reveals this size only by how much it copies. */
static apr_size_t measure_shared_part(apr_pool_t *pool)
{
    enum { ROOM = 64 * 1024, UNTOUCHED = 0xff };
    unsigned char *copy = memset(apr_palloc(pool, ROOM), UNTOUCHED, ROOM);
    proxy_worker *worker = apr_pcalloc(pool, ballast_proxy_sizes.worker);
    worker->s = apr_pcalloc(pool, ROOM);
    ap_proxy_share_worker(worker, (proxy_worker_shared *)copy, 0);
    apr_size_t size = ROOM;
    while (size && copy[size - 1] == UNTOUCHED) {
        size--;
    }
    return size;
}

bool ballast_measure_proxy(apr_pool_t *pool)
{
    apr_pool_t *scratch;
    apr_pool_create(&scratch, pool);
    const proxy_server_conf *conf = proxy_module.create_server_config(scratch, ap_server_conf);
    ballast_proxy_sizes.worker = (apr_size_t)conf->workers->elt_size;
    ballast_proxy_sizes.balancer = (apr_size_t)conf->balancers->elt_size;
    ballast_proxy_sizes.shared = measure_shared_part(scratch);
    bool has_all = ballast_proxy_sizes.worker >= sizeof(proxy_worker) &&
                   ballast_proxy_sizes.balancer >= sizeof(proxy_balancer) &&
                   ballast_proxy_sizes.shared >= sizeof(proxy_worker_shared) &&
                   (apr_size_t)conf->proxies->elt_size >= sizeof(struct proxy_remote);
    apr_pool_destroy(scratch);
    return has_all;
}

void ballast_copy_shared(proxy_worker_shared *to, const proxy_worker_shared *from)
{
    memcpy(to, from, ballast_proxy_sizes.shared);
}

/* It is named through mod_proxy, which knows all the fields that hold a name. */
proxy_worker *ballast_dummy_worker(apr_pool_t *pool, const char *name, unsigned status)
{
    proxy_worker *worker;
    ap_proxy_define_worker_ex(pool, &worker, NULL, NULL, name, AP_PROXY_WORKER_IS_PREFIX);
    worker->s->status = status;
    worker->local_status = status & PROXY_WORKER_INITIALIZED;
    return worker;
}
