#include "core/edit/steering.h"

#include "core/lease_table.h"
#include "core/text.h"
#include "core/values.h"

#include <string.h>

#define LASTING apr_time_from_sec(10)
#define TIME_TO_START apr_time_from_sec(300) /* for a member that has never passed its probe */

static bool is_held(const ballast_member_settings_t *settings)
{
    return settings->disabled || settings->stopped || settings->draining;
}

/* The rest must have been well all that time, or the end of an outage would look the same. */
static bool fails_its_checks(const ballast_roster_t *roster)
{
    apr_time_t now = roster->board->host.calendar();
    apr_time_t before = now - LASTING;
    int own = 0;
    int failing = 0;
    bool rest_is_well = false;
    for (int i = 0; i < roster->count; i++) {
        const ballast_member_t *member = roster->members[i];
        const ballast_health_t *health = &member->health;
        if (member->group != roster->balancer->canary.group) {
            rest_is_well |= member->in_rotation && !health->fault && health->since < before;
        } else if (member->presence == BALLAST_PRESENT && !is_held(&member->live)) {
            own++;
            failing += (health->probe_failed || health->check_failed) &&
                       health->since < (health->untested ? now - TIME_TO_START : before);
        }
    }
    return own && failing == own && rest_is_well;
}

static void count_overdue(const ballast_roster_t *roster, ballast_canary_t *canary, apr_time_t now)
{
    ballast_comparison_t *figures = &canary->figures;
    apr_time_t until = now - ballast_very_slow(figures);
    figures->canary.overdue =
        ballast_leases_on_side(roster, BALLAST_CANARY_SIDE, canary->began, until);
    figures->rest.overdue = ballast_leases_on_side(roster, BALLAST_REST_SIDE, canary->began, until);
}

ballast_situation_t *ballast_situation(apr_pool_t *pool, ballast_roster_t *roster)
{
    const ballast_balancer_t *balancer = roster->balancer;
    ballast_situation_t *situation = apr_palloc(pool, sizeof *situation);
    apr_time_t now = roster->board->host.now();
    ballast_roster_lock(roster, now);
    *situation = (ballast_situation_t){
        .name = {BALLAST_DUP(pool, balancer->vhost), BALLAST_DUP(pool, balancer->name)},
        .revision = balancer->revision,
        .settings = balancer->live,
        .configured = balancer->configured,
        .local = balancer->local.fields,
        .canary = balancer->canary,
        .elapsed = now - balancer->canary.began,
        .is_comparable = roster->on_trial && roster->on_trial != roster->serving,
        .fails_its_checks = balancer->canary.state == BALLAST_RUNNING && !roster->on_trial &&
                            fails_its_checks(roster),
    };
    if (balancer->canary.state == BALLAST_RUNNING) {
        count_overdue(roster, &situation->canary, now);
    }
    ballast_roster_unlock(roster);
    situation->rollout = ballast_rollout_read(pool, BALLAST_DUP(pool, situation->settings.rollout));
    return situation;
}

static const ballast_field_t *field_of(const char *setting)
{
    return ballast_field_named(&ballast_balancer_fields, setting);
}

static void push(ballast_edit_t *edit, ballast_balancer_name_t name, const char *setting,
                 const char *value)
{
    ballast_edit_push(edit, (ballast_change_t){BALLAST_SET, name, .field = field_of(setting),
                                               .value = value, .binds_fleet = true});
}

/* Returns whether the list has changed. */
static bool add_group(ballast_split_t *list, const char *group)
{
    if (list->count == BALLAST_MOST_PARTS || ballast_split_find(list, group) >= 0) {
        return false;
    }
    BALLAST_COPY(list->parts[list->count].group, group);
    list->count++;
    return true;
}

static void push_record(ballast_edit_t *edit, ballast_balancer_name_t name,
                        const ballast_rollout_t *rollout)
{
    push(edit, name, "rollout", ballast_rollout_text(edit->pool, rollout));
}

static void push_with_share(ballast_edit_t *edit, ballast_balancer_name_t name,
                            const ballast_rollout_t *rollout, apr_uint32_t share)
{
    push(edit, name, "split", ballast_rollout_split(edit->pool, rollout, share));
    push_record(edit, name, rollout);
}

static void expect(ballast_edit_t *edit, ballast_balancer_name_t name, apr_uint64_t revision)
{
    ballast_edit_push(edit, (ballast_change_t){BALLAST_EXPECT, name, .revision = revision});
}

