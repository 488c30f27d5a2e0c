#include "httpd/manager/handler.h"

#include "formats/form.h"
#include "formats/metrics.h"
#include "formats/sink.h"
#include "httpd/manager/api.h"
#include "httpd/manager/api_call.h"
#include "httpd/manager/assets.h"
#include "httpd/manager/context.h"
#include "httpd/manager/page.h"

#define HANDLER "balancer-manager"
#define API "/api"
#define METRICS "/metrics"

/* Outside the API and the page, a refusal is plain text. */
static int refuse(const ballast_manager_t *manager, const ballast_problem_t *problem)
{
    ballast_sink_t sink =
        ballast_manager_respond(manager, (int)problem->kind, "text/plain; charset=utf-8");
    ballast_putf(&sink, "%s\n", problem->detail);
    return OK;
}

static int send_metrics(ballast_manager_t *manager)
{
    static const char *const extents[] = {"all", "brief", "none"};
    if (manager->r->method_number != M_GET) {
        ap_allow_standard_methods(manager->r, REPLACE_ALLOW, M_GET, -1);
        return HTTP_METHOD_NOT_ALLOWED;
    }
    const char *members = apr_table_get(manager->query, "members");
    ballast_metrics_t extent = BALLAST_ALL_METRICS;
    while (members && extent <= BALLAST_NO_MEMBERS && strcmp(members, extents[extent]) != 0) {
        extent++;
    }
    if (extent > BALLAST_NO_MEMBERS) {
        return refuse(manager, ballast_problem(manager->r->pool, BALLAST_MALFORMED, "members",
                                               "members must be all, brief or none."));
    }
    ballast_api_call_t call = {manager, .pool = manager->r->pool};
    const char *name = ballast_api_call_query(&call, "balancer");
    const ballast_problem_t *problem =
        name ? ballast_api_call_find_view(&call, name, ballast_api_call_query(&call, "vhost"))
             : NULL;
    if (problem) {
        return refuse(manager, problem);
    }
    ballast_snapshot_t snapshot = ballast_manager_snapshot(
        manager, call.view, extent == BALLAST_NO_MEMBERS ? BALLAST_GLANCES : BALLAST_PARTICULARS);
    ballast_sink_t sink =
        ballast_manager_respond(manager, HTTP_OK, "text/plain; version=0.0.4; charset=utf-8");
    ballast_write_metrics(&sink, &snapshot, extent);
    return OK;
}

static bool sets_our_handler(request_rec *r, const core_dir_config *section)
{
    const char *error = NULL;
    const char *handler = section->expr_handler ? ap_expr_str_exec(r, section->expr_handler, &error)
                                                : section->handler;
    return handler && ap_cstr_casecmp(handler, HANDLER) == 0;
}

static bool starts_with(const char *path, const char *segments)
{
    apr_size_t length = strlen(segments);
    length -= segments[length - 1] == '/';
    return strncmp(path, segments, length) == 0 && (!path[length] || path[length] == '/');
}

static bool is_route(const char *path)
{
    return starts_with(path, API) || starts_with(path, BALLAST_ASSETS) ||
           starts_with(path, METRICS);
}

/* What follows the section's path, if it is a plain <Location> that gives the request our handler.
 * One for "/metrics" itself serves only that. */
static const char *below(request_rec *r, const core_dir_config *section)
{
    apr_size_t length = strlen(section->d);
    length -= length && section->d[length - 1] == '/';
    if (section->r || strncmp(r->uri, section->d, length) != 0 ||
        (r->uri[length] && r->uri[length] != '/') || !sets_our_handler(r, section)) {
        return NULL;
    }
    const char *rest = r->uri + length;
    bool is_metrics = length >= strlen(METRICS) && starts_with(rest - strlen(METRICS), METRICS);
    return is_metrics ? rest - strlen(METRICS) : rest;
}

/* The end of the path that names one of our routes, or NULL. Each has just one address, so that a
 * <Location> for it guards all of it and opens nothing else. Where something other than a plain
 * <Location> chose the handler, the first text that looks like a route is taken for one. */
static const char *find_route(request_rec *r)
{
    const core_server_config *core = ap_get_core_module_config(r->server->module_config);
    const char *first = NULL;
    bool located = false;
    for (int i = 0; i < core->sec_url->nelts; i++) {
        const char *rest = below(
            r, ap_get_core_module_config(APR_ARRAY_IDX(core->sec_url, i, ap_conf_vector_t *)));
        located |= rest != NULL;
        first = rest && is_route(rest) && (!first || rest < first) ? rest : first;
    }
    if (located) {
        return first;
    }
    const char *path = r->uri;
    while (path && !starts_with(path, API BALLAST_API_VERSION) &&
           !starts_with(path, BALLAST_ASSETS) && !starts_with(path, METRICS)) {
        path = *path ? strchr(path + 1, '/') : NULL;
    }
    return path;
}

static int handle(request_rec *r)
{
    if (!r->handler || strcmp(r->handler, HANDLER) != 0) {
        return DECLINED;
    }
    ballast_manager_t manager = ballast_manager_open(r);
    const char *route = find_route(r);
    const ballast_problem_t *problem =
        r->args ? ballast_form_parse(r->pool, r->args, strlen(r->args), manager.query) : NULL;
    if (route && starts_with(route, API)) {
        return problem ? ballast_api_refuse(&manager, problem)
                       : ballast_api_handle(&manager, route + strlen(API));
    }
    if (problem) {
        return refuse(&manager, problem);
    }
    if (!route) {
        return ballast_page_handle(&manager);
    }
    if (strcmp(route, METRICS) == 0) {
        return send_metrics(&manager);
    }
    if (starts_with(route, METRICS)) {
        return refuse(&manager, ballast_problem(r->pool, BALLAST_NOT_FOUND, NULL,
                                                "The metrics are at " METRICS
                                                ", with no slash or path after it."));
    }
    return strncmp(route, BALLAST_ASSETS, strlen(BALLAST_ASSETS)) == 0
               ? ballast_assets_handle(r, route + strlen(BALLAST_ASSETS))
               : HTTP_NOT_FOUND;
}

static apr_status_t balancer_manage(request_rec *r, apr_table_t *fields)
{
    ballast_manager_t manager = ballast_manager_open(r);
    return ballast_page_submit(&manager, fields);
}

void ballast_manager_register(void)
{
    APR_REGISTER_OPTIONAL_FN(balancer_manage);
    ap_hook_handler(handle, NULL, NULL, APR_HOOK_FIRST);
}
