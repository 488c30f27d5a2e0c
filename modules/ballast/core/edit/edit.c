#include "core/edit/edit.h"

#include "core/edit/draft.h"
#include "core/state.h"
#include "core/text.h"
#include "core/values.h"

#include <stddef.h>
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

/* The part of a draft that members and balancers have in common. */
typedef struct {
    const ballast_balancer_t *balancer;
    const ballast_fields_t *table;
    void *live;
    const void *configured;
    ballast_field_set_t *overridden;
    bool has_variants;  /* so even the configured value overrides something */
    bool is_discovered; /* so a flag that is set must outlast what its source says */
} target_t;

static ballast_problem_t *set(work_t *work, const ballast_change_t *change, target_t target)
{
    const ballast_field_t *field = change->field;
    const char *old = ballast_value_text(work->pool, field, target.live);
    const char *value = change->value;
    if (change->verbatim &&
        (strcmp(change->verbatim, old) == 0 ||
         strcmp(change->verbatim, ballast_value_text(work->pool, field, target.configured)) == 0)) {
        value = change->verbatim;
    }
    ballast_problem_t *problem = NULL;
    if (!value) {
        ballast_value_copy(field, target.live, target.configured);
    } else if ((problem = ballast_value_parse(work->pool, field, value, target.live))) {
        return problem;
    }
    const char *new = ballast_value_text(work->pool, field, target.live);
    if (field->fixed) {
        return strcmp(old, new) == 0
                   ? NULL
                   : ballast_problem(work->pool, BALLAST_INVALID, field->name,
                                     "%s can be set only in the configuration.", field->name);
    }

    ballast_field_set_t bit = ballast_field_bit(target.table, field);
    ballast_field_set_t before = *target.overridden;
    bool differs = !ballast_value_equal(field, target.live, target.configured);
    bool sticks = target.has_variants || (target.is_discovered && field->type == BALLAST_FLAG &&
                                          field->personal && strcmp(new, field->initial) != 0);
    *target.overridden = differs || (change->value && sticks) ? before | bit : before & ~bit;
    if (strcmp(old, new) == 0 && before == *target.overridden) {
        return NULL;
    }
    ballast_drafter_tell(&work->drafter,
                         (ballast_event_text_t){ballast_balancer_slot(work->board, target.balancer),
                                                change->member, NULL, field->name, old, new, NULL});
    return differs ? ballast_drafter_validate(&work->drafter, target.balancer, field, new) : NULL;
}

static ballast_problem_t *set_on_balancer(work_t *work, const ballast_change_t *change,
                                          ballast_balancer_t *balancer)
{
    const ballast_fields_t *table = &ballast_balancer_fields;
    bool has_variants = balancer->variants[change->field - table->fields] != 0;
    return set(work, change,
               (target_t){balancer, table, &balancer->draft.live, &balancer->configured,
                          &balancer->draft.overridden, has_variants, false});
}

static ballast_problem_t *set_on_member(work_t *work, const ballast_change_t *change,
                                        const ballast_balancer_t *balancer,
                                        ballast_member_t *member)
{
    ballast_problem_t *problem = set(
        work, change,
        (target_t){balancer, &ballast_member_fields, &member->draft.live, &member->draft.configured,
                   &member->draft.overridden, false, ballast_is_discovered(member->draft.source)});
    if (change->field->offset == offsetof(ballast_member_settings_t, disabled)) {
        member->draft.clear_fault = !member->draft.live.disabled;
    }
    return problem;
}

static ballast_problem_t *set_check(work_t *work, const ballast_change_t *change,
                                    ballast_member_t *member)
{
    static const ballast_field_t verdict = {.name = "HC Fail", .type = BALLAST_FLAG};
    apr_int64_t failed = 0;
    ballast_problem_t *problem = ballast_value_parse(work->pool, &verdict, change->value, &failed);
    member->draft.check = failed ? BALLAST_CHECK_FAIL : BALLAST_CHECK_PASS;
    return problem;
}

