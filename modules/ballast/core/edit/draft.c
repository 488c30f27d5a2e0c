#include "core/edit/draft.h"

#include "core/closing.h"
#include "core/groups.h"
#include "core/queue.h"
#include "core/state.h"
#include "core/text.h"
#include "core/values.h"

#include <string.h>

/* A large edit or reload may take longer, so the lock is taken only from a stopped process. */
#define LONGEST_STOP apr_time_from_msec(700)

static void settle_drafts(ballast_board_t *board, ballast_balancer_t *unused)
{
    (void)unused;
    if (board->header->committing) {
        ballast_drafts_commit(board, NULL);
    } else {
        ballast_drafts_discard(board);
    }
}

static ballast_guard_t edit_guard(ballast_board_t *board)
{
    return (ballast_guard_t){&board->header->edit_lock,
                             &board->own_edit_lock,
                             {.one_turn = LONGEST_STOP, .only_if_stopped = true},
                             settle_drafts,
                             NULL};
}

void ballast_edit_lock(ballast_board_t *board)
{
    ballast_guard_t guard = edit_guard(board);
    ballast_guard_enter(board, &guard);
}

void ballast_edit_unlock(ballast_board_t *board)
{
    ballast_guard_t guard = edit_guard(board);
    ballast_guard_leave(board, &guard);
}

void ballast_draft_open_balancer(ballast_balancer_t *balancer)
{
    if (!balancer->draft.open) {
        balancer->draft.live = balancer->live;
        balancer->draft.overridden = balancer->overridden;
        balancer->draft.local = balancer->local;
        balancer->draft.notes = balancer->notes;
        balancer->draft.serial = balancer->fleet.serial;
        *balancer->draft.secret = '\0';
        balancer->draft.open = true;
    }
}

void ballast_draft_open_member(ballast_member_t *member)
{
    if (!member->draft.open) {
        member->draft.live = member->live;
        member->draft.presence = member->presence;
        member->draft.configured = member->configured;
        member->draft.source = member->source;
        member->draft.overridden = member->overridden;
        member->draft.origin = member->origin;
        member->draft.local = member->local;
        member->draft.notes = member->notes;
        member->draft.clear_fault = member->draft.is_proven = member->draft.closes = false;
        member->draft.check = BALLAST_CHECK_KEEP;
        member->draft.open = true;
    }
}

ballast_presence_t ballast_draft_presence(const ballast_member_t *member)
{
    return member->draft.open ? member->draft.presence : member->presence;
}

ballast_source_t ballast_draft_source(const ballast_member_t *member)
{
    return member->draft.open ? member->draft.source : member->source;
}

const ballast_origin_t *ballast_draft_origin(const ballast_member_t *member)
{
    return member->draft.open ? &member->draft.origin : &member->origin;
}

bool ballast_will_be_untested(const ballast_member_t *member)
{
    const ballast_member_settings_t *next =
        member->draft.open ? &member->draft.live : &member->live;
    bool is_new = member->presence != BALLAST_PRESENT && !member->draft.is_proven;
    return *next->probe && next->probefirst && (is_new || member->health.untested);
}

static bool takes_new_sessions(const ballast_member_t *member)
{
    return ballast_member_in_service(member) && !ballast_member_drains(member);
}

/* A verdict goes with the check that gave it. */
static void commit_health(ballast_board_t *board, ballast_member_t *member, bool same_check,
                          const char *who)
{
    if (member->draft.check != BALLAST_CHECK_KEEP && (same_check || !member->health.check_failed)) {
        ballast_health_set_check(board, member, member->draft.check == BALLAST_CHECK_FAIL, who,
                                 "set by hand");
    } else if (!same_check) {
        ballast_health_set_check(board, member, false, who, "its health check changed");
    }
    if (member->draft.clear_fault || member->live.ignoreerrors) {
        ballast_health_clear_fault(board, member, who, "enabled");
    }
}

/* A member that joins untested has never been up, so there is no change of state to tell of. */
static void commit_probe(ballast_board_t *board, ballast_member_t *member, const char *who)
{
    ballast_member_settings_t *live = &member->live;
    const ballast_member_settings_t *next = &member->draft.live;
    bool joins = member->presence != BALLAST_PRESENT && member->draft.presence == BALLAST_PRESENT;
    bool untested = ballast_will_be_untested(member);
    if (joins && untested) {
        member->health.untested = true;
        member->health.announced = BALLAST_DOWN;
    }
    bool forgets = joins || strncmp(live->probe, next->probe, sizeof next->probe) != 0 ||
                   (member->health.untested && !untested);
    if (live->probeinterval != next->probeinterval || !ballast_same_probe(live, next)) {
        member->health.next_probe = 0;
    }
    *live = *next;
    if (forgets) {
        ballast_health_forget_probes(board, member, who);
    }
}

