#include "httpd/manager/batch.h"

#include "core/values.h"
#include "formats/input.h"
#include "formats/patch.h"

#define MOST_CHANGES 10000

static ballast_problem_t *check_keys(apr_pool_t *pool, json_t *change)
{
    static const char keys[] = " op balancer vhost member url revision expect settings ";
    const char *key;
    json_t *value;
    json_object_foreach (change, key, value) {
        if (strchr(key, ' ') || !strstr(keys, apr_pstrcat(pool, " ", key, " ", NULL))) {
            return ballast_problem(pool, BALLAST_INVALID, key,
                                   "\"%.100s\" is none of a change's keys:%.*s.", key,
                                   (int)strlen(keys) - 1, keys);
        }
        if (strcmp(key, "settings") != 0 && strcmp(key, "expect") != 0 && !json_is_string(value)) {
            return ballast_problem(pool, BALLAST_INVALID, key, "%s must be a string.", key);
        }
    }
    return json_object_get(change, "balancer")
               ? NULL
               : ballast_problem(pool, BALLAST_INVALID, "balancer",
                                 "A change is an object that names a balancer.");
}

static const char *text_in(const ballast_api_call_t *call, const json_t *object, const char *key)
{
    return ballast_input_clean(call->pool, json_string_value(json_object_get(object, key)));
}

static ballast_problem_t *aim_at_change(ballast_api_call_t *call,
                                        const ballast_snapshot_t *snapshot, json_t *change)
{
    const char *member = json_string_value(json_object_get(change, "member"));
    const char *vhost = text_in(call, change, "vhost");
    vhost = vhost && *vhost ? vhost : ballast_api_call_query(call, "vhost");
    ballast_problem_t *problem = check_keys(call->pool, change);
    problem = problem ? problem
                      : ballast_api_call_find_view(call, text_in(call, change, "balancer"), vhost);
    call->member = NULL;
    for (int i = 0; !problem && i < snapshot->count; i++) {
        call->balancer = &snapshot->balancers[i];
        if (call->balancer->ref.slot == call->view->local->plan.ref.slot) {
            return member ? ballast_patch_member(call->pool, call->balancer, member, &call->member)
                          : NULL;
        }
    }
    return problem ? problem : ballast_api_call_look(call, member);
}

static bool has_already(const ballast_api_call_t *call, const ballast_field_t *field,
                        const json_t *value)
{
    const void *live = call->member ? (const void *)&call->member->live : &call->balancer->live;
    void *next = apr_pmemdup(
        call->pool, live, call->member ? sizeof call->member->live : sizeof call->balancer->live);
    const char *text = NULL;
    return value && !ballast_patch_value(call->pool, field, value, &text) && text &&
           !ballast_value_parse(call->pool, field, text, next) &&
           ballast_value_equal(field, next, live);
}

/* If someone else has made the very same change, there is no conflict. */
static ballast_problem_t *push_expectations(ballast_api_call_t *call, json_t *expected,
                                            const json_t *settings)
{
    ballast_edit_t *read = ballast_edit_create(call->pool, "", "");
    ballast_problem_t *problem =
        expected ? ballast_patch_changes(expected, NULL, ballast_api_call_target(call), read)
                 : NULL;
    for (int i = 0; !problem && i < read->changes->nelts; i++) {
        ballast_change_t change = APR_ARRAY_IDX(read->changes, i, ballast_change_t);
        change.action = BALLAST_EXPECT;
        if (!change.value) {
            problem = ballast_problem(call->pool, BALLAST_INVALID, "expect",
                                      "expect needs a value for %s.", change.field->name);
        } else if (!has_already(call, change.field,
                                json_object_get(settings, change.field->name))) {
            ballast_edit_push(call->edit, change);
        }
    }
    return problem;
}

static ballast_problem_t *push_change(ballast_api_call_t *call, json_t *change)
{
    const char *op = json_object_get(change, "op") ? text_in(call, change, "op") : "set";
    json_t *settings = json_object_get(change, "settings");
    ballast_change_t target = ballast_api_call_target(call);
    ballast_api_call_expect(call, text_in(call, change, "revision"));
    ballast_problem_t *unreadable =
        push_expectations(call, json_object_get(change, "expect"), settings);
    if (unreadable) {
        return unreadable;
    }
    if (ap_cstr_casecmp(op, "remove") == 0 && call->member && !settings) {
        return ballast_api_call_remove(call);
    }
    if (ap_cstr_casecmp(op, "add") == 0 && !call->member) {
        ballast_problem_t *problem = ballast_api_call_add(call, change, &target);
        return problem || !settings ? problem
                                    : ballast_patch_changes(settings, NULL, target, call->edit);
    }
    if (ap_cstr_casecmp(op, "set") == 0 && !json_object_get(change, "url")) {
        return ballast_patch_changes(settings, NULL, target, call->edit);
    }
    return ballast_problem(
        call->pool, BALLAST_INVALID, "op",
        "op must be \"set\" with settings, \"add\" with a url, or \"remove\" with a member.");
}

static ballast_problem_t *find_changes(const ballast_api_call_t *call, json_t **changes)
{
    json_t *body = call->body;
    *changes = json_is_array(body) ? body : json_object_get(body, "changes");
    if (!json_is_array(*changes) || json_object_size(body) > 1) {
        return ballast_problem(
            call->pool, BALLAST_INVALID, "changes",
            "The body must be {\"changes\": [...]} and no more; force and reason go in the query.");
    }
    return json_array_size(*changes) <= MOST_CHANGES
               ? NULL
               : ballast_problem(call->pool, BALLAST_TOO_LARGE, "changes",
                                 "A batch may have at most %d changes.", MOST_CHANGES);
}

static void expect_all(ballast_api_call_t *call, const ballast_snapshot_t *snapshot)
{
    const char *tags = ballast_api_call_condition(call);
    bool fresh = tags && ballast_tags_include(tags, ballast_latest_revision(snapshot));
    for (int i = 0; tags && i < snapshot->count; i++) {
        const ballast_balancer_snapshot_t *balancer = &snapshot->balancers[i];
        ballast_edit_push(call->edit,
                          (ballast_change_t){.action = BALLAST_EXPECT,
                                             .balancer = BALLAST_NAME_OF(balancer),
                                             .revision = fresh ? balancer->revision : 0});
    }
}

ballast_problem_t *ballast_batch_push(ballast_api_call_t *call)
{
    json_t *changes;
    ballast_problem_t *problem = find_changes(call, &changes);
    if (problem) {
        return problem;
    }
    ballast_snapshot_t snapshot = ballast_manager_snapshot(call->manager, NULL, BALLAST_COPIES);
    expect_all(call, &snapshot);
    for (size_t i = 0; i < json_array_size(changes); i++) {
        json_t *change = json_array_get(changes, i);
        problem = aim_at_change(call, &snapshot, change);
        if (problem || (problem = push_change(call, change))) {
            problem->detail =
                apr_psprintf(call->pool, "Change %d: %s", (int)i + 1, problem->detail);
            return problem;
        }
    }
    return NULL;
}
