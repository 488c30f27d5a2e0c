/* A module written for mod_proxy_balancer: the method "fewest", which counts in lbstatus, and a
 * handler that passes its query to balancer_manage. */
#include <mod_proxy.h>
#include <util_script.h>

static proxy_worker *find(proxy_balancer *balancer, request_rec *r)
{
    (void)r;
    proxy_worker *best = NULL;
    for (int i = 0; i < balancer->workers->nelts; i++) {
        proxy_worker *worker = APR_ARRAY_IDX(balancer->workers, i, proxy_worker *);
        if (PROXY_WORKER_IS_USABLE(worker) && (!best || worker->s->lbstatus < best->s->lbstatus)) {
            best = worker;
        }
    }
    if (best) {
        best->s->lbstatus++;
    }
    return best;
}

static apr_status_t reset(proxy_balancer *balancer, server_rec *server)
{
    (void)server;
    for (int i = 0; i < balancer->workers->nelts; i++) {
        APR_ARRAY_IDX(balancer->workers, i, proxy_worker *)->s->lbstatus = 0;
    }
    return APR_SUCCESS;
}

static apr_status_t count_sticky(proxy_balancer *balancer, proxy_worker *elected,
                                 server_rec *server)
{
    (void)balancer;
    (void)server;
    elected->s->lbstatus++;
    return APR_SUCCESS;
}

static int manage(request_rec *r)
{
    if (strcmp(r->handler, "manage") != 0) {
        return DECLINED;
    }
    apr_table_t *fields;
    ap_args_to_table(r, &fields);
    int status = (APR_RETRIEVE_OPTIONAL_FN(balancer_manage))(r, fields);
    return status == APR_SUCCESS ? HTTP_NO_CONTENT : status;
}

static void register_hooks(apr_pool_t *pool)
{
    static const proxy_balancer_method fewest = {"fewest", find, NULL, reset, NULL, count_sticky};
    ap_register_provider(pool, PROXY_LBMETHOD, "fewest", "0", &fewest);
    ap_hook_handler(manage, NULL, NULL, APR_HOOK_MIDDLE);
}

AP_DECLARE_MODULE(foreign) = {STANDARD20_MODULE_STUFF, .register_hooks = register_hooks};