typedef struct {
    int own, others;    /* members of the group, and of other open groups or none */
    const char *common; /* the group that all those others have, or else BALLAST_OTHERS */
    bool rest_is_usable;
} census_t;

static census_t take_census(const ballast_balancer_snapshot_t *balancer, const char *group)
{
    ballast_grouping_t grouping = ballast_grouping_of(&balancer->live, false);
    census_t census = {.common = BALLAST_OTHERS};
    for (int i = 0; i < balancer->count; i++) {
        const ballast_member_snapshot_t *member = &balancer->members[i];
        const char *its = member->live.group;
        if (strcmp(its, group) == 0) {
            census.own++;
            continue;
        }
        if (ballast_group_is_closed(&grouping, ballast_group_id(its))) {
            continue;
        }
        census.rest_is_usable |= !is_held(&member->live) && member->state != BALLAST_DOWN;
        census.common =
            *its && (!census.others || strcmp(its, census.common) == 0) ? its : BALLAST_OTHERS;
        census.others++;
    }
    return census;
}

/* Each promotion leaves the last version in the split, at 0. */
static void drop_spent_groups(const ballast_balancer_snapshot_t *balancer, ballast_split_t *split)
{
    for (int i = split->count - 1; i >= 0; i--) {
        ballast_part_t part = split->parts[i];
        if (!part.share && strcmp(part.group, BALLAST_OTHERS) != 0 &&
            !take_census(balancer, part.group).own) {
            ballast_split_remove(split, part.group);
        }
    }
}

/* The split without the group. If that leaves no share, the rest are all other open members. */
static ballast_split_t split_of_rest(const ballast_balancer_snapshot_t *balancer, const char *group)
{
    ballast_split_t split = ballast_split_read(balancer->live.split);
    int own = ballast_split_find(&split, group);
    if (!split.count || (own >= 0 && split.parts[own].share == BALLAST_WHOLE)) {
        split = (ballast_split_t){1, {{.share = BALLAST_WHOLE}}};
        BALLAST_COPY(split.parts->group, take_census(balancer, group).common);
    }
    ballast_split_remove(&split, group);
    if (split.count == BALLAST_MOST_PARTS) {
        drop_spent_groups(balancer, &split);
    }
    ballast_split_scale(&split, BALLAST_WHOLE);
    return split;
}

static ballast_problem_t *check_start(apr_pool_t *pool, const ballast_balancer_snapshot_t *balancer,
                                      const char *group, const ballast_split_t *rest)
{
    char running[BALLAST_GROUP_SIZE];
    if (ballast_rollout_head(balancer->live.rollout, running) == BALLAST_RUNNING) {
        return ballast_problem(pool, BALLAST_CONFLICT, "group",
                               "A rollout of %s is running. Let it end, or abort it.", running);
    }
    census_t census = take_census(balancer, group);
    if (!census.own) {
        return ballast_problem(pool, BALLAST_INVALID, "group",
                               "No member of balancer://%s has the group \"%s\".", balancer->name,
                               group);
    }
    if (!census.rest_is_usable || rest->count == BALLAST_MOST_PARTS) {
        return ballast_problem(
            pool, BALLAST_CONFLICT, "group", "%s cannot be rolled out: %s.", group,
            census.rest_is_usable ? "the split has no room for another group"
                                  : "there is no other usable member to compare it with");
    }
    return NULL;
}

ballast_problem_t *ballast_rollout_begin(ballast_edit_t *edit,
                                         const ballast_balancer_snapshot_t *balancer,
                                         ballast_rollout_t rollout)
{
    apr_pool_t *pool = edit->pool;
    ballast_balancer_name_t name = BALLAST_NAME_OF(balancer);
    ballast_split_t rest = split_of_rest(balancer, rollout.group);
    ballast_problem_t *problem = check_start(pool, balancer, rollout.group, &rest);
    if (problem) {
        return problem;
    }
    ballast_split_t closed = ballast_group_list_read(balancer->live.closedgroups);
    rollout.state = BALLAST_RUNNING;
    rollout.step = 1;
    rollout.was_closed = ballast_split_remove(&closed, rollout.group);
    BALLAST_COPY(rollout.others, ballast_split_text(pool, &rest));
    expect(edit, name, balancer->revision);

    /* The record that keeps the last rollout's group closed is about to be replaced. */
    ballast_rollout_t last = ballast_rollout_read(pool, balancer->live.rollout);
    ballast_grouping_t grouping = ballast_grouping_of(&balancer->live, false);
    bool closes_last = last.is_shut &&
                       ballast_group_is_closed(&grouping, ballast_group_id(last.group)) &&
                       strcmp(last.group, rollout.group) != 0 && add_group(&closed, last.group);
    if (rollout.was_closed || closes_last) {
        push(edit, name, "closedgroups", ballast_group_list_text(pool, &closed));
    }
    push_with_share(edit, name, &rollout, ballast_rollout_share(pool, &rollout));
    return NULL;
}

