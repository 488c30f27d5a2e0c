#include "httpd/manager/api.h"

#include "core/journal.h"
#include "core/text.h"
#include "core/values.h"
#include "formats/journal.h"
#include "formats/json.h"
#include "formats/patch.h"
#include "httpd/fleet/submit.h"
#include "httpd/manager/access.h"
#include "httpd/manager/addition.h"
#include "httpd/manager/api_call.h"
#include "httpd/manager/batch.h"
#include "httpd/manager/deploy_routes.h"
#include "httpd/manager/fleet_routes.h"
#include "httpd/manager/group_routes.h"
#include "httpd/members/members.h"
#include "httpd/members/methods.h"
#include "httpd/members/validate.h"
#include "httpd/spawn/spawn.h"

#include <apr_cstr.h>

#define LARGEST_BODY ((apr_size_t)1024 * 1024)

static ballast_problem_t *get_one(ballast_api_call_t *call)
{
    call->revision = ballast_api_call_revision(call);
    if (call->member) {
        call->reply = ballast_json_member(call->pool, call->member);
    } else {
        call->listing = (ballast_listing_t){BALLAST_AS_BALANCER, call->balancer, .count = 1};
    }
    return NULL;
}

static ballast_problem_t *submit_and_get(ballast_api_call_t *call, const char *member)
{
    ballast_problem_t *problem = ballast_manager_submit(call->manager, call->edit);
    problem = problem ? problem : ballast_api_call_look(call, member);
    return problem ? problem : get_one(call);
}

static ballast_problem_t *patch_one(ballast_api_call_t *call)
{
    ballast_change_t target = ballast_api_call_target(call);
    ballast_api_call_expect(call, ballast_api_call_condition(call));
    ballast_problem_t *problem = ballast_patch_changes(call->body, NULL, target, call->edit);
    return problem ? problem : submit_and_get(call, target.member);
}

static ballast_problem_t *delete_member(ballast_api_call_t *call)
{
    ballast_api_call_expect(call, ballast_api_call_condition(call));
    ballast_problem_t *problem = ballast_api_call_remove(call);
    call->status = HTTP_NO_CONTENT;
    return problem ? problem : ballast_manager_submit(call->manager, call->edit);
}

static ballast_problem_t *post_recheck(ballast_api_call_t *call)
{
    if (strcmp(call->member->live.hcmethod, "NONE") == 0) {
        return ballast_problem(call->pool, BALLAST_CONFLICT, "hcmethod",
                               "The member has no hcmethod, so no check would bring it back.");
    }
    ballast_change_t change = ballast_api_call_target(call);
    change.action = BALLAST_SET_CHECK;
    change.value = "On";
    ballast_api_call_expect(call, ballast_api_call_condition(call));
    ballast_edit_push(call->edit, change);
    call->manager->is_local = true; /* each server has its own checks */
    return submit_and_get(call, change.member);
}

static ballast_problem_t *post_close(ballast_api_call_t *call)
{
    ballast_api_call_expect(call, ballast_api_call_condition(call));
    ballast_problem_t *problem = ballast_push_closing(call);
    call->status = HTTP_ACCEPTED;
    return problem ? problem : submit_and_get(call, call->member->url);
}

static ballast_problem_t *post_reset(ballast_api_call_t *call)
{
    ballast_api_call_expect(call, ballast_api_call_condition(call));
    ballast_problem_t *problem = ballast_push_reset(call);
    return problem ? problem : submit_and_get(call, NULL);
}

static ballast_problem_t *post_member(ballast_api_call_t *call)
{
    request_rec *r = call->manager->r;
    ballast_change_t target;
    ballast_api_call_expect(call, ballast_api_call_condition(call));
    ballast_problem_t *problem = ballast_api_call_add(call, call->body, &target);
    problem = problem ? problem : ballast_patch_changes(call->body, "url", target, call->edit);
    problem = problem ? problem : submit_and_get(call, target.member);
    if (!problem) {
        const char *vhost = ballast_api_call_query(call, "vhost");
        const char *path = ap_escape_uri(r->pool, r->uri + strspn(r->uri, "/"));
        call->status = HTTP_CREATED;
        apr_table_setn(r->headers_out, "Location",
                       apr_pstrcat(r->pool, "/", path, path[strlen(path) - 1] == '/' ? "" : "/",
                                   call->member->id, vhost ? "?vhost=" : "",
                                   vhost ? ap_escape_urlencoded(r->pool, vhost) : "", NULL));
    }
    return problem;
}

