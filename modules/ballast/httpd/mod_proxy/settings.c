#include "httpd/mod_proxy/settings.h"

#include "httpd/mod_proxy/sizes.h"

#include "core/text.h"
#include "core/values.h"

proxy_server_conf *ballast_proxy_conf(const server_rec *server)
{
    return ap_get_module_config(server->module_config, &proxy_module);
}

void ballast_proxy_conf_make(apr_pool_t *pool, server_rec *server)
{
    if (!ballast_proxy_conf(server)) {
        ap_set_module_config(server->module_config, &proxy_module,
                             proxy_module.create_server_config(pool, server));
    }
}

const char *ballast_balancer_define(apr_pool_t *pool, server_rec *server, const char *name)
{
    ballast_proxy_conf_make(pool, server);
    proxy_server_conf *conf = ballast_proxy_conf(server);
    const char *url = apr_pstrcat(pool, BALANCER_PREFIX, name, NULL);
    proxy_balancer *balancer = ap_proxy_get_balancer(pool, conf, url, 0);
    return balancer ? NULL : ap_proxy_define_balancer(pool, &balancer, conf, url, "/", 0);
}

static const char *status_list(apr_pool_t *pool, const apr_array_header_t *statuses)
{
    const char *list = "";
    for (int i = 0; statuses && i < statuses->nelts; i++) {
        int status = APR_ARRAY_IDX(statuses, i, int);
        if (!ballast_list_has_status(list, status)) {
            list = apr_psprintf(pool, "%s%s%d", list, *list ? "," : "", status);
        }
    }
    return list;
}

bool ballast_read_balancer(apr_pool_t *pool, const proxy_balancer *from,
                           ballast_balancer_settings_t *to)
{
    const proxy_balancer_shared *shared = from->s;
    bool two_names = strcmp(shared->sticky, shared->sticky_path) != 0;
    apr_snprintf(to->stickysession, sizeof to->stickysession, "%s%s%s", shared->sticky,
                 two_names ? "|" : "", two_names ? shared->sticky_path : "");
    const char separator[] = {shared->sticky_separator, '\0'};
    BALLAST_COPY(to->stickysessionsep, *separator ? separator : "Off");
    BALLAST_COPY(to->lbmethod, shared->lbpname);
    to->scolonpathdelim = shared->scolonsep;
    to->nofailover = shared->sticky_force;
    to->timeout = shared->timeout;
    to->maxattempts = shared->max_attempts_set ? shared->max_attempts : BALLAST_AUTO;
    to->forcerecovery = shared->forcerecovery;
    to->failontimeout = from->failontimeout != 0;

    const char *statuses = status_list(pool, from->errstatuses);
    BALLAST_COPY(to->failonstatus, statuses);
    return strlen(statuses) < sizeof to->failonstatus;
}

void ballast_read_worker(const proxy_worker_shared *from, ballast_member_settings_t *to)
{
    BALLAST_COPY(to->route, from->route);
    BALLAST_COPY(to->redirect, from->redirect);
    to->loadfactor = from->lbfactor;
    to->lbset = from->lbset;
    to->retry = from->retry_set ? from->retry : BALLAST_AUTO;
    to->draining = (from->status & PROXY_WORKER_DRAIN) != 0;
    to->disabled = (from->status & PROXY_WORKER_DISABLED) != 0;
    to->stopped = (from->status & (PROXY_WORKER_STOPPED | PROXY_WORKER_IN_SHUTDOWN)) != 0;
    to->standby = (from->status & PROXY_WORKER_HOT_STANDBY) != 0;
    to->spare = (from->status & PROXY_WORKER_HOT_SPARE) != 0;
    to->ignoreerrors = (from->status & PROXY_WORKER_IGNORE_ERRORS) != 0;
    BALLAST_COPY(to->hcmethod, ap_proxy_show_hcmethod(from->method));
    BALLAST_COPY(to->hcuri, from->hcuri);
    BALLAST_COPY(to->hcexpr, from->hcexpr);
    to->hcinterval = from->interval;
    to->hcpasses = from->passes;
    to->hcfails = from->fails;
}

const char *ballast_configured_nonce(const proxy_balancer *balancer)
{
    return balancer->s->nonce_set ? balancer->s->nonce : NULL;
}

const char *ballast_worker_define(apr_pool_t *pool, const char *url, const proxy_server_conf *conf,
                                  proxy_worker **worker)
{
    const char *error =
        ap_proxy_define_worker_ex(pool, worker, NULL, NULL, url, AP_PROXY_WORKER_IS_PREFIX);
    if (!error) {
        /* mod_proxy sets this on any worker that it defines outside a balancer. */
        (*worker)->s->status &= ~(unsigned)PROXY_WORKER_IGNORE_ERRORS;
        PROXY_COPY_CONF_PARAMS(*worker, conf);
    }
    return error;
}

void ballast_worker_complete(apr_pool_t *pool, proxy_worker_shared *shared, server_rec *server)
{
    proxy_worker *worker = apr_pcalloc(pool, ballast_proxy_sizes.worker);
    worker->s = shared;
    worker->local_status = PROXY_WORKER_INITIALIZED;
    shared->status &= ~(unsigned)PROXY_WORKER_INITIALIZED;
    ap_proxy_initialize_worker(worker, server, pool);
}

const char *ballast_scheme_module(const char *scheme)
{
    static const char *const modules[][2] = {
        {"http", "mod_proxy_http.c"}, {"https", "mod_proxy_http.c"},  {"ws", "mod_proxy_http.c"},
        {"wss", "mod_proxy_http.c"},  {"h2", "mod_proxy_http2.c"},    {"h2c", "mod_proxy_http2.c"},
        {"ajp", "mod_proxy_ajp.c"},   {"fcgi", "mod_proxy_fcgi.c"},   {"scgi", "mod_proxy_scgi.c"},
        {"ftp", "mod_proxy_ftp.c"},   {"uwsgi", "mod_proxy_uwsgi.c"}, {"fd", "mod_proxy_fdpass.c"},
    };
    for (int i = 0; i < BALLAST_COUNT_OF(modules); i++) {
        if (strcmp(modules[i][0], scheme) == 0) {
            return modules[i][1];
        }
    }
    return NULL;
}
