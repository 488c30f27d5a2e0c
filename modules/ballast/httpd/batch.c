/* POST /batch: from a list of changes in JSON to one edit. */
#include "httpd/exchange.h"

#include "formats/patch.h"
#include "formats/typed.h"

#define MOST_CHANGES 10000

static ballast_problem_t *check_keys(apr_pool_t *pool, json_t *change)
{
    static const char keys[] = " op balancer vhost member url revision settings ";
    const char *key;
    json_t *value;
    json_object_foreach (change, key, value) {
        if (strchr(key, ' ') || !strstr(keys, apr_pstrcat(pool, " ", key, " ", NULL))) {
            return ballast_problem(pool, BALLAST_INVALID, key,
                                   "\"%.100s\" is none of a change's keys:%.*s.", key,
                                   (int)strlen(keys) - 1, keys);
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

static const char *text_in(const ballast_exchange_t *exchange, const json_t *object,
                           const char *key)
{
    return ballast_typed(exchange->pool, json_string_value(json_object_get(object, key)));
}

static ballast_problem_t *aim_at_change(ballast_exchange_t *exchange,
                                        const ballast_snapshot_t *snapshot, json_t *change)
{
    const char *member = text_in(exchange, change, "member");
    const char *vhost = text_in(exchange, change, "vhost");
    vhost = vhost && *vhost ? vhost : ballast_exchange_query(exchange, "vhost");
    ballast_problem_t *problem = check_keys(exchange->pool, change);
    problem = problem ? problem
                      : ballast_exchange_find_view(exchange, text_in(exchange, change, "balancer"),
                                                   vhost);
    exchange->member = NULL;
    for (int i = 0; !problem && i < snapshot->count; i++) {
        exchange->balancer = &snapshot->balancers[i];
        if (exchange->balancer->ref.slot == exchange->view->local->plan.ref.slot) {
            return member ? ballast_patch_member(exchange->pool, exchange->balancer, member,
                                                 &exchange->member)
                          : NULL;
        }
    }
    return problem ? problem : ballast_exchange_look(exchange, member);
}

static ballast_problem_t *push_change(ballast_exchange_t *exchange, json_t *change)
{
    const char *op = json_object_get(change, "op") ? text_in(exchange, change, "op") : "set";
    json_t *settings = json_object_get(change, "settings");
    ballast_change_t target = ballast_exchange_target(exchange);
    ballast_exchange_expect(exchange, text_in(exchange, change, "revision"));
    if (ap_cstr_casecmp(op, "remove") == 0 && exchange->member && !settings) {
        return ballast_exchange_remove(exchange);
    }
    if (ap_cstr_casecmp(op, "add") == 0 && !exchange->member) {
        ballast_problem_t *problem = ballast_exchange_add(exchange, change, &target);
        return problem || !settings ? problem
                                    : ballast_patch_changes(settings, NULL, target, exchange->edit);
    }
    if (ap_cstr_casecmp(op, "set") == 0 && !json_object_get(change, "url")) {
        return ballast_patch_changes(settings, NULL, target, exchange->edit);
    }
    return ballast_problem(
        exchange->pool, BALLAST_INVALID, "op",
        "op must be \"set\" with settings, \"add\" with a url, or \"remove\" with a member.");
}

static ballast_problem_t *find_changes(const ballast_exchange_t *exchange, json_t **changes)
{
    json_t *body = exchange->body;
    *changes = json_is_array(body) ? body : json_object_get(body, "changes");
    if (!json_is_array(*changes) || json_object_size(body) > 1) {
        return ballast_problem(
            exchange->pool, BALLAST_INVALID, "changes",
            "The body must be {\"changes\": [...]} and no more; force and reason go in the query.");
    }
    return json_array_size(*changes) <= MOST_CHANGES
               ? NULL
               : ballast_problem(exchange->pool, BALLAST_TOO_LARGE, "changes",
                                 "A batch may have at most %d changes.", MOST_CHANGES);
}

static void expect_all(ballast_exchange_t *exchange, const ballast_snapshot_t *snapshot)
{
    const char *tags = ballast_exchange_condition(exchange);
    bool fresh = tags && ballast_tags_include(tags, ballast_latest_revision(snapshot));
    for (int i = 0; tags && i < snapshot->count; i++) {
        const ballast_balancer_shot_t *balancer = &snapshot->balancers[i];
        ballast_edit_push(exchange->edit,
                          (ballast_change_t){.action = BALLAST_EXPECT,
                                             .balancer = balancer->ref,
                                             .revision = fresh ? balancer->revision : 0});
    }
}

ballast_problem_t *ballast_batch_push(ballast_exchange_t *exchange)
{
    json_t *changes;
    ballast_problem_t *problem = find_changes(exchange, &changes);
    if (problem) {
        return problem;
    }
    ballast_snapshot_t snapshot = ballast_manager_snapshot(exchange->manager, NULL);
    expect_all(exchange, &snapshot);
    for (size_t i = 0; i < json_array_size(changes); i++) {
        json_t *change = json_array_get(changes, i);
        problem = aim_at_change(exchange, &snapshot, change);
        if (problem || (problem = push_change(exchange, change))) {
            problem->detail =
                apr_psprintf(exchange->pool, "Change %d: %s", (int)i + 1, problem->detail);
            return problem;
        }
    }
    return NULL;
}
