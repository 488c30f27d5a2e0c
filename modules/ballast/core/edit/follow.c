#include "core/edit/follow.h"

#include "core/edit/draft.h"
#include "core/text.h"
#include "core/values.h"

#include <apr_hash.h>
#include <string.h>

typedef struct {
    ballast_drafter_t *drafter;
    ballast_balancer_t *balancer;
    apr_uint32_t slot;
    ballast_wishes_t *wishes;
    apr_hash_t *by_url; /* of ballast_wish_t */
    bool joins;
} work_t;

/* A copy of what members and balancers have in common. Every open draft lengthens the commit, for
 * which requests wait, so one is opened only if the copy has changed. */
typedef struct {
    const char *url; /* NULL for the balancer */
    const ballast_fields_t *table;
    const void *configured;
    ballast_field_set_t overridden, local;
    ballast_notes_t notes;
    union {
        ballast_member_settings_t member;
        ballast_balancer_settings_t balancer;
    } live;
} subject_t;

static const apr_array_header_t no_values;

static const ballast_wished_value_t *wished_for(const apr_array_header_t *values,
                                                const ballast_field_t *field)
{
    for (int i = 0; i < values->nelts; i++) {
        if (APR_ARRAY_IDX(values, i, ballast_wished_value_t).field == field) {
            return &APR_ARRAY_IDX(values, i, ballast_wished_value_t);
        }
    }
    return NULL;
}

static bool take_value(const work_t *work, subject_t *subject, const ballast_wished_value_t *wished)
{
    apr_pool_t *pool = work->drafter->pool;
    const ballast_problem_t *problem =
        ballast_drafter_validate(work->drafter, work->balancer, wished->field, wished->value);
    problem =
        problem ? problem : ballast_value_parse(pool, wished->field, wished->value, &subject->live);
    if (problem) {
        APR_ARRAY_PUSH(work->wishes->problems, const char *) =
            apr_pstrcat(pool, subject->url ? subject->url : "", subject->url ? ": " : "",
                        problem->detail, NULL);
    }
    return !problem;
}

/* Returns whether anything has changed. `wished` is NULL if there is to be no override. */
static bool follow_field(const work_t *work, subject_t *subject, const ballast_field_t *field,
                         const ballast_wished_value_t *wished)
{
    apr_pool_t *pool = work->drafter->pool;
    ballast_field_set_t bit = ballast_field_bit(subject->table, field);
    bool is_overridden = subject->overridden & bit;
    if ((is_overridden && subject->local & bit) || (wished ? !wished->value : !is_overridden)) {
        return false;
    }
    const char *old = ballast_value_text(pool, field, &subject->live);
    if (is_overridden && wished && strcmp(old, wished->value) == 0) {
        return false;
    }
    if (is_overridden && work->joins) {
        subject->local |= bit;
        return true;
    }
    if (!wished) {
        ballast_value_copy(field, &subject->live, subject->configured);
    } else if (!take_value(work, subject, wished)) {
        return false;
    }
    const char *new = ballast_value_text(pool, field, &subject->live);
    if (is_overridden && wished && strcmp(old, new) == 0) {
        return false;
    }
    subject->overridden = wished ? subject->overridden | bit : subject->overridden & ~bit;
    subject->local &= ~bit;
    subject->notes.of[field - subject->table->fields] =
        wished ? ballast_drafter_note(work->drafter) : 0;
    ballast_drafter_tell(work->drafter, (ballast_event_text_t){work->slot, subject->url, NULL,
                                                               field->name, old, new, NULL});
    return true;
}

static bool follow_fields(const work_t *work, subject_t *subject, const apr_array_header_t *values)
{
    bool changed = false;
    for (int i = 0; i < subject->table->count; i++) {
        const ballast_field_t *field = &subject->table->fields[i];
        changed |= follow_field(work, subject, field, wished_for(values, field));
    }
    return changed;
}

static void follow_balancer(const work_t *work)
{
    ballast_balancer_t *balancer = work->balancer;
    subject_t subject = {NULL,
                         &ballast_balancer_fields,
                         &balancer->configured,
                         balancer->draft.overridden,
                         balancer->draft.local.fields,
                         balancer->draft.notes,
                         .live.balancer = balancer->draft.live};
    follow_fields(work, &subject, work->wishes->overrides);
    balancer->draft.live = subject.live.balancer;
    balancer->draft.overridden = subject.overridden;
    balancer->draft.local.fields = subject.local;
    balancer->draft.notes = subject.notes;
}

static const ballast_local_edits_t *local_edits_of(const ballast_member_t *member)
{
    return member->draft.open ? &member->draft.local : &member->local;
}

