/* The JSON API's routes. docs/openapi.json describes them. */
#include "httpd/manager.h"

#include "core/text.h"
#include "formats/json.h"
#include "formats/patch.h"
#include "httpd/methods.h"
#include "httpd/spawn.h"
#include "httpd/vet.h"

#include <apr_cstr.h>

#define LARGEST_BODY ((apr_size_t)1024 * 1024)

typedef struct {
    ballast_manager_t *manager;
    apr_pool_t *pool;
    const char *names[2]; /* from the path: the balancer's, then the member's */
    json_t *body;
    ballast_edit_t *edit;
    int watch; /* seconds of history in a brief list of balancers; 0 for the full list */

    const ballast_view_t *view;
    const ballast_balancer_shot_t *balancer;
    const ballast_member_shot_t *member;

    int status;
    json_t *reply;
    apr_uint64_t revision; /* for the ETag, or 0 */
} exchange_t;

/* "shop.example" will do for "shop.example:443". */
static bool is_vhost(const char *own, const char *wanted)
{
    apr_size_t length = strlen(wanted);
    return ap_cstr_casecmpn(own, wanted, length) == 0 &&
           (!own[length] || strchr(":@", own[length]));
}

static ballast_problem_t *find_view(const exchange_t *exchange, const char *name, const char *vhost,
                                    const ballast_view_t **found)
{
    const apr_array_header_t *views = exchange->manager->views;
    const char *vhosts = NULL;
    int matches = 0;
    for (int i = 0; i < views->nelts; i++) {
        const ballast_view_t *view = APR_ARRAY_IDX(views, i, const ballast_view_t *);
        const ballast_balancer_plan_t *plan = &view->local->plan;
        if (ap_cstr_casecmp(plan->name, name) != 0 || (vhost && !is_vhost(plan->vhost, vhost))) {
            continue;
        }
        *found = view;
        if (vhost && strcmp(plan->vhost, vhost) == 0) {
            return NULL;
        }
        vhosts =
            matches++ ? apr_pstrcat(exchange->pool, vhosts, ", ", plan->vhost, NULL) : plan->vhost;
    }
    if (matches > 1) {
        return ballast_problem(
            exchange->pool, BALLAST_CONFLICT, "vhost",
            "Several virtual hosts have a balancer://%s. Set vhost to one of %s.", name, vhosts);
    }
    return matches ? NULL
                   : ballast_problem(exchange->pool, BALLAST_NOT_FOUND, "balancer",
                                     "This manager sees no balancer \"%.200s\"%s%.200s.%s", name,
                                     vhost ? " of " : "", vhost ? vhost : "",
                                     exchange->manager->conf->all_vhosts == true
                                         ? ""
                                         : " To see those of other virtual hosts, it needs "
                                           "BallastManager scope=all.");
}

static ballast_problem_t *look_at(exchange_t *exchange, const char *member)
{
    ballast_snapshot_t snapshot = ballast_manager_snapshot(exchange->manager, exchange->view);
    if (!snapshot.count) {
        return ballast_problem(exchange->pool, BALLAST_NOT_FOUND, "balancer",
                               "The balancer is no longer in the configuration.");
    }
    exchange->balancer = snapshot.balancers;
    return member
               ? ballast_patch_member(exchange->pool, exchange->balancer, member, &exchange->member)
               : NULL;
}

/* Tags are revisions. A filter such as mod_deflate may have made one weak, or added to its end. */
static bool has_tag(const char *tags, apr_uint64_t revision)
{
    while (*(tags += strcspn(tags, "0123456789"))) {
        char *end;
        if ((apr_uint64_t)apr_strtoi64(tags, &end, 10) == revision) {
            return true;
        }
        tags = end + strspn(end, "0123456789");
    }
    return false;
}

static const char *condition_of(const exchange_t *exchange)
{
    const char *tags = apr_table_get(exchange->manager->r->headers_in, "If-Match");
    return tags && strcmp(tags, "*") != 0 ? tags : NULL;
}

