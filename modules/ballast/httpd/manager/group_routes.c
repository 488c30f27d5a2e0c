#include "httpd/manager/group_routes.h"

#include "core/edit/steering.h"
#include "core/text.h"
#include "core/values.h"
#include "formats/groups.h"
#include "formats/input.h"
#include "formats/json.h"
#include "formats/patch.h"
#include "httpd/config/fleet_line.h"

#define USUAL_STEPS "5,25,100"

/* Any other edit of the balancer, as by discovery, may come between a look and the edit. */
#define TRIES 5

ballast_problem_t *ballast_get_rollout(ballast_api_call_t *call)
{
    call->reply = ballast_json_rollout(call->pool, call->balancer);
    return call->reply ? NULL
                       : ballast_problem(call->pool, BALLAST_NOT_FOUND, "rollout",
                                         "balancer://%s has had no rollout.", call->balancer->name);
}

static ballast_problem_t *read_steps(apr_pool_t *pool, const json_t *steps,
                                     ballast_rollout_t *rollout)
{
    const char *text = !steps ? USUAL_STEPS : json_is_string(steps) ? json_string_value(steps) : "";
    for (size_t i = 0; i < json_array_size(steps) && i <= BALLAST_MOST_STEPS; i++) {
        const json_t *step = json_array_get(steps, i);
        char *word = json_dumps(step, JSON_ENCODE_ANY | JSON_COMPACT | JSON_REAL_PRECISION(12));
        text = apr_pstrcat(pool, text, ",", json_is_string(step) ? json_string_value(step) : word,
                           NULL);
        free(word);
    }
    apr_uint32_t shares[BALLAST_MOST_STEPS];
    const char *fault;
    int count = ballast_steps_read(pool, text, shares, &fault);
    text = "";
    for (int i = 0; i < count; i++) {
        text = apr_pstrcat(pool, text, i ? "," : "", ballast_share_text(pool, shares[i]), NULL);
    }
    BALLAST_COPY(rollout->steps, text);
    return count ? NULL
                 : ballast_problem(pool, BALLAST_INVALID, "steps",
                                   "steps must be rising shares, such as [5, 25, 100]. %s", fault);
}

static ballast_problem_t *read_interval(apr_pool_t *pool, const json_t *value,
                                        ballast_rollout_t *rollout)
{
    static const ballast_field_t field = {.name = "interval",
                                          .type = BALLAST_DURATION,
                                          .min = 100000,
                                          .max = apr_time_from_sec(7 * 86400),
                                          .initial = "60s"};
    const char *text = NULL;
    ballast_problem_t *problem = value ? ballast_patch_value(pool, &field, value, &text) : NULL;
    rollout->interval = BALLAST_AUTO;
    return problem
               ? problem
               : ballast_value_parse(pool, &field, text ? text : field.initial, &rollout->interval);
}

static ballast_problem_t *read_rollout(const ballast_api_call_t *call, ballast_rollout_t *rollout)
{
    apr_pool_t *pool = call->pool;
    const char *key;
    json_t *value;
    json_object_foreach (call->body, key, value) {
        if (strcmp(key, "group") != 0 && strcmp(key, "steps") != 0 &&
            strcmp(key, "interval") != 0) {
            return ballast_problem(pool, BALLAST_INVALID, key,
                                   "A rollout has no \"%.64s\", but group, steps and interval.",
                                   key);
        }
    }
    char *group =
        ballast_input_clean(pool, json_string_value(json_object_get(call->body, "group")));
    if (!group || strlen(group) >= sizeof rollout->group || !ballast_tidy_group(group) || !*group) {
        return ballast_problem(
            pool, BALLAST_INVALID, "group",
            "A rollout needs the name of a group, such as {\"group\": \"canary\"}.");
    }
    BALLAST_COPY(rollout->group, group);
    BALLAST_COPY(rollout->started, ballast_timestamp(pool, apr_time_now()));
    BALLAST_COPY(rollout->leader, ballast.fleet ? ballast.fleet->server : "");
    ballast_problem_t *problem = read_steps(pool, json_object_get(call->body, "steps"), rollout);
    return problem ? problem
                   : read_interval(pool, json_object_get(call->body, "interval"), rollout);
}

typedef ballast_problem_t *push_fn(ballast_api_call_t *call);

static ballast_problem_t *steer(ballast_api_call_t *call, push_fn *push)
{
    if (ballast.fleet && call->manager->is_local) {
        return ballast_problem(call->pool, BALLAST_CONFLICT, "local",
                               "A rollout is the whole fleet's. For this server alone, set split.");
    }
    const char *condition = ballast_api_call_condition(call);
    ballast_problem_t *problem = NULL;
    for (int tries = 1; tries <= TRIES; tries++) {
        apr_array_clear(call->edit->changes);
        ballast_api_call_expect(call, condition);
        problem = push(call);
        problem = problem ? problem : ballast_manager_submit(call->manager, call->edit);
        ballast_problem_t *gone = ballast_api_call_look(call, NULL);
        if (gone || !problem || problem->kind != BALLAST_STALE || condition) {
            problem = problem ? problem : gone;
            break;
        }
    }
    return problem ? problem : ballast_get_rollout(call);
}