static void follow_member(const work_t *work, ballast_member_t *member,
                          const apr_array_header_t *values)
{
    bool drafted = member->draft.open;
    ballast_field_set_t overridden = drafted ? member->draft.overridden : member->overridden;
    if (!overridden && !values->nelts) {
        return;
    }
    subject_t subject = {BALLAST_DUP(work->drafter->pool, member->url),
                         &ballast_member_fields,
                         drafted ? &member->draft.configured : &member->configured,
                         overridden,
                         local_edits_of(member)->fields,
                         drafted ? member->draft.notes : member->notes,
                         .live.member = drafted ? member->draft.live : member->live};
    if (follow_fields(work, &subject, values)) {
        ballast_draft_open_member(member);
        member->draft.clear_fault |= member->draft.live.disabled && !subject.live.member.disabled;
        member->draft.live = subject.live.member;
        member->draft.overridden = subject.overridden;
        member->draft.local.fields = subject.local;
        member->draft.notes = subject.notes;
    }
}

static bool is_present(const ballast_member_t *member)
{
    return ballast_draft_presence(member) == BALLAST_PRESENT;
}

static bool is_added(const ballast_member_t *member)
{
    return is_present(member) && ballast_draft_source(member) == BALLAST_SOURCE_API;
}

/* A discovered member that has left keeps its edits, in case it comes back. */
static bool is_known(const ballast_member_t *member)
{
    return member && ballast_draft_source(member) != BALLAST_SOURCE_SPAWN &&
           (ballast_is_wanted(member) || ballast_draft_origin(member)->departed);
}

static const ballast_wish_t *wish_for(const work_t *work, const ballast_member_t *member)
{
    static const ballast_wish_t none = {.overrides = (apr_array_header_t *)&no_values};
    const ballast_wish_t *wish = apr_hash_get(
        work->by_url, member->url, (apr_ssize_t)strnlen(member->url, sizeof member->url));
    return wish ? wish : &none;
}

static ballast_problem_t *reconcile_one(const work_t *work, const ballast_member_t *member,
                                        ballast_want_t want)
{
    ballast_member_plan_t plan = {.url = BALLAST_DUP(work->drafter->pool, member->url)};
    return ballast_reconcile(work->drafter, work->balancer,
                             &(ballast_membership_t){BALLAST_SOURCE_API, want, &plan, .count = 1});
}

static void keep_added(const work_t *work, const ballast_member_t *member,
                       apr_array_header_t *added)
{
    const ballast_origin_t *origin = ballast_draft_origin(member);
    APR_ARRAY_PUSH(added, ballast_member_plan_t) =
        (ballast_member_plan_t){BALLAST_DUP(work->drafter->pool, member->url),
                                member->draft.open ? member->draft.configured : member->configured,
                                .declared = origin->declared, .untrusted = origin->untrusted};
}

/* Removes or restores a member that has a record. An added one that stays goes into `added`. */
static ballast_problem_t *follow_membership(const work_t *work, ballast_member_t *member,
                                            apr_array_header_t *added)
{
    const ballast_wish_t *wish = wish_for(work, member);
    bool is_unwished =
        is_added(member) ? wish->membership != BALLAST_WISHED_ADDED
                         : ballast_is_removed(member) && wish->membership != BALLAST_WISHED_REMOVED;
    if (work->joins && is_unwished) {
        ballast_draft_open_member(member);
        member->draft.local.membership = true;
    }
    bool stays = local_edits_of(member)->membership || wish->membership == BALLAST_WISH_UNREADABLE;
    bool removes = wish->membership == BALLAST_WISHED_REMOVED;
    if (is_added(member)) {
        if (wish->plan) {
            APR_ARRAY_PUSH(added, ballast_member_plan_t) = *wish->plan;
        } else if (stays) {
            keep_added(work, member, added);
        }
        return NULL;
    }
    if (stays) {
        return NULL;
    }
    if (ballast_is_wanted(member)) {
        return removes == ballast_is_removed(member)
                   ? NULL
                   : reconcile_one(work, member, removes ? BALLAST_WANT_GONE : BALLAST_WANT_ALSO);
    }
    if (!removes != !ballast_draft_origin(member)->was_removed) {
        ballast_draft_open_member(member);
        member->draft.origin.was_removed = removes;
    }
    return NULL;
}

static ballast_member_t *record_of(const work_t *work, const ballast_wish_t *wish)
{
    return ballast_member_find(work->drafter->index, work->slot, wish->url);
}

static ballast_problem_t *follow_members(const work_t *work)
{
    const apr_array_header_t *members = ballast_members_of(work->drafter->index, work->slot);
    apr_array_header_t *added =
        apr_array_make(work->drafter->pool, 0, sizeof(ballast_member_plan_t));
    ballast_problem_t *problem = NULL;
    for (int i = 0; !problem && i < members->nelts; i++) {
        ballast_member_t *member = APR_ARRAY_IDX(members, i, ballast_member_t *);
        problem = is_known(member) ? follow_membership(work, member, added) : NULL;
    }
    for (int i = 0; !work->wishes->adds_nothing && i < work->wishes->members->nelts; i++) {
        const ballast_wish_t *wish = &APR_ARRAY_IDX(work->wishes->members, i, ballast_wish_t);
        if (wish->plan && !ballast_is_wanted(record_of(work, wish))) {
            APR_ARRAY_PUSH(added, ballast_member_plan_t) = *wish->plan;
        }
    }
    ballast_membership_t membership = {BALLAST_SOURCE_API, BALLAST_WANT_ONLY,
                                       (ballast_member_plan_t *)added->elts, added->nelts,
                                       .is_live = true};
    return problem ? problem : ballast_reconcile(work->drafter, work->balancer, &membership);
}