static ballast_problem_t *get_members(ballast_api_call_t *call)
{
    call->revision = ballast_api_call_revision(call);
    call->listing = (ballast_listing_t){BALLAST_AS_MEMBERS, call->balancer, .count = 1};
    return NULL;
}

static ballast_problem_t *put_members(ballast_api_call_t *call)
{
    ballast_api_call_expect(call, ballast_api_call_condition(call));
    ballast_problem_t *problem =
        ballast_manager_declare(call->manager, call->balancer, &call->text, call->edit);
    problem = problem ? problem : ballast_manager_submit(call->manager, call->edit);
    problem = problem ? problem : ballast_api_call_look(call, NULL);
    return problem ? problem : get_members(call);
}

static ballast_problem_t *get_history(ballast_api_call_t *call)
{
    call->reply = ballast_history_of(call->view, BALLAST_HISTORY_SECONDS);
    return NULL;
}

static ballast_problem_t *get_requests(ballast_api_call_t *call)
{
    ballast_problem_t *problem = ballast_access_requests(call->manager);
    if (!problem && !call->balancer->live.keeprequests) {
        problem = ballast_problem(call->pool, BALLAST_NOT_FOUND, "keeprequests",
                                  "balancer://%s keeps no requests, since keeprequests is Off.",
                                  call->balancer->name);
    }
    ballast_roster_t *roster = call->view->local->roster;
    call->reply =
        problem
            ? NULL
            : json_pack(
                  "{so so}", "failed",
                  ballast_json_requests(call->pool, ballast_journal_failed(call->pool, roster)),
                  "slowest",
                  ballast_json_requests(call->pool, ballast_journal_slowest(call->pool, roster)));
    return problem;
}

static ballast_problem_t *post_restart(ballast_api_call_t *call)
{
    ballast_problem_t *problem = ballast_spawn_restart(call->view->local, call->edit);
    problem = problem ? problem : ballast_api_call_look(call, NULL);
    call->status = HTTP_ACCEPTED;
    return problem ? problem : get_one(call);
}

static ballast_problem_t *list_balancers(ballast_api_call_t *call)
{
    const char *vhost = ballast_api_call_query(call, "vhost");
    ballast_listing_t *listing = &call->listing;
    bool is_whole = listing->content == BALLAST_WITH_MEMBERS && !listing->ids;
    ballast_snapshot_t snapshot = ballast_manager_snapshot(
        call->manager, NULL, is_whole ? BALLAST_COPIES_IF_FEW : BALLAST_GLANCES);
    call->revision = ballast_latest_revision(&snapshot);
    for (int i = 0; i < snapshot.count; i++) {
        if (ballast_is_vhost(snapshot.balancers[i].vhost, vhost)) {
            snapshot.balancers[listing->count++] = snapshot.balancers[i];
        }
    }
    listing->balancers = snapshot.balancers;
    return NULL;
}

static ballast_problem_t *read_wanted_members(ballast_api_call_t *call)
{
    const char *members = ballast_api_call_query(call, "members");
    if (members && strcmp(members, "none") == 0) {
        call->listing.content = BALLAST_WITHOUT_MEMBERS;
    } else if (members && strcmp(members, "figures") == 0) {
        call->listing.content = BALLAST_WITH_FIGURES;
    } else if (members && members[strspn(members, "0123456789abcdef,")]) {
        return ballast_problem(call->pool, BALLAST_MALFORMED, "members",
                               "members must be none, figures, or ids separated by commas.");
    } else {
        call->listing.ids = members;
    }
    return NULL;
}

static ballast_problem_t *get_balancers(ballast_api_call_t *call)
{
    const char *watch = apr_table_get(call->manager->query, "watch");
    int seconds = 0;
    if (watch && (apr_cstr_atoi(&seconds, watch) != APR_SUCCESS || seconds < 1 ||
                  seconds > BALLAST_HISTORY_SECONDS)) {
        return ballast_problem(call->pool, BALLAST_MALFORMED, "watch",
                               "watch must be a number of seconds from 1 to %d.",
                               BALLAST_HISTORY_SECONDS);
    }
    call->listing.watch = seconds;
    ballast_problem_t *problem = read_wanted_members(call);
    return problem ? problem : list_balancers(call);
}

