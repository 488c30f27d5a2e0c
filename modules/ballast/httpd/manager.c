#include "httpd/manager.h"

#include "core/values.h"
#include "formats/form.h"
#include "formats/metrics.h"
#include "httpd/assets.h"
#include "httpd/members.h"
#include "httpd/store.h"
#include "httpd/validate.h"

#define HANDLER "balancer-manager"
#define API "/api"
#define METRICS "/metrics"

static void write_to_client(void *r, const char *bytes, apr_size_t length)
{
    ap_rwrite(bytes, (int)length, r);
}

ballast_sink_t ballast_manager_respond(const ballast_manager_t *manager, int status,
                                       const char *type)
{
    request_rec *r = manager->r;
    r->status = status;
    ap_set_content_type(r, type);
    apr_table_setn(r->headers_out, "Cache-Control", "no-store");
    apr_table_setn(r->headers_out, "X-Content-Type-Options", "nosniff");
    return (ballast_sink_t){r->pool, write_to_client, r};
}

static ballast_problem_t *too_large(request_rec *r, apr_size_t limit)
{
    return ballast_problem(r->pool, BALLAST_TOO_LARGE, NULL, "The body is larger than %d KB.",
                           (int)(limit / 1024));
}

ballast_problem_t *ballast_manager_read(const ballast_manager_t *manager, apr_size_t limit,
                                        ballast_buffer_t *body)
{
    request_rec *r = manager->r;
    ballast_sink_t sink = ballast_sink_to_buffer(r->pool, body);
    if (ap_setup_client_block(r, REQUEST_CHUNKED_DECHUNK) != OK) {
        return ballast_problem(r->pool, BALLAST_MALFORMED, NULL, "The body's length is not valid.");
    }
    if (r->remaining > (apr_off_t)limit) {
        return too_large(r, limit);
    }
    char piece[HUGE_STRING_LEN];
    long length = 0;
    bool more = ap_should_client_block(r);
    while (more && body->length <= limit &&
           (length = ap_get_client_block(r, piece, sizeof piece)) > 0) {
        sink.write(sink.context, piece, (apr_size_t)length);
    }
    if (length < 0) {
        return ballast_problem(r->pool, BALLAST_MALFORMED, NULL, "The body did not arrive whole.");
    }
    return body->length > limit ? too_large(r, limit) : NULL;
}

const ballast_view_t *ballast_manager_view(const ballast_manager_t *manager, ballast_ref_t balancer)
{
    const ballast_local_balancer_t *local = ballast_local_at(balancer);
    for (int i = 0; local && i < manager->views->nelts; i++) {
        const ballast_view_t *view = APR_ARRAY_IDX(manager->views, i, const ballast_view_t *);
        if (view->local == local) {
            return view;
        }
    }
    return NULL;
}

static void see_through(const ballast_view_t *view, ballast_balancer_snapshot_t *balancer)
{
    const char *nonce = ballast_configured_nonce(view->balancer);
    ballast_values_copy(&ballast_balancer_fields, ~balancer->overridden, &balancer->live,
                        &view->configured);
    balancer->configured = view->configured;
    balancer->nonce = nonce ? nonce : balancer->nonce;
}

ballast_snapshot_t ballast_manager_snapshot(const ballast_manager_t *manager,
                                            const ballast_view_t *view)
{
    const ballast_view_t *const *views =
        view ? &view : (const ballast_view_t *const *)manager->views->elts;
    int count = view ? 1 : manager->views->nelts;
    ballast_ref_t *refs = apr_palloc(manager->r->pool, (apr_size_t)count * sizeof *refs);
    for (int i = 0; i < count; i++) {
        refs[i] = views[i]->local->plan.ref;
        ballast_members_refresh(views[i]->local);
    }
    ballast_snapshot_t snapshot = ballast_snapshot(manager->r->pool, ballast.board, refs, count);
    for (int i = 0, found = 0; i < count && found < snapshot.count; i++) {
        if (snapshot.balancers[found].ref.slot == refs[i].slot) {
            see_through(views[i], &snapshot.balancers[found++]);
        }
    }
    return snapshot;
}

ballast_edit_t *ballast_manager_edit(const ballast_manager_t *manager, const char *why)
{
    request_rec *r = manager->r;
    const char *who = manager->user
                          ? apr_psprintf(r->pool, "%.64s at %s", manager->user, r->useragent_ip)
                          : r->useragent_ip;
    ballast_edit_t *edit = ballast_edit_create(r->pool, who, why);
    edit->validate = ballast_validate;
    edit->context = r;
    edit->store = &ballast_state_file;
    return edit;
}

static void list_views(ballast_manager_t *manager)
{
    request_rec *r = manager->r;
    const apr_array_header_t *balancers = ballast_proxy_conf(r->server)->balancers;
    bool *listed = apr_pcalloc(r->pool, ballast.board->capacity.balancers * sizeof *listed);
    manager->views = apr_array_make(r->pool, balancers->nelts, sizeof(void *));
    for (int i = 0; i < balancers->nelts; i++) {
        const ballast_view_t *view = ballast_view_of(&APR_ARRAY_IDX(balancers, i, proxy_balancer));
        if (view) {
            listed[view->local->plan.ref.slot] = true;
            APR_ARRAY_PUSH(manager->views, const ballast_view_t *) = view;
        }
    }
    for (int i = 0; manager->conf->all_vhosts == true && i < ballast.locals->nelts; i++) {
        const ballast_local_balancer_t *local =
            APR_ARRAY_IDX(ballast.locals, i, ballast_local_balancer_t *);
        if (!listed[local->plan.ref.slot]) {
            APR_ARRAY_PUSH(manager->views, const ballast_view_t *) = local->own_view;
        }
    }
}

static ballast_manager_t open_manager(request_rec *r)
{
    ballast_manager_t manager = {
        .r = r,
        .conf = ap_get_module_config(r->per_dir_config, &ballast_module),
        .query = apr_table_make(r->pool, 4),
        .user = r->user && *r->user ? r->user : NULL,
        .spellings = apr_hash_make(r->pool),
    };
    list_views(&manager);
    return manager;
}

static int send_metrics(const ballast_manager_t *manager)
{
    if (manager->r->method_number != M_GET) {
        ap_allow_standard_methods(manager->r, REPLACE_ALLOW, M_GET, -1);
        return HTTP_METHOD_NOT_ALLOWED;
    }
    ballast_snapshot_t snapshot = ballast_manager_snapshot(manager, NULL);
    ballast_sink_t sink =
        ballast_manager_respond(manager, HTTP_OK, "text/plain; version=0.0.4; charset=utf-8");
    ballast_write_metrics(&sink, &snapshot);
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

/* Outside the API and the page, a refusal is plain text. */
static int refuse(const ballast_manager_t *manager, const ballast_problem_t *problem)
{
    ballast_sink_t sink =
        ballast_manager_respond(manager, (int)problem->kind, "text/plain; charset=utf-8");
    ballast_putf(&sink, "%s\n", problem->detail);
    return OK;
}

static int handle(request_rec *r)
{
    if (!r->handler || strcmp(r->handler, HANDLER) != 0) {
        return DECLINED;
    }
    ballast_manager_t manager = open_manager(r);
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
    ballast_manager_t manager = open_manager(r);
    return ballast_page_submit(&manager, fields);
}

void ballast_manager_register(void)
{
    APR_REGISTER_OPTIONAL_FN(balancer_manage);
    ap_hook_handler(handle, NULL, NULL, APR_HOOK_FIRST);
}
