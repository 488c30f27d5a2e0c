/* The JSON API's routes. docs/openapi.json describes them. */
#include "httpd/exchange.h"

#include "core/text.h"
#include "core/values.h"
#include "formats/json.h"
#include "formats/patch.h"
#include "httpd/methods.h"
#include "httpd/spawn.h"
#include "httpd/vet.h"

#include <apr_cstr.h>

#define LARGEST_BODY ((apr_size_t)1024 * 1024)

static ballast_problem_t *get_one(ballast_exchange_t *exchange)
{
    exchange->revision = ballast_exchange_revision(exchange);
    exchange->reply = exchange->member ? ballast_json_member(exchange->pool, exchange->member)
                                       : ballast_json_balancer(exchange->pool, exchange->balancer);
    return NULL;
}

static ballast_problem_t *submit_and_get(ballast_exchange_t *exchange, const char *member)
{
    ballast_problem_t *problem = ballast_edit_submit(ballast.board, exchange->edit);
    problem = problem ? problem : ballast_exchange_look(exchange, member);
    return problem ? problem : get_one(exchange);
}

static ballast_problem_t *patch_one(ballast_exchange_t *exchange)
{
    ballast_change_t target = ballast_exchange_target(exchange);
    ballast_exchange_expect(exchange, ballast_exchange_condition(exchange));
    ballast_problem_t *problem =
        ballast_patch_changes(exchange->body, NULL, target, exchange->edit);
    return problem ? problem : submit_and_get(exchange, target.member);
}

static ballast_problem_t *delete_member(ballast_exchange_t *exchange)
{
    ballast_exchange_expect(exchange, ballast_exchange_condition(exchange));
    ballast_problem_t *problem = ballast_exchange_remove(exchange);
    exchange->status = HTTP_NO_CONTENT;
    return problem ? problem : ballast_edit_submit(ballast.board, exchange->edit);
}

static ballast_problem_t *post_member(ballast_exchange_t *exchange)
{
    request_rec *r = exchange->manager->r;
    ballast_change_t target;
    ballast_exchange_expect(exchange, ballast_exchange_condition(exchange));
    ballast_problem_t *problem = ballast_exchange_add(exchange, exchange->body, &target);
    problem =
        problem ? problem : ballast_patch_changes(exchange->body, "url", target, exchange->edit);
    problem = problem ? problem : submit_and_get(exchange, target.member);
    if (!problem) {
        const char *vhost = ballast_exchange_query(exchange, "vhost");
        const char *path = ap_escape_uri(r->pool, r->uri + strspn(r->uri, "/"));
        exchange->status = HTTP_CREATED;
        apr_table_setn(r->headers_out, "Location",
                       apr_pstrcat(r->pool, "/", path, path[strlen(path) - 1] == '/' ? "" : "/",
                                   exchange->member->id, vhost ? "?vhost=" : "",
                                   vhost ? ap_escape_urlencoded(r->pool, vhost) : "", NULL));
    }
    return problem;
}

static ballast_problem_t *get_members(ballast_exchange_t *exchange)
{
    exchange->revision = ballast_exchange_revision(exchange);
    exchange->reply =
        json_pack("{so}", "members", ballast_json_members(exchange->pool, exchange->balancer));
    return NULL;
}

static json_t *history_of(const ballast_view_t *view, int seconds)
{
    ballast_balancer_t *record = view->local->roster->balancer;
    ballast_sample_t samples[BALLAST_HISTORY_SECONDS];
    apr_time_t now = ballast_now();
    apr_time_t last = apr_time_now() - apr_time_usec(now) - APR_USEC_PER_SEC;
    ballast_balancer_lock(ballast.board, record);
    ballast_history_read(&record->history, now, samples);
    ballast_balancer_unlock(ballast.board, record);
    return ballast_json_history(samples + BALLAST_HISTORY_SECONDS - seconds, seconds, last);
}

static ballast_problem_t *get_history(ballast_exchange_t *exchange)
{
    exchange->reply = history_of(exchange->view, BALLAST_HISTORY_SECONDS);
    return NULL;
}

static ballast_problem_t *post_restart(ballast_exchange_t *exchange)
{
    ballast_problem_t *problem = ballast_spawn_restart(exchange->view->local, exchange->edit);
    problem = problem ? problem : ballast_exchange_look(exchange, NULL);
    exchange->status = HTTP_ACCEPTED;
    return problem ? problem : get_one(exchange);
}

/* With seconds to watch, the entry is brief and has that much history. */
static json_t *list_entry(const ballast_exchange_t *exchange,
                          const ballast_balancer_shot_t *balancer, int watch)
{
    if (!watch) {
        return ballast_json_balancer(exchange->pool, balancer);
    }
    json_t *entry = ballast_json_brief_balancer(exchange->pool, balancer);
    const ballast_view_t *view = ballast_manager_view(exchange->manager, balancer->ref);
    json_object_set_new(entry, "history", history_of(view, watch));
    return entry;
}