/* The revision is compared again under the edit lock. No record has revision 0. */
static void expect(exchange_t *exchange, ballast_change_t target, const char *tags,
                   apr_uint64_t revision)
{
    if (tags) {
        target.action = BALLAST_EXPECT;
        target.revision = has_tag(tags, revision) ? revision : 0;
        ballast_edit_push(exchange->edit, target);
    }
}

static ballast_change_t target_of(const exchange_t *exchange)
{
    return (ballast_change_t){.balancer = exchange->balancer->ref,
                              .member = exchange->member ? exchange->member->url : NULL};
}

static apr_uint64_t revision_of(const exchange_t *exchange)
{
    return exchange->member ? exchange->member->revision : exchange->balancer->revision;
}

static ballast_problem_t *get_one(exchange_t *exchange)
{
    exchange->revision = revision_of(exchange);
    exchange->reply = exchange->member ? ballast_json_member(exchange->pool, exchange->member)
                                       : ballast_json_balancer(exchange->pool, exchange->balancer);
    return NULL;
}

static ballast_problem_t *submit_and_get(exchange_t *exchange, const char *member)
{
    ballast_problem_t *problem = ballast_edit_submit(ballast.board, exchange->edit);
    problem = problem ? problem : look_at(exchange, member);
    return problem ? problem : get_one(exchange);
}

static ballast_problem_t *patch_one(exchange_t *exchange)
{
    ballast_change_t target = target_of(exchange);
    expect(exchange, target, condition_of(exchange), revision_of(exchange));
    ballast_problem_t *problem =
        ballast_patch_changes(exchange->body, NULL, target, exchange->edit);
    return problem ? problem : submit_and_get(exchange, target.member);
}

static ballast_problem_t *push_removal(exchange_t *exchange)
{
    ballast_change_t change = target_of(exchange);
    change.action = BALLAST_REMOVE;
    ballast_edit_push(exchange->edit, change);
    return ballast_access_membership(exchange->manager, exchange->view);
}

static ballast_problem_t *delete_member(exchange_t *exchange)
{
    expect(exchange, target_of(exchange), condition_of(exchange), revision_of(exchange));
    ballast_problem_t *problem = push_removal(exchange);
    exchange->status = HTTP_NO_CONTENT;
    return problem ? problem : ballast_edit_submit(ballast.board, exchange->edit);
}

static ballast_problem_t *push_addition(exchange_t *exchange, const json_t *object,
                                        ballast_change_t *target)
{
    *target = (ballast_change_t){.balancer = exchange->balancer->ref,
                                 .member = json_string_value(json_object_get(object, "url"))};
    if (!target->member) {
        return ballast_problem(exchange->pool, BALLAST_INVALID, "url",
                               "A new member needs a url, such as \"http://app1.example:8080\".");
    }
    return ballast_manager_add(exchange->manager, exchange->view, &target->member, exchange->edit);
}

static ballast_problem_t *post_member(exchange_t *exchange)
{
    request_rec *r = exchange->manager->r;
    ballast_change_t target;
    expect(exchange, target_of(exchange), condition_of(exchange), revision_of(exchange));
    ballast_problem_t *problem = push_addition(exchange, exchange->body, &target);
    problem =
        problem ? problem : ballast_patch_changes(exchange->body, "url", target, exchange->edit);
    problem = problem ? problem : submit_and_get(exchange, target.member);
    if (!problem) {
        const char *vhost = apr_table_get(exchange->manager->query, "vhost");
        const char *path = ap_escape_uri(r->pool, r->uri + strspn(r->uri, "/"));
        exchange->status = HTTP_CREATED;
        apr_table_setn(r->headers_out, "Location",
                       apr_pstrcat(r->pool, "/", path, path[strlen(path) - 1] == '/' ? "" : "/",
                                   exchange->member->id, vhost ? "?vhost=" : "",
                                   vhost ? ap_escape_urlencoded(r->pool, vhost) : "", NULL));
    }
    return problem;
}