static ballast_problem_t *push_start(ballast_api_call_t *call)
{
    ballast_rollout_t rollout = {0};
    ballast_problem_t *problem = read_rollout(call, &rollout);
    return problem ? problem : ballast_rollout_begin(call->edit, call->balancer, rollout);
}

ballast_problem_t *ballast_post_rollout(ballast_api_call_t *call)
{
    call->status = HTTP_CREATED;
    return steer(call, push_start);
}

static ballast_problem_t *push_abort(ballast_api_call_t *call)
{
    const ballast_situation_t *situation = ballast_situation(call->pool, call->view->local->roster);
    ballast_rollout_state_t state = situation->rollout.state;
    if (state != BALLAST_RUNNING) {
        return ballast_problem(call->pool, state ? BALLAST_CONFLICT : BALLAST_NOT_FOUND, "rollout",
                               "No rollout of balancer://%s is running%s%s.", call->balancer->name,
                               state ? "; the last was " : "", ballast_rollout_state_names[state]);
    }
    ballast_standing_t standing = call->balancer->standing;
    const char *reason = ballast_api_call_query(call, "reason") ? call->edit->why : "";
    BALLAST_COPY(standing.reason, apr_pstrcat(call->pool, "aborted by ", call->edit->who,
                                              *reason ? ": " : "", reason, NULL));
    BALLAST_COPY(standing.reason, ballast_text_printable(call->pool, standing.reason));
    ballast_edit_push(call->edit, (ballast_change_t){BALLAST_EXPECT, situation->name,
                                                     .revision = situation->revision});
    call->edit->checks_groups = false; /* another group may have lost its members meanwhile */
    ballast_rollout_take_back(call->edit, situation, BALLAST_ABORTED, standing);
    return NULL;
}

ballast_problem_t *ballast_delete_rollout(ballast_api_call_t *call)
{
    return steer(call, push_abort);
}

/* The balancer with only the group's members. */
static ballast_problem_t *narrow(const ballast_api_call_t *call, ballast_balancer_snapshot_t *group)
{
    const ballast_balancer_snapshot_t *balancer = call->balancer;
    const char *name = ballast_input_clean(call->pool, call->name);
    apr_array_header_t *members = apr_array_make(call->pool, 4, sizeof *balancer->members);
    for (int i = 0; i < balancer->count; i++) {
        if (*name && strcmp(balancer->members[i].live.group, name) == 0) {
            APR_ARRAY_PUSH(members, ballast_member_snapshot_t) = balancer->members[i];
        }
    }
    *group = *balancer;
    group->members = (ballast_member_snapshot_t *)members->elts;
    group->count = members->nelts;
    return group->count ? NULL
                        : ballast_problem(call->pool, BALLAST_NOT_FOUND, "group",
                                          "No member of balancer://%s has the group \"%.64s\".",
                                          balancer->name, name);
}

ballast_problem_t *ballast_get_group(ballast_api_call_t *call)
{
    ballast_balancer_snapshot_t group;
    ballast_problem_t *problem = narrow(call, &group);
    call->revision = ballast_api_call_revision(call);
    call->reply =
        problem ? NULL : json_pack("{so}", "members", ballast_json_members(call->pool, &group));
    return problem;
}

ballast_problem_t *ballast_patch_group(ballast_api_call_t *call)
{
    ballast_balancer_snapshot_t group;
    ballast_problem_t *problem = narrow(call, &group);
    ballast_api_call_expect(call, ballast_api_call_condition(call));
    for (int i = 0; !problem && i < group.count; i++) {
        ballast_change_t target = {.balancer = BALLAST_NAME_OF(&group),
                                   .member = group.members[i].url};
        problem = ballast_patch_changes(call->body, NULL, target, call->edit);
    }
    problem = problem ? problem : ballast_manager_submit(call->manager, call->edit);
    problem = problem ? problem : ballast_api_call_look(call, NULL);
    if (problem) {
        return problem;
    }

    /* The edit may have moved them to another group. */
    json_t *members = json_array();
    for (int i = 0, next = 0; i < call->balancer->count && next < group.count; i++) {
        const ballast_member_snapshot_t *member = &call->balancer->members[i];
        while (next < group.count - 1 && group.members[next].position < member->position) {
            next++;
        }
        if (group.members[next].candidate.id == member->candidate.id) {
            json_array_append_new(members, ballast_json_member(call->pool, member));
        }
    }
    call->revision = ballast_api_call_revision(call);
    call->reply = json_pack("{so}", "members", members);
    return NULL;
}
