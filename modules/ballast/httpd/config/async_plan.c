#include "httpd/config/async_plan.h"

#include "httpd/mod_proxy/handler.h"
#include "httpd/mod_proxy/settings.h"

#include <ap_mpm.h>

#define USUAL_WORKER_FACTOR 2

/* The MPM keeps this to itself. It takes no fraction into account. */
static int worker_factor(void)
{
    int factor = USUAL_WORKER_FACTOR;
    for (const ap_directive_t *node = ap_conftree; node; node = node->next) {
        if (ap_cstr_casecmp(node->directive, "AsyncRequestWorkerFactor") == 0) {
            factor = (int)strtol(node->args + strspn(node->args, "\"'"), NULL, 10);
        }
    }
    return factor;
}

static bool has_stream_settings(const ballast_member_settings_t *settings)
{
    return settings->maxstreams || settings->streamtimeout;
}

static void lint(const ballast_local_balancer_t *local, bool is_possible)
{
    const ballast_balancer_plan_t *plan = &local->plan;
    bool has_streams = has_stream_settings(&plan->member_defaults);
    for (int i = 0; i < plan->member_count; i++) {
        has_streams |= has_stream_settings(&plan->members[i].settings);
    }
    if (local->is_async && !is_possible) {
        ballast_warn("%s has async=On, but its requests still hold a thread each. Use the event "
                     "MPM.",
                     BALLAST_LABEL(plan));
    } else if (plan->settings.hedge && !local->is_async) {
        ballast_warn("%s has hedge, which has no effect without async=On.", BALLAST_LABEL(plan));
    } else if (has_streams && !local->is_async) {
        ballast_warn("%s has maxstreams or streamtimeout, which have no effect without async=On.",
                     BALLAST_LABEL(plan));
    }
}

void ballast_async_plan(apr_pool_t *scratch)
{
    for (apr_hash_index_t *at = apr_hash_first(scratch, ballast.views); at;
         at = apr_hash_next(at)) {
        const ballast_view_t *view = apr_hash_this_val(at);
        view->local->is_async |= view->configured.async != 0;
    }
    bool is_possible = strcmp(ap_show_mpm(), "event") == 0;
    for (int i = 0; i < ballast.locals->nelts; i++) {
        ballast_local_balancer_t *local =
            APR_ARRAY_IDX(ballast.locals, i, ballast_local_balancer_t *);
        lint(local, is_possible);
        local->is_async &= is_possible;
        ballast.is_async |= local->is_async;
    }
}

static const char *scheme_in_threads(apr_pool_t *scratch, const ballast_local_balancer_t *local)
{
    for (apr_hash_index_t *at = apr_hash_first(scratch, local->configured); at;
         at = apr_hash_next(at)) {
        const ballast_parsed_t *parsed = apr_hash_this_val(at);
        if (!ballast_speaks(parsed->worker, "mod_proxy_http.c")) {
            return parsed->worker->s->scheme;
        }
    }
    return NULL;
}

static void announce(apr_pool_t *scratch, const ballast_local_balancer_t *local)
{
    const char *scheme = scheme_in_threads(scratch, local);
    ap_log_error(APLOG_MARK, APLOG_NOTICE, 0, ballast.main_server,
                 "%s is async. A thread is still held by subrequests and internal redirects%s%s%s.",
                 BALLAST_LABEL(&local->plan),
                 ap_find_linked_module("mod_http2.c") ? ", by HTTP/2 clients" : "",
                 ballast_proxy_conf(local->server)->proxies->nelts ? ", under ProxyRemote" : "",
                 scheme ? apr_psprintf(scratch, ", by requests to its %s members", scheme) : "");
}

void ballast_async_announce(apr_pool_t *scratch)
{
    if (!ballast.is_async) {
        return;
    }

    /* The factor counts for each idle thread, and the listener has always claimed one. */
    apr_int64_t threads = ballast_mpm_figure(AP_MPMQ_MAX_THREADS);
    apr_int64_t most = threads + (threads - 1) * worker_factor();
    ballast.most_connections = most < APR_INT32_MAX ? (int)most : APR_INT32_MAX;
    for (int i = 0; i < ballast.locals->nelts; i++) {
        const ballast_local_balancer_t *local =
            APR_ARRAY_IDX(ballast.locals, i, ballast_local_balancer_t *);
        if (local->is_async) {
            announce(scratch, local);
        }
    }
    ap_log_error(APLOG_MARK, APLOG_NOTICE, 0, ballast.main_server,
                 "Each child accepts up to %d connections. AsyncRequestWorkerFactor raises that.",
                 ballast.most_connections);
}