static ballast_problem_t *get_members(exchange_t *exchange)
{
    exchange->revision = revision_of(exchange);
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

static ballast_problem_t *get_history(exchange_t *exchange)
{
    exchange->reply = history_of(exchange->view, BALLAST_HISTORY_SECONDS);
    return NULL;
}

static ballast_problem_t *post_restart(exchange_t *exchange)
{
    ballast_problem_t *problem = ballast_spawn_restart(exchange->view->local, exchange->edit);
    problem = problem ? problem : look_at(exchange, NULL);
    exchange->status = HTTP_ACCEPTED;
    return problem ? problem : get_one(exchange);
}

static apr_uint64_t latest_revision(const ballast_snapshot_t *snapshot)
{
    apr_uint64_t latest = 0;
    for (int i = 0; i < snapshot->count; i++) {
        latest =
            snapshot->balancers[i].revision > latest ? snapshot->balancers[i].revision : latest;
    }
    return latest;
}

static json_t *list_entry(const exchange_t *exchange, const ballast_balancer_shot_t *balancer)
{
    if (!exchange->watch) {
        return ballast_json_balancer(exchange->pool, balancer);
    }
    json_t *entry = ballast_json_brief_balancer(exchange->pool, balancer);
    const ballast_view_t *view = ballast_manager_view(exchange->manager, balancer->ref);
    json_object_set_new(entry, "history", history_of(view, exchange->watch));
    return entry;
}

static ballast_problem_t *get_balancers(exchange_t *exchange)
{
    const char *vhost = apr_table_get(exchange->manager->query, "vhost");
    ballast_snapshot_t snapshot = ballast_manager_snapshot(exchange->manager, NULL);
    json_t *balancers = json_array();
    for (int i = 0; i < snapshot.count; i++) {
        if (!vhost || is_vhost(snapshot.balancers[i].vhost, vhost)) {
            json_array_append_new(balancers, list_entry(exchange, &snapshot.balancers[i]));
        }
    }
    exchange->revision = latest_revision(&snapshot);
    exchange->reply = json_pack("{so}", "balancers", balancers);
    return NULL;
}

static ballast_problem_t *list_balancers(exchange_t *exchange)
{
    const char *watch = apr_table_get(exchange->manager->query, "watch");
    if (watch && (apr_cstr_atoi(&exchange->watch, watch) != APR_SUCCESS || exchange->watch < 1 ||
                  exchange->watch > BALLAST_HISTORY_SECONDS)) {
        return ballast_problem(exchange->pool, BALLAST_MALFORMED, "watch",
                               "watch must be a number of seconds from 1 to %d.",
                               BALLAST_HISTORY_SECONDS);
    }
    return get_balancers(exchange);
}

static ballast_problem_t *check_batch_keys(apr_pool_t *pool, json_t *change)
{
    static const char keys[] = " op balancer vhost member url revision settings ";
    const char *key;
    json_t *value;
    json_object_foreach (change, key, value) {
        if (strchr(key, ' ') || !strstr(keys, apr_pstrcat(pool, " ", key, " ", NULL))) {
            return ballast_problem(pool, BALLAST_INVALID, key, "A change has only the keys%s.",
                                   keys);
        }
        if (strcmp(key, "settings") != 0 && !json_is_string(value)) {
            return ballast_problem(pool, BALLAST_INVALID, key, "%s must be a string.", key);
        }
    }
    return json_object_get(change, "balancer")
               ? NULL
               : ballast_problem(pool, BALLAST_INVALID, "balancer",
                                 "A change is an object that names a balancer.");
}

static const char *text_in(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key));
}

static ballast_problem_t *aim_at_change(exchange_t *exchange, const ballast_snapshot_t *snapshot,
                                        json_t *change)
{
    const char *member = text_in(change, "member");
    const char *vhost = text_in(change, "vhost");
    vhost = vhost ? vhost : apr_table_get(exchange->manager->query, "vhost");
    ballast_problem_t *problem = check_batch_keys(exchange->pool, change);
    problem = problem ? problem
                      : find_view(exchange, text_in(change, "balancer"), vhost, &exchange->view);
    exchange->member = NULL;
    for (int i = 0; !problem && i < snapshot->count; i++) {
        exchange->balancer = &snapshot->balancers[i];
        if (exchange->balancer->ref.slot == exchange->view->local->plan.ref.slot) {
            return member ? ballast_patch_member(exchange->pool, exchange->balancer, member,
                                                 &exchange->member)
                          : NULL;
        }
    }
    return problem ? problem : look_at(exchange, member);
}