static ballast_problem_t *list_balancers(ballast_exchange_t *exchange, int watch)
{
    const char *vhost = ballast_exchange_query(exchange, "vhost");
    ballast_snapshot_t snapshot = ballast_manager_snapshot(exchange->manager, NULL);
    json_t *balancers = json_array();
    for (int i = 0; i < snapshot.count; i++) {
        if (ballast_is_vhost(snapshot.balancers[i].vhost, vhost)) {
            json_array_append_new(balancers, list_entry(exchange, &snapshot.balancers[i], watch));
        }
    }
    exchange->revision = ballast_latest_revision(&snapshot);
    exchange->reply = json_pack("{so}", "balancers", balancers);
    return NULL;
}

static ballast_problem_t *get_balancers(ballast_exchange_t *exchange)
{
    const char *watch = apr_table_get(exchange->manager->query, "watch");
    int seconds = 0;
    if (watch && (apr_cstr_atoi(&seconds, watch) != APR_SUCCESS || seconds < 1 ||
                  seconds > BALLAST_HISTORY_SECONDS)) {
        return ballast_problem(exchange->pool, BALLAST_MALFORMED, "watch",
                               "watch must be a number of seconds from 1 to %d.",
                               BALLAST_HISTORY_SECONDS);
    }
    return list_balancers(exchange, seconds);
}

static ballast_problem_t *post_batch(ballast_exchange_t *exchange)
{
    ballast_problem_t *problem = ballast_batch_push(exchange);
    problem = problem ? problem : ballast_edit_submit(ballast.board, exchange->edit);
    return problem ? problem : list_balancers(exchange, 0);
}

static ballast_problem_t *get_events(ballast_exchange_t *exchange)
{
    const char *after = apr_table_get(exchange->manager->query, "after");
    apr_uint64_t last = 0;
    if (after && (!apr_isdigit(*after) || apr_cstr_atoui64(&last, after) != APR_SUCCESS)) {
        return ballast_problem(exchange->pool, BALLAST_MALFORMED, "after",
                               "after must be the id of an event.");
    }
    const apr_array_header_t *kept = ballast_events_since(exchange->pool, ballast.board, last);
    const char *vhost = ballast_exchange_query(exchange, "vhost");
    json_t *events = json_array();
    for (int i = 0; i < kept->nelts; i++) {
        const ballast_event_t *event = &APR_ARRAY_IDX(kept, i, ballast_event_t);
        const ballast_view_t *view = ballast_manager_view(
            exchange->manager, (ballast_ref_t){event->balancer, event->balancer_generation});
        if (view && ballast_is_vhost(view->local->plan.vhost, vhost)) {
            json_array_append_new(events,
                                  ballast_json_event(exchange->pool, event, view->local->plan.vhost,
                                                     view->local->plan.name));
        }
    }
    exchange->reply = json_pack("{so}", "events", events);
    return NULL;
}

static json_t *strings(const char *const *names)
{
    json_t *array = json_array();
    for (; names && *names; names++) {
        json_array_append_new(array, json_string(*names));
    }
    return array;
}

static ballast_problem_t *get_fields(ballast_exchange_t *exchange)
{
    apr_pool_t *pool = exchange->pool;
    exchange->reply = json_pack(
        "{so so so so sb}", "balancer", ballast_json_fields(pool, &ballast_balancer_fields),
        "member", ballast_json_fields(pool, &ballast_member_fields), "lbmethods",
        strings(ballast_method_names(pool)), "hcmethods", strings(ballast_check_methods(pool)),
        "readonly", exchange->manager->conf->read_only == true);
    return NULL;
}

typedef struct {
    const char *method;
    const char *pattern; /* each * is one segment: a balancer's name, and then a member's */
    ballast_problem_t *(*run)(ballast_exchange_t *exchange);
} route_t;

static const route_t routes[] = {
    {"GET", "balancers", get_balancers},
    {"GET", "balancers/*", get_one},
    {"PATCH", "balancers/*", patch_one},
    {"GET", "balancers/*/history", get_history},
    {"POST", "balancers/*/restart", post_restart},
    {"GET", "balancers/*/members", get_members},
    {"POST", "balancers/*/members", post_member},
    {"GET", "balancers/*/members/*", get_one},
    {"PATCH", "balancers/*/members/*", patch_one},
    {"DELETE", "balancers/*/members/*", delete_member},
    {"POST", "batch", post_batch},
    {"GET", "events", get_events},
    {"GET", "fields", get_fields},
};

static bool matches(apr_pool_t *pool, const char *pattern, const char *path, const char *names[2])
{
    int found = 0;
    names[0] = names[1] = NULL;
    for (; *pattern; pattern++) {
        apr_size_t length = *pattern == '*' ? strcspn(path, "/") : *pattern == *path;
        if (!length) {
            return false;
        }
        if (*pattern == '*') {
            names[found++] = apr_pstrmemdup(pool, path, length);
        }
        path += length;
    }
    return !*path || strcmp(path, "/") == 0;
}