/* Returns whether the members' shares have changed. */
static bool commit_member(ballast_board_t *board, ballast_member_t *member, const char *who)
{
    const ballast_member_settings_t *next = &member->draft.live;
    bool reshared = member->presence != member->draft.presence ||
                    member->live.loadfactor != next->loadfactor ||
                    member->group != ballast_group_id(next->group);
    bool took_sessions = takes_new_sessions(member);
    bool same_check = ballast_same_check(&member->live, next);
    if (reshared || member->overridden != member->draft.overridden ||
        !ballast_values_equal(&ballast_member_fields, &member->live, next)) {
        member->revision = board->header->revision;
    }
    commit_probe(board, member, who);
    ballast_count_stream(member, BALLAST_NO_STREAM, 0);
    member->group = ballast_group_id(next->group);
    member->overridden = member->draft.overridden;
    member->presence = member->draft.presence;
    member->source = member->draft.source;
    member->origin = member->draft.origin;
    member->local = member->draft.local;
    member->notes = member->draft.notes;
    member->local.fields &= member->overridden;
    member->configured = member->draft.configured;
    commit_health(board, member, same_check, who);
    if (!took_sessions && takes_new_sessions(member)) {
        member->health.joined = board->host.now();
    }
    if (member->draft.closes) {
        ballast_plan_closings(board, member, member->draft.close_over);
    }
    return reshared;
}

/* Returns whether the groups' shares have changed. */
static bool commit_groups(const ballast_board_t *board, ballast_balancer_t *balancer)
{
    const ballast_balancer_settings_t *live = &balancer->live;
    const ballast_balancer_settings_t *next = &balancer->draft.live;
    char record[sizeof next->rollout];
    BALLAST_COPY(record, next->rollout);
    ballast_canary_follow(&balancer->canary, record, board->host.now());
    bool reshared = strncmp(live->split, next->split, sizeof next->split) != 0 ||
                    strncmp(live->closedgroups, next->closedgroups, sizeof next->closedgroups) != 0;
    if (reshared) {
        memset(balancer->tickets, 0, sizeof balancer->tickets);
    }
    return reshared;
}

static void commit_balancer(ballast_board_t *board, apr_uint32_t own, const char *who)
{
    ballast_balancer_t *balancer = &board->balancers[own];
    bool edited =
        balancer->overridden != balancer->draft.overridden ||
        !ballast_values_equal(&ballast_balancer_fields, &balancer->live, &balancer->draft.live);
    ballast_balancer_lock(board, balancer);
    bool reshared = commit_groups(board, balancer);
    if (balancer->live.keeprequests && !balancer->draft.live.keeprequests) {
        memset(&balancer->journal, 0, sizeof balancer->journal);
    }
    balancer->live = balancer->draft.live;
    balancer->notes = balancer->draft.notes;
    balancer->overridden = balancer->draft.overridden;
    balancer->local.fields = balancer->draft.local.fields & balancer->draft.overridden;
    balancer->fleet.serial = balancer->draft.serial;
    if (*balancer->draft.secret) {
        memcpy(balancer->secret, balancer->draft.secret, sizeof balancer->secret);
    }
    for (apr_uint32_t slot = 0; slot < ballast_member_slots(board); slot++) {
        ballast_member_t *member = &board->members[slot];
        if (member->draft.open && member->balancer == own) {
            reshared |= commit_member(board, member, who);
            edited |= member->revision == board->header->revision;
        }
    }

    /* Credit earned under the old shares could buy a long run of requests under the new. */
    for (apr_uint32_t slot = 0; reshared && slot < ballast_member_slots(board); slot++) {
        if (board->members[slot].balancer == own) {
            board->members[slot].candidate.credit = 0;
        }
    }
    if (edited) {
        balancer->revision = board->header->revision;
        balancer->method_reset = true;
    }
    balancer->members_epoch++;
    if (!board->is_parent) {
        ballast_queue_serve(&board->rosters[own], board->host.now());
    }
    ballast_balancer_unlock(board, balancer);
}

void ballast_drafts_commit(ballast_board_t *board, const char *who)
{
    board->header->committing = true;
    board->header->revision++;
    for (apr_uint32_t slot = 0; slot < ballast_balancer_slots(board); slot++) {
        if (board->balancers[slot].draft.open) {
            commit_balancer(board, slot, who);
        }
    }
    ballast_drafts_discard(board);
    board->header->committing = false;
}

void ballast_drafts_discard(ballast_board_t *board)
{
    for (apr_uint32_t slot = 0; slot < ballast_balancer_slots(board); slot++) {
        board->balancers[slot].draft.open = false;
    }
    for (apr_uint32_t slot = 0; slot < ballast_member_slots(board); slot++) {
        if (board->members[slot].draft.open) {
            board->members[slot].draft.open = false;
        }
    }
}