static void follow_settings(const work_t *work)
{
    const apr_array_header_t *members = ballast_members_of(work->drafter->index, work->slot);
    follow_balancer(work);
    for (int i = 0; i < members->nelts; i++) {
        ballast_member_t *member = APR_ARRAY_IDX(members, i, ballast_member_t *);
        const ballast_wish_t *wish = wish_for(work, member);
        if (!is_known(member) || ballast_is_removed(member) ||
            wish->membership == BALLAST_WISH_UNREADABLE) {
            continue;
        }
        follow_member(work, member, wish->overrides);
        if (wish->closed > work->balancer->draft.serial && !work->joins) {
            ballast_drafter_close(work->drafter, member, wish->close_over);
        }
    }
}

static work_t begin(ballast_drafter_t *drafter, ballast_balancer_t *balancer,
                    ballast_wishes_t *wishes)
{
    work_t work = {drafter, balancer, ballast_balancer_slot(drafter->board, balancer), wishes,
                   .by_url = apr_hash_make(drafter->pool)};
    for (int i = 0; i < wishes->members->nelts; i++) {
        const ballast_wish_t *wish = &APR_ARRAY_IDX(wishes->members, i, ballast_wish_t);
        apr_hash_set(work.by_url, wish->url, APR_HASH_KEY_STRING, wish);
    }
    ballast_draft_open_balancer(balancer);
    return work;
}

static ballast_problem_t *apply(const work_t *work)
{
    ballast_problem_t *problem = follow_members(work);
    if (!problem) {
        follow_settings(work);
    }
    return problem;
}

ballast_problem_t *ballast_follow(ballast_drafter_t *drafter, ballast_balancer_t *balancer,
                                  ballast_wishes_t *wishes)
{
    ballast_drafter_t on_behalf = *drafter;
    work_t work = begin(&on_behalf, balancer, wishes);
    work.joins = !balancer->draft.serial ||
                 strncmp(balancer->secret, wishes->secret, sizeof balancer->secret) != 0;
    wishes->is_outdated = !work.joins && wishes->serial < balancer->draft.serial;
    if (wishes->is_outdated) {
        return NULL;
    }
    if (wishes->serial != balancer->draft.serial) {
        on_behalf.who = wishes->who;
        on_behalf.why = wishes->why;
    }

    /* A document names only the author of its last edit. */
    on_behalf.when = wishes->serial == balancer->draft.serial + 1 ? on_behalf.when : 0;
    ballast_problem_t *problem = apply(&work);
    for (int i = 0; i < wishes->members->nelts; i++) {
        ballast_wish_t *wish = &APR_ARRAY_IDX(wishes->members, i, ballast_wish_t);
        wish->is_unknown =
            wish->membership != BALLAST_WISHED_ADDED && !is_known(record_of(&work, wish));
    }
    balancer->draft.serial = wishes->serial;
    BALLAST_COPY(balancer->draft.secret, work.joins ? wishes->secret : "");
    return problem;
}

static ballast_wishes_t *no_wishes(apr_pool_t *pool)
{
    ballast_wishes_t *wishes = apr_pcalloc(pool, sizeof *wishes);
    wishes->overrides = wishes->members = wishes->problems = apr_array_make(pool, 0, 1);
    return wishes;
}

void ballast_forget_local_edits(ballast_drafter_t *drafter, ballast_balancer_t *balancer)
{
    work_t work = begin(drafter, balancer, no_wishes(drafter->pool));
    const apr_array_header_t *members = ballast_members_of(drafter->index, work.slot);
    balancer->draft.local.fields = 0;
    for (int i = 0; i < members->nelts; i++) {
        ballast_member_t *member = APR_ARRAY_IDX(members, i, ballast_member_t *);
        if (local_edits_of(member)->fields || local_edits_of(member)->membership) {
            ballast_draft_open_member(member);
            member->draft.local = (ballast_local_edits_t){0};
        }
        if (is_present(member) && ballast_draft_source(member) == BALLAST_SOURCE_SPAWN) {
            follow_member(&work, member, &no_values);
        }
    }
}

ballast_problem_t *ballast_reset(ballast_drafter_t *drafter, ballast_balancer_t *balancer)
{
    work_t work = begin(drafter, balancer, no_wishes(drafter->pool));
    ballast_forget_local_edits(drafter, balancer);
    return apply(&work);
}