static ballast_problem_t *push_change(exchange_t *exchange, json_t *change)
{
    const char *op = text_in(change, "op") ? text_in(change, "op") : "set";
    json_t *settings = json_object_get(change, "settings");
    ballast_change_t target = target_of(exchange);
    expect(exchange, target, text_in(change, "revision"), revision_of(exchange));
    if (strcmp(op, "remove") == 0 && exchange->member && !settings) {
        return push_removal(exchange);
    }
    if (strcmp(op, "add") == 0 && !exchange->member) {
        ballast_problem_t *problem = push_addition(exchange, change, &target);
        return problem || !settings ? problem
                                    : ballast_patch_changes(settings, NULL, target, exchange->edit);
    }
    if (strcmp(op, "set") == 0 && !json_object_get(change, "url")) {
        return ballast_patch_changes(settings, NULL, target, exchange->edit);
    }
    return ballast_problem(
        exchange->pool, BALLAST_INVALID, "op",
        "op must be \"set\" with settings, \"add\" with a url, or \"remove\" with a member.");
}

static ballast_problem_t *post_batch(exchange_t *exchange)
{
    json_t *changes =
        json_is_array(exchange->body) ? exchange->body : json_object_get(exchange->body, "changes");
    if (!json_is_array(changes)) {
        return ballast_problem(exchange->pool, BALLAST_INVALID, "changes",
                               "The body must be {\"changes\": [...]}.");
    }
    ballast_snapshot_t snapshot = ballast_manager_snapshot(exchange->manager, NULL);
    const char *tags = condition_of(exchange);
    bool fresh = tags && has_tag(tags, latest_revision(&snapshot));
    for (int i = 0; tags && i < snapshot.count; i++) {
        ballast_edit_push(
            exchange->edit,
            (ballast_change_t){.action = BALLAST_EXPECT,
                               .balancer = snapshot.balancers[i].ref,
                               .revision = fresh ? snapshot.balancers[i].revision : 0});
    }
    for (size_t i = 0; i < json_array_size(changes); i++) {
        json_t *change = json_array_get(changes, i);
        ballast_problem_t *problem = aim_at_change(exchange, &snapshot, change);
        if (problem || (problem = push_change(exchange, change))) {
            problem->detail =
                apr_psprintf(exchange->pool, "Change %d: %s", (int)i + 1, problem->detail);
            return problem;
        }
    }
    ballast_problem_t *problem = ballast_edit_submit(ballast.board, exchange->edit);
    return problem ? problem : get_balancers(exchange);
}