static ballast_problem_t *find_route(request_rec *r, const char *path, const route_t **found,
                                     const char *names[2])
{
    const char *method = r->method_number == M_GET ? "GET" : r->method;
    const char *allowed = NULL;
    for (int i = 0; i < BALLAST_COUNT_OF(routes); i++) {
        const char *pattern =
            apr_pstrcat(r->pool, BALLAST_API_VERSION "/", routes[i].pattern, NULL);
        if (matches(r->pool, pattern, path, names)) {
            *found = &routes[i];
            if (strcmp(routes[i].method, method) == 0) {
                return NULL;
            }
            allowed = allowed ? apr_pstrcat(r->pool, allowed, ", ", routes[i].method, NULL)
                              : routes[i].method;
        }
    }
    if (!allowed) {
        return ballast_problem(
            r->pool, BALLAST_NOT_FOUND, NULL, "There is no such route. %s",
            strstr(path, ":/")
                ? "Name a balancer without balancer://, and a member by its id, route or host:port."
                : "Start at /api/v1/balancers.");
    }
    apr_table_setn(r->headers_out, "Allow", allowed);
    return ballast_problem(r->pool, BALLAST_WRONG_METHOD, NULL, "This route takes %s.", allowed);
}

static ballast_problem_t *open_edit(ballast_exchange_t *exchange)
{
    static const ballast_field_t flag = {.name = "force", .type = BALLAST_FLAG};
    static const apr_size_t longest = sizeof((ballast_event_t *)NULL)->why - 1;
    const char *force = ballast_exchange_query(exchange, "force");
    const char *reason = ballast_exchange_query(exchange, "reason");
    apr_int64_t forced = false;
    if (force && ballast_value_parse(exchange->pool, &flag, force, &forced)) {
        return ballast_problem(exchange->pool, BALLAST_MALFORMED, "force", "force must be 1 or 0.");
    }
    reason = reason ? ballast_text_printable(exchange->pool, reason) : "through the API";
    if (strlen(reason) > longest) {
        return ballast_problem(exchange->pool, BALLAST_MALFORMED, "reason",
                               "The reason may have at most %d bytes.", (int)longest);
    }
    exchange->edit = ballast_manager_edit(exchange->manager, reason);
    exchange->edit->keep_one_usable = !forced;
    return NULL;
}

static ballast_problem_t *begin_edit(ballast_exchange_t *exchange)
{
    ballast_manager_t *manager = exchange->manager;
    ballast_buffer_t body;
    ballast_problem_t *problem = ballast_access_api(manager);
    problem = problem ? problem : open_edit(exchange);
    problem = problem ? problem : ballast_manager_read(manager, LARGEST_BODY, &body);
    if (problem || manager->r->method_number == M_DELETE) {
        return problem;
    }
    return ballast_patch_parse(exchange->pool, body.text, body.length, &exchange->body);
}

static ballast_problem_t *run(ballast_exchange_t *exchange, const char *path)
{
    const route_t *route = NULL;
    const char *names[2];
    ballast_problem_t *problem = find_route(exchange->manager->r, path, &route, names);
    if (!problem && exchange->manager->r->method_number != M_GET) {
        problem = begin_edit(exchange);
    }
    if (!problem && names[0]) {
        problem = ballast_exchange_find_view(exchange, names[0],
                                             ballast_exchange_query(exchange, "vhost"));
        problem = problem ? problem : ballast_exchange_look(exchange, names[1]);
    }
    return problem ? problem : route->run(exchange);
}

int ballast_api_refuse(const ballast_manager_t *manager, const ballast_problem_t *problem)
{
    const char *title = ap_get_status_line((int)problem->kind) + strlen("400 ");
    ballast_sink_t sink =
        ballast_manager_respond(manager, (int)problem->kind, "application/problem+json");
    ballast_json_write(&sink, ballast_json_problem(manager->r->pool, problem, title));
    return OK;
}

int ballast_api_handle(ballast_manager_t *manager, const char *route)
{
    request_rec *r = manager->r;
    ballast_exchange_t exchange = {.manager = manager, .pool = r->pool, .status = HTTP_OK};
    const ballast_problem_t *problem = run(&exchange, route);
    if (problem) {
        return ballast_api_refuse(manager, problem);
    }
    if (exchange.revision) {
        apr_table_setn(r->headers_out, "ETag",
                       apr_psprintf(r->pool, "\"%" APR_UINT64_T_FMT "\"", exchange.revision));
    }
    ballast_sink_t sink = ballast_manager_respond(manager, exchange.status, "application/json");
    if (exchange.reply) {
        ballast_json_write(&sink, exchange.reply);
    }
    return OK;
}