/* A group that only its rollout has opened is closed again, unless `split` gives it a share. */
static void close_again(ballast_edit_t *edit, const ballast_situation_t *situation,
                        const char *closedgroups, const char *split)
{
    const ballast_rollout_t *rollout = &situation->rollout;
    ballast_split_t closed = ballast_group_list_read(closedgroups);
    ballast_split_t shares = ballast_split_read(split);
    int part = ballast_split_find(&shares, rollout->group);
    if (rollout->was_closed && (part < 0 || !shares.parts[part].share) &&
        add_group(&closed, rollout->group)) {
        push(edit, situation->name, "closedgroups", ballast_group_list_text(edit->pool, &closed));
    }
}

void ballast_rollout_take_back(ballast_edit_t *edit, const ballast_situation_t *situation,
                               ballast_rollout_state_t state, ballast_standing_t standing)
{
    ballast_rollout_t rollout = situation->rollout;
    rollout.state = state;
    rollout.standing = standing;
    rollout.is_shut = true;
    close_again(edit, situation, situation->settings.closedgroups, "");
    push_with_share(edit, situation->name, &rollout, 0);
}

/* What an operator's edit would make of the settings. NULL for one that steers the rollout. */
static const ballast_balancer_settings_t *settings_after(const ballast_edit_t *edit,
                                                         const ballast_situation_t *situation)
{
    ballast_balancer_settings_t *next =
        apr_pmemdup(edit->pool, &situation->settings, sizeof situation->settings);
    for (int i = 0; i < edit->changes->nelts; i++) {
        const ballast_change_t *change = &APR_ARRAY_IDX(edit->changes, i, ballast_change_t);
        if (change->action != BALLAST_SET || change->member ||
            strcmp(change->balancer.name, situation->name.name) != 0 ||
            strcmp(change->balancer.vhost, situation->name.vhost) != 0) {
            continue;
        }
        if (change->field->internal) {
            return NULL;
        }
        if (change->value) {
            ballast_value_parse(edit->pool, change->field, change->value, next);
        } else {
            ballast_value_copy(change->field, next, &situation->configured);
        }
    }
    return next;
}

void ballast_rollout_yield(ballast_edit_t *edit, const ballast_situation_t *situation)
{
    ballast_rollout_t rollout = situation->rollout;
    const ballast_balancer_settings_t *next = rollout.state == BALLAST_RUNNING || rollout.is_shut
                                                  ? settings_after(edit, situation)
                                                  : NULL;
    if (!next || strcmp(next->split, situation->settings.split) == 0) {
        return;
    }
    if (rollout.state == BALLAST_RUNNING) {
        close_again(edit, situation, next->closedgroups, next->split);
        rollout.state = BALLAST_ABORTED;
        rollout.standing = situation->canary.standing;
        BALLAST_COPY(rollout.standing.reason, "split was set by hand");
    }
    rollout.is_shut = false;
    push_record(edit, situation->name, &rollout);
}

static void conclude(ballast_edit_t *edit, const ballast_situation_t *situation,
                     const ballast_standing_t *standing)
{
    edit->why = apr_pstrdup(edit->pool, standing->reason);
    expect(edit, situation->name, situation->revision);
}

static ballast_standing_t roll_back(ballast_edit_t *edit, const ballast_situation_t *situation,
                                    const ballast_comparison_t *figures, const char *reason)
{
    ballast_standing_t standing = ballast_standing_of(figures, reason);
    conclude(edit, situation, &standing);
    ballast_rollout_take_back(edit, situation, BALLAST_ROLLED_BACK, standing);
    return standing;
}

bool ballast_rollout_heed_brake(ballast_edit_t *edit, const ballast_situation_t *situation)
{
    const ballast_canary_t *canary = &situation->canary;
    if (canary->is_halted) {
        roll_back(edit, situation, &canary->figures,
                  ballast_errors_are_glaring(canary->run, canary->beside_run)
                      ? apr_psprintf(edit->pool, "it had %d errors in a row, unlike the rest",
                                     (int)canary->run.hits)
                      : "it has far more errors than the rest");
    }
    return canary->is_halted;
}