static ballast_problem_t *get_events(exchange_t *exchange)
{
    const char *after = apr_table_get(exchange->manager->query, "after");
    apr_uint64_t last = 0;
    if (after && (!apr_isdigit(*after) || apr_cstr_atoui64(&last, after) != APR_SUCCESS)) {
        return ballast_problem(exchange->pool, BALLAST_MALFORMED, "after",
                               "after must be the id of an event.");
    }
    const apr_array_header_t *kept = ballast_events_since(exchange->pool, ballast.board, last);
    const char *vhost = apr_table_get(exchange->manager->query, "vhost");
    json_t *events = json_array();
    for (int i = 0; i < kept->nelts; i++) {
        const ballast_event_t *event = &APR_ARRAY_IDX(kept, i, ballast_event_t);
        const ballast_view_t *view = ballast_manager_view(
            exchange->manager, (ballast_ref_t){event->balancer, event->balancer_generation});
        if (view && (!vhost || is_vhost(view->local->plan.vhost, vhost))) {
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

static ballast_problem_t *get_fields(exchange_t *exchange)
{
    apr_pool_t *pool = exchange->pool;
    exchange->reply = json_pack(
        "{so so so so sb}", "balancer", ballast_json_fields(pool, &ballast_balancer_fields),
        "member", ballast_json_fields(pool, &ballast_member_fields), "lbmethods",
        strings(ballast_method_names()), "hcmethods", strings(ballast_check_methods(pool)),
        "readonly", exchange->manager->conf->read_only == true);
    return NULL;
}

typedef struct {
    const char *method;
    const char *pattern; /* each * is one segment, and one of `names` */
    ballast_problem_t *(*run)(exchange_t *exchange);
} route_t;

static const route_t routes[] = {
    {"GET", "balancers", list_balancers},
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

static bool matches(exchange_t *exchange, const char *pattern, const char *path)
{
    int found = 0;
    exchange->names[0] = exchange->names[1] = NULL;
    for (; *pattern; pattern++) {
        apr_size_t length = *pattern == '*' ? strcspn(path, "/") : *pattern == *path;
        if (!length) {
            return false;
        }
        if (*pattern == '*') {
            exchange->names[found++] = apr_pstrmemdup(exchange->pool, path, length);
        }
        path += length;
    }
    return !*path || strcmp(path, "/") == 0;
}

static ballast_problem_t *find_route(exchange_t *exchange, const char *path, const route_t **found)
{
    request_rec *r = exchange->manager->r;
    const char *method = r->method_number == M_GET ? "GET" : r->method;
    const char *allowed = NULL;
    for (int i = 0; i < BALLAST_COUNT_OF(routes); i++) {
        if (matches(exchange, routes[i].pattern, path)) {
            *found = &routes[i];
            if (strcmp(routes[i].method, method) == 0) {
                return NULL;
            }
            allowed = allowed ? apr_pstrcat(r->pool, allowed, ", ", routes[i].method, NULL)
                              : routes[i].method;
        }
    }
    if (!allowed) {
        return ballast_problem(r->pool, BALLAST_NOT_FOUND, NULL,
                               "There is no such route. Start at /api/v1/balancers.");
    }
    apr_table_setn(r->headers_out, "Allow", allowed);
    return ballast_problem(r->pool, BALLAST_WRONG_METHOD, NULL, "This route takes %s.", allowed);
}

static ballast_problem_t *begin_edit(exchange_t *exchange)
{
    ballast_manager_t *manager = exchange->manager;
    const char *force = apr_table_get(manager->query, "force");
    const char *reason = apr_table_get(manager->query, "reason");
    ballast_problem_t *problem = ballast_access_api(manager);
    if (problem) {
        return problem;
    }
    bool forced = force && (strcmp(force, "1") == 0 || strcmp(force, "true") == 0);
    if (force && !forced && strcmp(force, "0") != 0 && strcmp(force, "false") != 0) {
        return ballast_problem(exchange->pool, BALLAST_MALFORMED, "force", "force must be 1 or 0.");
    }
    exchange->edit = ballast_manager_edit(
        manager,
        reason && *reason ? ballast_text_printable(exchange->pool, reason) : "through the API");
    exchange->edit->keep_one_usable = !forced;

    ballast_buffer_t body;
    problem = ballast_manager_read(manager, LARGEST_BODY, &body);
    if (problem || manager->r->method_number == M_DELETE) {
        return problem;
    }
    return ballast_patch_parse(exchange->pool, body.text, body.length, &exchange->body);
}

static ballast_problem_t *run(exchange_t *exchange, const char *path)
{
    const route_t *route = NULL;
    ballast_problem_t *problem = find_route(exchange, path, &route);
    if (!problem && exchange->manager->r->method_number != M_GET) {
        problem = begin_edit(exchange);
    }
    if (!problem && exchange->names[0]) {
        problem = find_view(exchange, exchange->names[0],
                            apr_table_get(exchange->manager->query, "vhost"), &exchange->view);
        problem = problem ? problem : look_at(exchange, exchange->names[1]);
    }
    return problem ? problem : route->run(exchange);
}

int ballast_api_handle(ballast_manager_t *manager, const char *route)
{
    request_rec *r = manager->r;
    exchange_t exchange = {.manager = manager, .pool = r->pool, .status = HTTP_OK};
    const ballast_problem_t *problem = run(&exchange, route);
    if (problem) {
        const char *title = ap_get_status_line((int)problem->kind) + strlen("400 ");
        ballast_sink_t sink =
            ballast_manager_respond(manager, (int)problem->kind, "application/problem+json");
        ballast_json_write(&sink, ballast_json_problem(r->pool, problem, title));
        return OK;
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