static ballast_problem_t *change_membership(work_t *work, const ballast_change_t *change,
                                            ballast_balancer_t *balancer)
{
    ballast_member_plan_t plan = {.url = change->member, .settings = balancer->member_defaults};
    plan = change->plan ? *change->plan : plan;
    ballast_membership_t membership = {
        .source = work->edit->source,
        .want = change->action == BALLAST_ADD ? BALLAST_WANT_ALSO : BALLAST_WANT_GONE,
        .members = &plan,
        .count = 1,
        .most = change->most,
        .are_proven = work->edit->are_proven,
    };
    return ballast_reconcile(&work->drafter, balancer, &membership);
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

static ballast_problem_t *expect(const work_t *work, const ballast_change_t *change,
                                 apr_uint64_t revision)
{
    return revision == change->revision
               ? NULL
               : ballast_problem(work->pool, BALLAST_STALE, "If-Match",
                                 "Someone else has edited it since. Read it again, then retry.");
}

static ballast_problem_t *change_member(work_t *work, const ballast_change_t *change,
                                        ballast_balancer_t *balancer)
{
    if (change->action == BALLAST_ADD || change->action == BALLAST_REMOVE) {
        return change_membership(work, change, balancer);
    }
    ballast_problem_t *problem = NULL;
    ballast_member_t *member =
        ballast_present_member(&work->drafter, balancer, change->member, &problem);
    if (!member) {
        return problem;
    }
    ballast_draft_open_member(member);
    switch (change->action) {
    case BALLAST_SET:
        return set_on_member(work, change, balancer, member);
    case BALLAST_SET_CHECK:
        return set_check(work, change, member);
    default:
        return expect(work, change, member->revision);
    }
}

static ballast_problem_t *draft_change(work_t *work, const ballast_change_t *change)
{
    ballast_balancer_t *balancer = ballast_balancer_find(work->drafter.index, change->balancer);
    if (!balancer || balancer->presence != BALLAST_PRESENT) {
        return ballast_problem(work->pool, BALLAST_NOT_FOUND, "balancer",
                               "The balancer is no longer in the configuration.");
    }
    ballast_draft_open_balancer(balancer);
    if (change->action == BALLAST_DECLARE) {
        return ballast_reconcile(&work->drafter, balancer, change->membership);
    }
    if (change->member) {
        return change_member(work, change, balancer);
    }
    return change->action == BALLAST_EXPECT ? expect(work, change, balancer->revision)
                                            : set_on_balancer(work, change, balancer);
}

typedef struct {
    bool usable, wanted; /* wanted: by the operator, whatever its health */
} outlook_t;

static void look_at(outlook_t *outlook, apr_uint32_t presence,
                    const ballast_member_settings_t *settings, bool healthy)
{
    bool wanted = presence == BALLAST_PRESENT && !settings->disabled && !settings->stopped &&
                  !settings->draining;
    outlook->wanted |= wanted;
    outlook->usable |= wanted && healthy;
}

static ballast_problem_t *check_one_usable(const work_t *work, ballast_balancer_t *balancer)
{
    ballast_board_t *board = work->board;
    outlook_t before = {0};
    outlook_t after = {0};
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
        problem = draft_change(work, &APR_ARRAY_IDX(edit->changes, i, ballast_change_t));
    }

    /* A scoreboard that is full is a consequence of too many members, which is the better message.
     */
    if (!problem || problem->kind == BALLAST_TRY_AGAIN) {
        ballast_problem_t *too_many = check_room(work);
        problem = too_many ? too_many : problem;
    }
    for (apr_uint32_t slot = 0; !problem && slot < ballast_balancer_slots(board); slot++) {
        ballast_balancer_t *balancer = &board->balancers[slot];
        if (balancer->draft.open && edit->keep_one_usable) {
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

/* A commit makes every process list the balancer's members again, which a source that repeats
 * itself must not cause. */
static bool only_repeats(const work_t *work)
{
    const apr_array_header_t *changes = work->edit->changes;
    bool repeats = true;
    for (int i = 0; i < changes->nelts; i++) {
        ballast_action_t action = APR_ARRAY_IDX(changes, i, ballast_change_t).action;
        repeats &= action == BALLAST_DECLARE || action == BALLAST_EXPECT;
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

/* Anything may happen while the disk is busy, even a reload. So the edit is drafted anew after each
 * wait, and one that is refused after all is taken out of the store again. */
ballast_problem_t *ballast_edit_submit(ballast_board_t *board, const ballast_edit_t *edit)
{
    work_t work = {.drafter = {board, edit->pool, edit->who, edit->why, edit->validate,
                               .context = edit->context},
                   .board = board,
                   .edit = edit,
                   .pool = edit->pool};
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