static ballast_problem_t *post_batch(ballast_api_call_t *call)
{
    ballast_problem_t *problem = read_wanted_members(call);
    problem = problem ? problem : ballast_batch_push(call);
    problem = problem ? problem : ballast_manager_submit(call->manager, call->edit);
    return problem ? problem : list_balancers(call);
}

static ballast_problem_t *get_events(ballast_api_call_t *call)
{
    const char *after = apr_table_get(call->manager->query, "after");
    apr_uint64_t last = 0;
    if (after && (!apr_isdigit(*after) || apr_cstr_atoui64(&last, after) != APR_SUCCESS)) {
        return ballast_problem(call->pool, BALLAST_MALFORMED, "after",
                               "after must be the id of an event.");
    }
    const apr_array_header_t *kept = ballast_events_since(call->pool, ballast.board, last);
    const char *vhost = ballast_api_call_query(call, "vhost");
    json_t *events = json_array();
    for (int i = 0; i < kept->nelts; i++) {
        const ballast_event_t *event = &APR_ARRAY_IDX(kept, i, ballast_event_t);
        const ballast_view_t *view = ballast_manager_view(
            call->manager, (ballast_ref_t){event->balancer, event->balancer_generation});
        if (view && ballast_is_vhost(view->local->plan.vhost, vhost)) {
            json_array_append_new(events,
                                  ballast_json_event(call->pool, event, view->local->plan.vhost,
                                                     view->local->plan.name));
        }
    }
    call->reply = json_pack("{so s{sb sb}}", "events", events, "gone", "edits",
                            ballast_events_are_gone(ballast.board, false), "automatic",
                            ballast_events_are_gone(ballast.board, true));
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

static ballast_problem_t *get_fields(ballast_api_call_t *call)
{
    apr_pool_t *pool = call->pool;
    call->reply = json_pack(
        "{so so so so sb}", "balancer", ballast_json_fields(pool, &ballast_balancer_fields),
        "member", ballast_json_fields(pool, &ballast_member_fields), "lbmethods",
        strings(ballast_method_names(pool)), "hcmethods", strings(ballast_check_methods(pool)),
        "readonly", call->manager->conf->read_only == true);
    if (ballast.fleet) {
        json_object_set_new(call->reply, "fleet", json_true());
    }
    return NULL;
}

typedef struct {
    const char *method;
    const char *pattern; /* each * is one segment: a balancer's name, and then a member's; ? is any
                            other name */
    ballast_problem_t *(*run)(ballast_api_call_t *call);
} route_t;

static const route_t routes[] = {
    {"GET", "balancers", get_balancers},
    {"GET", "balancers/*", get_one},
    {"PATCH", "balancers/*", patch_one},
    {"GET", "balancers/*/history", get_history},
    {"GET", "balancers/*/requests", get_requests},
    {"POST", "balancers/*/restart", post_restart},
    {"POST", "balancers/*/reset", post_reset},
    {"GET", "balancers/*/export", ballast_get_export},
    {"GET", "balancers/*/members", get_members},
    {"POST", "balancers/*/members", post_member},
    {"PUT", "balancers/*/members", put_members},
    {"GET", "balancers/*/members/*", get_one},
    {"PATCH", "balancers/*/members/*", patch_one},
    {"DELETE", "balancers/*/members/*", delete_member},
    {"POST", "balancers/*/members/*/recheck", post_recheck},
    {"POST", "balancers/*/members/*/close", post_close},
    {"GET", "balancers/*/groups/?", ballast_get_group},
    {"PATCH", "balancers/*/groups/?", ballast_patch_group},
    {"GET", "balancers/*/rollout", ballast_get_rollout},
    {"POST", "balancers/*/rollout", ballast_post_rollout},
    {"DELETE", "balancers/*/rollout", ballast_delete_rollout},
    {"POST", "batch", post_batch},
    {"GET", "events", get_events},
    {"GET", "fields", get_fields},
    {"GET", "fleet", ballast_get_fleet},
    {"DELETE", "fleet/servers/?", ballast_delete_server},
};

static bool matches(apr_pool_t *pool, const char *pattern, const char *path, const char *names[3])
{
    int found = 0;
    names[0] = names[1] = names[2] = NULL;
    for (; *pattern; pattern++) {
        bool is_name = *pattern == '*' || *pattern == '?';
        apr_size_t length = is_name ? strcspn(path, "/") : *pattern == *path;
        if (!length) {
            return false;
        }
        if (is_name) {
            names[*pattern == '?' ? 2 : found++] = apr_pstrmemdup(pool, path, length);
        }
        path += length;
    }
    return !*path || strcmp(path, "/") == 0;
}

static ballast_problem_t *find_route(request_rec *r, const char *path, const route_t **found,
                                     const char *names[3])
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

static ballast_problem_t *read_flag(const ballast_api_call_t *call, const char *name, bool *value)
{
    const ballast_field_t flag = {.name = name, .type = BALLAST_FLAG};
    const char *text = ballast_api_call_query(call, name);
    apr_int64_t number = false;
    if (text && ballast_value_parse(call->pool, &flag, text, &number)) {
        return ballast_problem(call->pool, BALLAST_MALFORMED, name, "%s must be 1 or 0.", name);
    }
    *value = number;
    return NULL;
}

static ballast_problem_t *open_edit(ballast_api_call_t *call)
{
    static const apr_size_t longest = 159;
    const char *reason = ballast_api_call_query(call, "reason");
    bool forced = false;
    ballast_problem_t *problem = read_flag(call, "force", &forced);
    if (problem || (problem = read_flag(call, "local", &call->manager->is_local))) {
        return problem;
    }
    reason = reason ? ballast_text_printable(call->pool, reason) : "through the API";
    if (strlen(reason) > longest) {
        return ballast_problem(call->pool, BALLAST_MALFORMED, "reason",
                               "The reason may have at most %d bytes.", (int)longest);
    }
    call->edit = ballast_manager_edit(call->manager, reason);
    call->edit->keep_one_usable = !forced;
    return NULL;
}

static ballast_problem_t *begin_edit(ballast_api_call_t *call)
{
    ballast_manager_t *manager = call->manager;
    ballast_problem_t *problem = ballast_access_api(manager);
    problem = problem ? problem : open_edit(call);
    problem = problem ? problem : ballast_manager_read(manager, LARGEST_BODY, &call->text);
    if (problem || manager->r->method_number == M_DELETE || ballast_access_is_text(manager->r)) {
        return problem;
    }
    return ballast_patch_parse(call->pool, call->text.text, call->text.length, &call->body);
}

static ballast_problem_t *run(ballast_api_call_t *call, const char *path)
{
    const route_t *route = NULL;
    const char *names[3] = {0};
    ballast_problem_t *problem = find_route(call->manager->r, path, &route, names);
    if (!problem && call->manager->r->method_number != M_GET) {
        problem = begin_edit(call);
    }
    if (!problem && call->edit && ballast.fleet && !call->manager->is_local) {
        ballast_fleet_catch_up(call->pool);
    }
    call->name = names[2];
    call->needs_members = call->edit || call->name || (route && route->run == ballast_get_export);
    if (!problem && names[0]) {
        problem = ballast_api_call_find_view(call, names[0], ballast_api_call_query(call, "vhost"));
        problem = problem ? problem : ballast_api_call_look(call, names[1]);
    }
    return problem ? problem : route->run(call);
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
    ballast_api_call_t call = {.manager = manager, .pool = r->pool, .status = HTTP_OK};
    const ballast_problem_t *problem = run(&call, route);
    if (problem) {
        return ballast_api_refuse(manager, problem);
    }
    if (call.revision) {
        apr_table_setn(r->headers_out, "ETag",
                       apr_psprintf(r->pool, "\"%" APR_UINT64_T_FMT "\"", call.revision));
    }
    ballast_sink_t sink = ballast_manager_respond(manager, call.status, "application/json");
    if (call.reply) {
        ballast_json_write(&sink, call.reply);
    } else if (call.listing.balancers) {
        ballast_send_listing(manager, &sink, &call.listing);
    }
    return OK;
}
