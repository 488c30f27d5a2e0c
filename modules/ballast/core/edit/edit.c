#include "core/edit/edit.h"

#include "core/edit/draft.h"
#include "core/groups.h"
#include "core/state.h"
#include "core/text.h"
#include "core/values.h"

#include <string.h>

typedef struct {
    ballast_drafter_t drafter;
    ballast_board_t *board;
    const ballast_edit_t *edit;
    apr_pool_t *pool;

    bool has_store; /* it is open, as `handle` */
    int handle;
    const char *stored; /* what this edit has written there, or NULL */
} work_t;

static work_t work_on(ballast_board_t *board, const ballast_edit_t *edit)
{
    return (work_t){.drafter = {board, edit->pool, edit->who, edit->why, edit->validate,
                                .context = edit->context,
                                .when = edit->restores ? 0 : board->host.calendar()},
                    .board = board,
                    .edit = edit,
                    .pool = edit->pool};
}

ballast_edit_t *ballast_edit_create(apr_pool_t *pool, const char *who, const char *why)
{
    ballast_edit_t *edit = apr_pcalloc(pool, sizeof *edit);
    edit->pool = pool;
    edit->changes = apr_array_make(pool, 8, sizeof(ballast_change_t));
    edit->who = who;
    edit->why = why;
    edit->source = BALLAST_SOURCE_API;
    return edit;
}

void ballast_edit_push(ballast_edit_t *edit, ballast_change_t change)
{
    APR_ARRAY_PUSH(edit->changes, ballast_change_t) = change;
}

/* Those on their way out do not count, or a large pool could never be replaced. */
static ballast_problem_t *check_room(const work_t *work)
{
    apr_uint32_t added = 0;
    for (apr_uint32_t slot = 0; slot < ballast_member_slots(work->board); slot++) {
        const ballast_member_t *member = &work->board->members[slot];
        added += ballast_draft_presence(member) == BALLAST_PRESENT &&
                 ballast_draft_source(member) != BALLAST_SOURCE_CONFIG && !member->missing;
    }
    return added <= BALLAST_MAX_ADDED
               ? NULL
               : ballast_problem(
                     work->pool, BALLAST_CONFLICT, "url",
                     "At most %d members can be added or discovered at run time, over all "
                     "balancers. Remove some, or move them into the configuration.",
                     BALLAST_MAX_ADDED);
}

typedef struct {
    ballast_grouping_t grouping;
    bool usable, wanted; /* wanted: by the operator, whatever its health */
} outlook_t;

static void look_at(outlook_t *outlook, apr_uint32_t presence,
                    const ballast_member_settings_t *settings, bool healthy)
{
    if (ballast_group_is_closed(&outlook->grouping, ballast_group_id(settings->group))) {
        return;
    }
    bool wanted = presence == BALLAST_PRESENT && !settings->disabled && !settings->stopped &&
                  !settings->draining;
    outlook->wanted |= wanted;
    outlook->usable |= wanted && healthy;
}

static ballast_problem_t *check_one_usable(const work_t *work, ballast_balancer_t *balancer)
{
    ballast_board_t *board = work->board;
    outlook_t before = {.grouping = ballast_grouping_of(&balancer->live, false)};
    outlook_t after = {.grouping = ballast_grouping_of(&balancer->draft.live, false)};
    ballast_balancer_lock(board, balancer);
    for (apr_uint32_t slot = 0; slot < ballast_member_slots(board); slot++) {
        const ballast_member_t *member = &board->members[slot];
        if (member->balancer == ballast_balancer_slot(board, balancer)) {
            bool healthy = ballast_member_state(member, 0) != BALLAST_DOWN &&
                           !member->health.probe_drains && !member->origin.lingering;
            look_at(&before, member->presence, &member->live, healthy);
            look_at(&after, ballast_draft_presence(member),
                    member->draft.open ? &member->draft.live : &member->live,
                    healthy && !ballast_will_be_untested(member));
        }
    }
    ballast_balancer_unlock(board, balancer);

    if ((before.usable && !after.usable) || (before.wanted && !after.wanted)) {
        return ballast_problem(work->pool, BALLAST_CONFLICT, "force",
                               "This would leave balancer://%s with no usable member. Bring "
                               "another in first, or force the change.",
                               BALLAST_DUP(work->pool, balancer->name));
    }
    return NULL;
}

