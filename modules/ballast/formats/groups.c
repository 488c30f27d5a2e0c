#include "formats/groups.h"

#include "core/groups.h"
#include "core/text.h"
#include "formats/json_values.h"

#include <apr_hash.h>

apr_array_header_t *ballast_group_figures(apr_pool_t *pool,
                                          const ballast_balancer_snapshot_t *balancer)
{
    bool any = false;
    for (int i = 0; !any && i < balancer->count; i++) {
        any = *balancer->glances[i].group;
    }
    apr_array_header_t *groups = apr_array_make(pool, 0, sizeof(void *));
    apr_hash_t *by_name = apr_hash_make(pool);
    ballast_grouping_t grouping = ballast_grouping_of(&balancer->live, balancer->is_halted);
    for (int i = 0; any && i < balancer->count; i++) {
        const ballast_glance_t *member = &balancer->glances[i];
        const char *name = ballast_text_printable(pool, member->group);
        ballast_group_figures_t *group = apr_hash_get(by_name, name, APR_HASH_KEY_STRING);
        if (!group) {
            group = APR_ARRAY_PUSH(groups, void *) = apr_pcalloc(pool, sizeof *group);
            group->name = name;
            group->is_closed = ballast_group_is_closed(&grouping, ballast_group_id(name));
            apr_hash_set(by_name, name, APR_HASH_KEY_STRING, group);
        }
        group->members++;
        group->usable += ballast_glance_is_usable(member);
        group->busy += member->busy;
        group->share += member->share;
    }
    return groups;
}

json_t *ballast_json_groups(apr_pool_t *pool, const ballast_balancer_snapshot_t *balancer)
{
    const apr_array_header_t *groups = ballast_group_figures(pool, balancer);
    json_t *list = json_array();
    for (int i = 0; i < groups->nelts; i++) {
        const ballast_group_figures_t *group = APR_ARRAY_IDX(groups, i, ballast_group_figures_t *);
        json_array_append_new(list, json_pack("{ss si si sI sf sb}", "name", group->name, "members",
                                              group->members, "usable", group->usable, "busy",
                                              (json_int_t)group->busy, "share", group->share,
                                              "closed", group->is_closed));
    }
    return list;
}

static json_t *side_of(const ballast_summary_t *side)
{
    return json_pack("{sI sI sI so so}", "requests", (json_int_t)side->requests, "errors",
                     (json_int_t)side->errors, "4xx", (json_int_t)side->refusals, "p50",
                     side->p50 ? ballast_json_seconds(side->p50) : json_null(), "p95",
                     side->p95 ? ballast_json_seconds(side->p95) : json_null());
}

json_t *ballast_json_rollout(apr_pool_t *pool, const ballast_balancer_snapshot_t *balancer)
{
    ballast_rollout_t rollout =
        ballast_rollout_read(pool, BALLAST_DUP(pool, balancer->live.rollout));
    if (!rollout.state) {
        return NULL;
    }
    apr_uint32_t shares[BALLAST_MOST_STEPS];
    const char *fault;
    json_t *steps = json_array();
    for (int i = 0, count = ballast_steps_read(pool, rollout.steps, shares, &fault); i < count;
         i++) {
        json_array_append_new(steps, ballast_json_fraction(shares[i], 100));
    }
    bool is_running = rollout.state == BALLAST_RUNNING;
    const ballast_standing_t *standing = is_running ? &balancer->standing : &rollout.standing;
    const char *reason = ballast_text_printable(pool, BALLAST_DUP(pool, standing->reason));
    return json_pack("{ss ss so si so so ss ss* so* ss so so}", "group", rollout.group, "state",
                     ballast_rollout_state_names[rollout.state], "steps", steps, "step",
                     (int)rollout.step, "share",
                     ballast_json_fraction(ballast_rollout_share(pool, &rollout), 100), "interval",
                     ballast_json_seconds(rollout.interval), "started", rollout.started, "leader",
                     *rollout.leader ? rollout.leader : NULL, "elapsed",
                     is_running ? ballast_json_fraction(balancer->step_elapsed / 1000, 1000) : NULL,
                     "reason", *reason ? reason : "the step has just begun", "canary",
                     side_of(&standing->canary), "rest", side_of(&standing->rest));
}
