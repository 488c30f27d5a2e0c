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
    ballast_desired_t *desired;
    apr_hash_t *by_url; /* of ballast_desired_member_t */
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

static const ballast_desired_value_t *desired_value(const apr_array_header_t *values,
                                                    const ballast_field_t *field)
{
    for (int i = 0; i < values->nelts; i++) {
        if (APR_ARRAY_IDX(values, i, ballast_desired_value_t).field == field) {
            return &APR_ARRAY_IDX(values, i, ballast_desired_value_t);
        }
    }
    return NULL;
}

static bool take_value(const work_t *work, subject_t *subject,
                       const ballast_desired_value_t *wanted)
{
    apr_pool_t *pool = work->drafter->pool;
    const ballast_problem_t *problem =
        ballast_drafter_validate(work->drafter, work->balancer, wanted->field, wanted->value);
    problem =
        problem ? problem : ballast_value_parse(pool, wanted->field, wanted->value, &subject->live);
    if (problem) {
        APR_ARRAY_PUSH(work->desired->problems, const char *) =
            apr_pstrcat(pool, subject->url ? subject->url : "", subject->url ? ": " : "",
                        problem->detail, NULL);
    }
    return !problem;
}

/* Returns whether anything has changed. `wanted` is NULL if there is to be no override. */
static bool follow_field(const work_t *work, subject_t *subject, const ballast_field_t *field,
                         const ballast_desired_value_t *wanted)
{
    apr_pool_t *pool = work->drafter->pool;
    ballast_field_set_t bit = ballast_field_bit(subject->table, field);
    bool is_overridden = subject->overridden & bit;
    if ((is_overridden && subject->local & bit) || (wanted ? !wanted->value : !is_overridden)) {
        return false;
    }
    const char *old = ballast_value_text(pool, field, &subject->live);
    if (is_overridden && wanted && strcmp(old, wanted->value) == 0) {
        return false;
    }
    if (is_overridden && work->joins) {
        subject->local |= bit;
        return true;
    }
    if (!wanted) {
        ballast_value_copy(field, &subject->live, subject->configured);
    } else if (!take_value(work, subject, wanted)) {
        return false;
    }
    const char *new = ballast_value_text(pool, field, &subject->live);
    if (is_overridden && wanted && strcmp(old, new) == 0) {
        return false;
    }
    subject->overridden = wanted ? subject->overridden | bit : subject->overridden & ~bit;
    subject->local &= ~bit;
    subject->notes.of[field - subject->table->fields] =
        wanted ? ballast_drafter_note(work->drafter) : 0;
    ballast_drafter_tell(work->drafter, (ballast_event_text_t){work->slot, subject->url, NULL,
                                                               field->name, old, new, NULL});
    return true;
}