static bool has_group(const work_t *work, const ballast_balancer_t *balancer, const char *group)
{
    const apr_array_header_t *members =
        ballast_members_of(work->drafter.index, ballast_balancer_slot(work->board, balancer));
    bool found = strcmp(group, BALLAST_OTHERS) == 0;
    for (int i = 0; !found && i < members->nelts; i++) {
        const ballast_member_t *member = APR_ARRAY_IDX(members, i, ballast_member_t *);
        const char *own = member->draft.open ? member->draft.live.group : member->live.group;
        found = ballast_draft_presence(member) == BALLAST_PRESENT &&
                strncmp(own, group, BALLAST_GROUP_SIZE) == 0;
    }
    return found;
}

/* A group that has lost its members may keep the share that it had. */
static ballast_problem_t *check_split(const work_t *work, const ballast_balancer_t *balancer)
{
    apr_pool_t *pool = work->pool;
    ballast_split_t old = ballast_split_read(BALLAST_DUP(pool, balancer->live.split));
    ballast_split_t new = ballast_split_read(BALLAST_DUP(pool, balancer->draft.live.split));
    bool is_configured =
        strncmp(balancer->draft.live.split, balancer->configured.split, BALLAST_SPLIT_SIZE) == 0;
    for (int i = 0; !is_configured && i < new.count; i++) {
        const ballast_part_t *part = &new.parts[i];
        int known = ballast_split_find(&old, part->group);
        if ((known < 0 || part->share > old.parts[known].share) &&
            !has_group(work, balancer, part->group)) {
            return ballast_problem(pool, BALLAST_INVALID, "split",
                                   "split names the group \"%s\", which no member of "
                                   "balancer://%s has.",
                                   part->group, BALLAST_DUP(pool, balancer->name));
        }
    }
    return NULL;
}

static ballast_problem_t *draft_all(work_t *work)
{
    ballast_board_t *board = work->board;
    const ballast_edit_t *edit = work->edit;
    if (board->header->superseded ||
        (edit->is_from_configuration && board->header->configuration != board->configuration)) {
        return ballast_problem(work->pool, BALLAST_TRY_AGAIN, NULL,
                               "The server has just been reloaded. Send the edit again.");
    }
    ballast_problem_t *problem = NULL;
    for (int i = 0; !problem && i < edit->changes->nelts; i++) {
        ballast_change_t change = APR_ARRAY_IDX(edit->changes, i, ballast_change_t);
        change.source = edit->source;
        change.is_proven = edit->are_proven;
        problem = ballast_change_draft(&work->drafter, &change);
    }

    /* A scoreboard that is full is a consequence of too many members, which is the better message.
     */
    if (!problem || problem->kind == BALLAST_TRY_AGAIN) {
        ballast_problem_t *too_many = check_room(work);
        problem = too_many ? too_many : problem;
    }
    for (apr_uint32_t slot = 0; !problem && slot < ballast_balancer_slots(board); slot++) {
        ballast_balancer_t *balancer = &board->balancers[slot];
        problem = balancer->draft.open && edit->checks_groups ? check_split(work, balancer) : NULL;
        if (!problem && balancer->draft.open && edit->keep_one_usable) {
            problem = check_one_usable(work, balancer);
        }
    }
    return problem;
}

static bool needs_store(const work_t *work)
{
    bool persistent = false;
    for (apr_uint32_t slot = 0; slot < ballast_balancer_slots(work->board); slot++) {
        const ballast_balancer_t *balancer = &work->board->balancers[slot];
        persistent |= balancer->draft.open && balancer->persistent;
    }
    return persistent && work->edit->store && work->drafter.events->nelts;
}