/* A last step of 100 has nothing to compare with, so reaching it is the promotion. */
static ballast_standing_t pass(ballast_edit_t *edit, const ballast_situation_t *situation,
                               const ballast_comparison_t *figures)
{
    apr_pool_t *pool = edit->pool;
    ballast_rollout_t rollout = situation->rollout;
    apr_uint32_t shares[BALLAST_MOST_STEPS];
    const char *fault;
    int count = ballast_steps_read(pool, rollout.steps, shares, &fault);
    rollout.standing = ballast_standing_of(
        figures, apr_psprintf(pool, "at %s%% it was as good as the rest",
                              ballast_share_text(pool, shares[rollout.step - 1])));
    if (rollout.step == count || shares[rollout.step++] == BALLAST_WHOLE) {
        rollout.state = BALLAST_PROMOTED;
    }
    conclude(edit, situation, &rollout.standing);
    push_with_share(edit, situation->name, &rollout, shares[rollout.step - 1]);
    return rollout.standing;
}

static bool is_local(const ballast_situation_t *situation, const char *setting)
{
    return situation->local & ballast_field_bit(&ballast_balancer_fields, field_of(setting));
}

/* As by a reload with another `split`, or an edit of `closedgroups`. An edit for this server alone
 * leaves the others to go on, and they still need a judge. */
static const char *overruling_of(apr_pool_t *pool, const ballast_situation_t *situation)
{
    const ballast_rollout_t *rollout = &situation->rollout;
    ballast_split_t closed = ballast_group_list_read(situation->settings.closedgroups);
    if (ballast_split_find(&closed, rollout->group) >= 0 && !is_local(situation, "closedgroups")) {
        return "its group was closed";
    }
    const char *split = ballast_rollout_split(pool, rollout, ballast_rollout_share(pool, rollout));
    return strcmp(split, situation->settings.split) == 0 || is_local(situation, "split")
               ? NULL
               : "split was changed";
}

ballast_standing_t ballast_rollout_judge(ballast_edit_t *edit, const ballast_situation_t *situation,
                                         const ballast_comparison_t *figures)
{
    static const char *const reasons[] = {
        [BALLAST_TOO_FEW] = "waiting for more requests",
        [BALLAST_UNCLEAR] = "waiting, as the figures are not yet clear",
        [BALLAST_AS_GOOD] = "as good as the rest so far",
        [BALLAST_MORE_ERRORS] = "it has more errors than the rest",
        [BALLAST_MORE_REFUSALS] = "it answers with a 4xx far more often than the rest",
        [BALLAST_SLOWER] = "it is slower than the rest",
        [BALLAST_SLOWER_TAIL] = "it has more very slow answers than the rest",
    };
    const char *overruling = overruling_of(edit->pool, situation);
    if (overruling) {
        ballast_rollout_t rollout = situation->rollout;
        rollout.state = BALLAST_ABORTED;
        rollout.standing = ballast_standing_of(figures, overruling);
        conclude(edit, situation, &rollout.standing);
        close_again(edit, situation, situation->settings.closedgroups, situation->settings.split);
        push_record(edit, situation->name, &rollout);
        return rollout.standing;
    }
    ballast_judgement_t judgement = ballast_compare(figures);
    if (judgement > BALLAST_AS_GOOD) {
        return roll_back(edit, situation, figures, reasons[judgement]);
    }
    if (situation->fails_its_checks) {
        return roll_back(edit, situation, figures, "all its members fail their health checks");
    }
    if (!situation->is_comparable && !is_local(situation, "split") &&
        !is_local(situation, "closedgroups")) {
        return ballast_standing_of(figures, "waiting, as one side has no usable member");
    }

    /* Errors in a row may be the beginning of a fault that the totals do not show yet. */
    if (judgement == BALLAST_AS_GOOD && situation->elapsed >= situation->rollout.interval &&
        !situation->canary.run.hits) {
        return pass(edit, situation, figures);
    }
    return ballast_standing_of(figures, reasons[judgement]);
}

void ballast_rollout_take_over(ballast_edit_t *edit, const ballast_situation_t *situation,
                               const char *leader)
{
    ballast_rollout_t rollout = situation->rollout;
    BALLAST_COPY(rollout.leader, leader);
    rollout.standing = ballast_standing_of(&(ballast_comparison_t){0},
                                           apr_pstrcat(edit->pool, leader, " leads it now", NULL));
    conclude(edit, situation, &rollout.standing);
    push_record(edit, situation->name, &rollout);
}