static bool follow_fields(const work_t *work, subject_t *subject, const apr_array_header_t *values)
{
    bool changed = false;
    for (int i = 0; i < subject->table->count; i++) {
        const ballast_field_t *field = &subject->table->fields[i];
        changed |= follow_field(work, subject, field, desired_value(values, field));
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
    follow_fields(work, &subject, work->desired->overrides);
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
    return member && !ballast_rules_of(ballast_draft_source(member))->is_local &&
           (ballast_is_wanted(member) || ballast_draft_origin(member)->departed);
}

static const ballast_desired_member_t *entry_for(const work_t *work, const ballast_member_t *member)
{
    static const ballast_desired_member_t none = {.overrides = (apr_array_header_t *)&no_values};
    const ballast_desired_member_t *desired_member = apr_hash_get(
        work->by_url, member->url, (apr_ssize_t)strnlen(member->url, sizeof member->url));
    return desired_member ? desired_member : &none;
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
    const ballast_desired_member_t *desired_member = entry_for(work, member);
    bool is_unwanted = is_added(member) ? desired_member->membership != BALLAST_DESIRED_ADDED
                                        : ballast_is_removed(member) &&
                                              desired_member->membership != BALLAST_DESIRED_REMOVED;
    if (work->joins && is_unwanted) {
        ballast_draft_open_member(member);
        member->draft.local.membership = true;
    }
    bool stays = local_edits_of(member)->membership ||
                 desired_member->membership == BALLAST_DESIRED_UNREADABLE;
    bool removes = desired_member->membership == BALLAST_DESIRED_REMOVED;
    if (is_added(member)) {
        if (desired_member->plan) {
            APR_ARRAY_PUSH(added, ballast_member_plan_t) = *desired_member->plan;
        } else if (stays) {
            keep_added(work, member, added);
        } else if (removes) {
            return reconcile_one(work, member, BALLAST_WANT_GONE);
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

static ballast_member_t *record_of(const work_t *work,
                                   const ballast_desired_member_t *desired_member)
{
    return ballast_member_find(work->drafter->index, work->slot, desired_member->url);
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
    for (int i = 0; !work->desired->adds_nothing && i < work->desired->members->nelts; i++) {
        const ballast_desired_member_t *desired_member =
            &APR_ARRAY_IDX(work->desired->members, i, ballast_desired_member_t);
        if (desired_member->plan && !ballast_is_wanted(record_of(work, desired_member))) {
            APR_ARRAY_PUSH(added, ballast_member_plan_t) = *desired_member->plan;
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
        const ballast_desired_member_t *desired_member = entry_for(work, member);
        if (!is_known(member) || ballast_is_removed(member) ||
            desired_member->membership == BALLAST_DESIRED_UNREADABLE) {
            continue;
        }
        follow_member(work, member, desired_member->overrides);
        if (desired_member->closed > work->balancer->draft.serial && !work->joins) {
            ballast_drafter_close(work->drafter, member, desired_member->close_over);
        }
    }
}

static work_t begin(ballast_drafter_t *drafter, ballast_balancer_t *balancer,
                    ballast_desired_t *desired)
{
    work_t work = {drafter, balancer, ballast_balancer_slot(drafter->board, balancer), desired,
                   .by_url = apr_hash_make(drafter->pool)};
    for (int i = 0; i < desired->members->nelts; i++) {
        const ballast_desired_member_t *desired_member =
            &APR_ARRAY_IDX(desired->members, i, ballast_desired_member_t);
        apr_hash_set(work.by_url, desired_member->url, APR_HASH_KEY_STRING, desired_member);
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

static bool has_heard_from_all_sources(const ballast_balancer_t *balancer)
{
    bool heard = true;
    for (int i = 0; i < ballast_discovery_count(balancer); i++) {
        heard &= balancer->discoveries[i].succeeded != 0;
    }
    return heard;
}

ballast_problem_t *ballast_follow(ballast_drafter_t *drafter, ballast_balancer_t *balancer,
                                  ballast_desired_t *desired)
{
    ballast_drafter_t on_behalf = *drafter;
    work_t work = begin(&on_behalf, balancer, desired);
    work.joins = !balancer->draft.serial ||
                 strncmp(balancer->secret, desired->secret, sizeof balancer->secret) != 0;

    /* Another history that has had no edit is that of a new server, which found etcd empty. */
    desired->is_outdated =
        desired->serial < balancer->draft.serial && (!work.joins || desired->serial == 1);
    if (desired->is_outdated) {
        return NULL;
    }
    if (desired->serial != balancer->draft.serial) {
        on_behalf.who = desired->who;
        on_behalf.why = desired->why;
    }

    /* A document names only the author of its last edit. */
    on_behalf.when = desired->serial == balancer->draft.serial + 1 ? on_behalf.when : 0;
    ballast_problem_t *problem = apply(&work);
    bool is_informed = has_heard_from_all_sources(balancer);
    for (int i = 0; i < desired->members->nelts; i++) {
        ballast_desired_member_t *desired_member =
            &APR_ARRAY_IDX(desired->members, i, ballast_desired_member_t);
        const ballast_member_t *record = record_of(&work, desired_member);
        bool was_added = desired_member->membership == BALLAST_DESIRED_ADDED;
        desired_member->is_unknown = !was_added && !is_known(record) && is_informed;
        desired_member->is_configured =
            was_added && is_known(record) && ballast_draft_source(record) == BALLAST_SOURCE_CONFIG;
    }
    balancer->draft.serial = desired->serial;
    BALLAST_COPY(balancer->draft.secret, work.joins ? desired->secret : "");
    return problem;
}

static ballast_desired_t *nothing_desired(apr_pool_t *pool)
{
    ballast_desired_t *desired = apr_pcalloc(pool, sizeof *desired);
    desired->overrides = desired->members = desired->problems = apr_array_make(pool, 0, 1);
    return desired;
}

void ballast_forget_local_edits(ballast_drafter_t *drafter, ballast_balancer_t *balancer)
{
    work_t work = begin(drafter, balancer, nothing_desired(drafter->pool));
    const apr_array_header_t *members = ballast_members_of(drafter->index, work.slot);
    balancer->draft.local.fields = 0;
    for (int i = 0; i < members->nelts; i++) {
        ballast_member_t *member = APR_ARRAY_IDX(members, i, ballast_member_t *);
        if (local_edits_of(member)->fields || local_edits_of(member)->membership) {
            ballast_draft_open_member(member);
            member->draft.local = (ballast_local_edits_t){0};
        }
        if (is_present(member) && ballast_rules_of(ballast_draft_source(member))->is_local) {
            follow_member(&work, member, &no_values);
        }
    }
}

ballast_problem_t *ballast_reset(ballast_drafter_t *drafter, ballast_balancer_t *balancer)
{
    work_t work = begin(drafter, balancer, nothing_desired(drafter->pool));
    ballast_forget_local_edits(drafter, balancer);
    return apply(&work);
}