static bool is_changed(const ballast_balancer_t *balancer)
{
    return balancer->draft.open &&
           (balancer->draft.serial != balancer->fleet.serial || *balancer->draft.secret ||
            balancer->draft.overridden != balancer->overridden ||
            !ballast_values_equal(&ballast_balancer_fields, &balancer->draft.live,
                                  &balancer->live));
}

/* A commit makes every process list the balancer's members again, which a source that repeats
 * itself must not cause. */
static bool only_repeats(const work_t *work)
{
    const apr_array_header_t *changes = work->edit->changes;
    bool repeats = true;
    for (int i = 0; i < changes->nelts; i++) {
        ballast_action_t action = APR_ARRAY_IDX(changes, i, ballast_change_t).action;
        repeats &=
            action == BALLAST_DECLARE || action == BALLAST_EXPECT || action == BALLAST_FOLLOW;
    }
    for (apr_uint32_t slot = 0; repeats && slot < ballast_balancer_slots(work->board); slot++) {
        repeats = !is_changed(&work->board->balancers[slot]);
    }
    for (apr_uint32_t slot = 0; repeats && slot < ballast_member_slots(work->board); slot++) {
        repeats = !work->board->members[slot].draft.open;
    }
    return repeats;
}

static ballast_problem_t *commit(const work_t *work)
{
    ballast_board_t *board = work->board;
    if (!ballast_lock_is_held(&board->header->edit_lock, board->pid)) {
        return ballast_problem(work->pool, BALLAST_TRY_AGAIN, NULL,
                               "This process was held up for so long that the edit was cancelled. "
                               "Send it again.");
    }
    ballast_drafter_commit(&work->drafter);
    return NULL;
}

/* Drafts the edit, and commits or refuses it if the store agrees with that outcome. Otherwise it
 * changes nothing, and sets `*unsaved` to what the store must hold first. */
static ballast_problem_t *try_edit(work_t *work, const char **unsaved)
{
    ballast_board_t *board = work->board;
    ballast_drafter_begin(&work->drafter);

    ballast_problem_t *problem = draft_all(work);
    if (problem) {
        ballast_drafts_discard(board);
    }
    *unsaved = NULL;
    if (work->stored || needs_store(work)) {
        const char *text = work->edit->store->render(work->pool, board);
        if (!text) {
            problem = ballast_problem(work->pool, BALLAST_NOT_STORED, NULL,
                                      "There is not enough memory to save the edit.");
        } else if (!work->stored || strcmp(text, work->stored) != 0) {
            *unsaved = text;
        }
    }
    if (problem || *unsaved || only_repeats(work)) {
        ballast_drafts_discard(board);
    } else {
        problem = commit(work);
    }
    ballast_edit_unlock(board);
    return problem;
}

ballast_problem_t *ballast_edit_rehearse(ballast_board_t *board, const ballast_edit_t *edit,
                                         ballast_snapshot_t *outcome)
{
    work_t work = work_on(board, edit);
    ballast_drafter_begin(&work.drafter);
    ballast_problem_t *problem = draft_all(&work);
    if (!problem) {
        *outcome = ballast_snapshot_edits(edit->pool, board, false);
    }
    ballast_drafts_discard(board);
    ballast_edit_unlock(board);
    return problem;
}

/* Anything may happen while the disk is busy, even a reload. So the edit is drafted anew after each
 * wait, and one that is refused after all is taken out of the store again. */
ballast_problem_t *ballast_edit_submit(ballast_board_t *board, const ballast_edit_t *edit)
{
    work_t work = work_on(board, edit);
    const char *unsaved;
    ballast_problem_t *problem = try_edit(&work, &unsaved);
    while (unsaved) {
        if (work.has_store) {
            problem = edit->store->write(work.pool, work.handle, unsaved);
            work.stored = unsaved;
        } else {
            problem = edit->store->open(work.pool, &work.handle);
            work.has_store = !problem;
        }
        if (problem) {
            break;
        }
        problem = try_edit(&work, &unsaved);
    }
    if (work.has_store) {
        edit->store->close(work.handle);
    }
    return problem;
}
