/* Warnings about configurations that load, but do not mean what they seem to. */
#include "httpd/plan.h"

#include "httpd/directives.h"

static void lint_member_line(apr_pool_t *scratch, const ballast_line_t *line)
{
    const ballast_view_t *view = ballast_view_named(scratch, line->server, line->balancer);
    proxy_worker *worker;
    if (!view ||
        ballast_worker_define(scratch, line->value, ballast_proxy_conf(line->server), &worker)) {
        return;
    }
    const ballast_local_t *local = view->local;
    const char *module_name = ballast_scheme_module(worker->s->scheme);
    if (local->server != line->server) {
        ballast_warn(
            "BalancerMember on %s has no effect: the main server defines balancer://%s too, "
            "and mod_proxy gives the virtual host those members instead. Rename one of the "
            "balancers.",
            line->where, line->balancer);
    } else if (!apr_hash_get(local->configured, ap_proxy_worker_name(scratch, worker),
                             APR_HASH_KEY_STRING)) {
        ballast_warn(
            "BalancerMember on %s has no effect: mod_proxy takes %s for an earlier member, "
            "whose URL starts the same way. %s",
            line->where, line->value,
            *worker->s->uds_path ? "Give each socket its own host name after the \"|\"."
                                 : "Put the longer URL first.");
    } else if (!module_name) {
        ballast_warn("BalancerMember on %s has the scheme \"%s\", which no module of httpd speaks. "
                     "Check its spelling.",
                     line->where, worker->s->scheme);
    } else if (!ap_find_linked_module(module_name)) {
        ballast_warn("BalancerMember on %s needs %s, which is not loaded. Its requests will fail.",
                     line->where, module_name);
    }
}

static bool names_a_method(const server_rec *server, const char *balancer)
{
    const apr_array_header_t *lines = ballast_lines_of(server, balancer);
    for (int i = 0; i < lines->nelts; i++) {
        if (APR_ARRAY_IDX(lines, i, ballast_line_t).kind == BALLAST_LINE_METHOD) {
            return true;
        }
    }
    return false;
}

static void lint_view(const server_rec *server, const proxy_balancer *balancer)
{
    const ballast_view_t *view = ballast_view_of(balancer);
    const ballast_local_t *local = view->local;
    const ballast_view_t *own = local->own_view;
    const char *nonce = ballast_configured_nonce(balancer);
    const char *own_nonce = ballast_configured_nonce(own->balancer);
    bool is_own = server == local->server;

    if (nonce && !*nonce && (is_own || !own_nonce || *own_nonce)) {
        ballast_warn("%s has nonce=None, so only the Referer or Origin header shows that an edit "
                     "is not forged. mod_proxy_balancer ignored such edits; here they apply.",
                     BALLAST_LABEL(&local->plan));
    }
    if (!is_own && strcmp(view->configured.lbmethod, "byrequests") == 0 &&
        view->method != own->method && !names_a_method(server, local->plan.name)) {
        ballast_warn("The virtual host on line %u of %s uses byrequests for %s, not %s: mod_proxy "
                     "resets the method when a virtual host names a balancer. Add lbmethod=%s to "
                     "its ProxyPass.",
                     server->defn_line_number, server->defn_name, BALLAST_LABEL(&local->plan),
                     own->configured.lbmethod, own->configured.lbmethod);
    }
}

void ballast_plan_lint(apr_pool_t *scratch)
{
    apr_pool_t *pool;
    apr_pool_create(&pool, scratch);
    const apr_array_header_t *lines = ballast_lines();
    for (int i = 0; i < lines->nelts; i++) {
        const ballast_line_t *line = &APR_ARRAY_IDX(lines, i, ballast_line_t);
        if (line->kind == BALLAST_LINE_MEMBER) {
            lint_member_line(pool, line);
            apr_pool_clear(pool);
        }
    }
    for (const server_rec *server = ballast.main_server; server; server = server->next) {
        const apr_array_header_t *balancers = ballast_proxy_conf(server)->balancers;
        for (int i = 0; i < balancers->nelts; i++) {
            lint_view(server, &APR_ARRAY_IDX(balancers, i, proxy_balancer));
        }
    }
}
