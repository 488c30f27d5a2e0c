#include "core/edit/reconcile.h"

#include "core/edit/draft.h"
#include "core/text.h"

#include <apr_hash.h>
#include <string.h>

typedef struct {
    ballast_drafter_t *drafter;
    ballast_balancer_t *balancer;
    apr_uint32_t slot;
    const ballast_membership_t *membership;
    const ballast_source_rules_t *rules;
} work_t;

static bool is_present(const ballast_member_t *member)
{
    return member && ballast_draft_presence(member) == BALLAST_PRESENT;
}

/* Whether an operator has removed it, while its source still wants it. */
static bool is_removed(const ballast_member_t *member)
{
    return member && !is_present(member) &&
           ballast_rules_of(ballast_draft_source(member))->keeps_removal;
}

static void tell(const work_t *work, const char *url, const char *what, const char *why)
{
    ballast_drafter_tell(work->drafter,
                         (ballast_event_text_t){work->slot, url, .what = what, .why = why});
}

ballast_member_t *ballast_present_member(const ballast_drafter_t *drafter,
                                         const ballast_balancer_t *balancer, const char *url,
                                         ballast_problem_t **problem)
{
    ballast_member_t *member =
        ballast_member_find(drafter->index, ballast_balancer_slot(drafter->board, balancer), url);
    if (!is_present(member)) {
        *problem = ballast_problem(drafter->pool, BALLAST_NOT_FOUND, "member",
                                   "There is no member %s.", url);
        return NULL;
    }
    return member;
}

/* A record for a URL that has none. */
static ballast_problem_t *prepare(const work_t *work, const char *url, ballast_member_t **member)
{
    ballast_drafter_t *drafter = work->drafter;
    bool configured = work->membership->source == BALLAST_SOURCE_CONFIG;
    if (!configured && (strlen(url) >= BALLAST_URL_SIZE || !ballast_text_is_printable(url))) {
        return ballast_problem(drafter->pool, BALLAST_INVALID, "url",
                               "url must be printable text of at most %d bytes.",
                               BALLAST_URL_SIZE - 1);
    }
    *member = ballast_member_prepare(drafter->board, drafter->index, work->slot, url);
    return *member ? NULL
                   : ballast_problem(drafter->pool, BALLAST_TRY_AGAIN, "url",
                                     "The scoreboard is full until removed members have finished "
                                     "their requests.");
}

static void start_afresh(ballast_member_t *member, bool starts_failed)
{
    member->draft.presence = BALLAST_PRESENT;
    member->draft.live = member->draft.configured;
    member->draft.overridden = 0;
    member->draft.clear_fault = true;
    member->draft.check = starts_failed ? BALLAST_CHECK_FAIL : BALLAST_CHECK_PASS;
}

static void join(const work_t *work, ballast_member_t *member, ballast_member_plan_t *plan)
{
    /* Adding a member that was removed only undoes that. */
    if (work->membership->want != BALLAST_WANT_ALSO || !is_removed(member)) {
        member->draft.source = work->membership->source;
        member->draft.configured = plan->settings;
    }
    start_afresh(member, plan->starts_failed);
    plan->is_new = true;
    if (work->rules->tells_of_joins) {
        tell(work, plan->url, "added", NULL);
    }
}

static void stay(const work_t *work, ballast_member_t *member, ballast_member_plan_t *plan)
{
    const ballast_drafter_t *drafter = work->drafter;
    if (is_removed(member)) {
        member->draft.overridden = 0;
    }
    if (is_removed(member) && drafter->drops_edits) {
        member->draft.presence = BALLAST_PRESENT;
        tell(work, plan->url, "added", BALLAST_PERSIST_OFF);
    } else if (is_removed(member) || work->rules->is_edit) {
        ballast_drafter_keep(drafter, work->slot, plan->url,
                             is_removed(member) ? "its removal" : "its addition");
    }
    member->draft.source = work->membership->source;
    plan->is_new = false;
    ballast_rebase(work->drafter, work->balancer,
                   &(ballast_rebase_t){plan->url, &ballast_member_fields, &member->draft.live,
                                       &member->draft.configured, &plan->settings,
                                       &member->draft.overridden, 0});
}

static ballast_problem_t *want(const work_t *work, ballast_member_plan_t *plan)
{
    const ballast_membership_t *membership = work->membership;
    ballast_member_t *member = ballast_member_find(work->drafter->index, work->slot, plan->url);
    if (membership->want == BALLAST_WANT_ALSO && is_present(member)) {
        return ballast_problem(work->drafter->pool, BALLAST_CONFLICT, "url",
                               "%s is a member already.", plan->url);
    }
    bool known = membership->want == BALLAST_WANT_ONLY && !membership->starts_anew &&
                 (is_present(member) || is_removed(member));
    if (known && ballast_draft_source(member) != membership->source && !work->rules->takes_over) {
        return NULL;
    }
    ballast_problem_t *problem = member ? NULL : prepare(work, plan->url, &member);
    if (!member) {
        return problem;
    }
    ballast_draft_open_member(member);
    (known ? stay : join)(work, member, plan);
    plan->ref =
        (ballast_ref_t){ballast_member_slot(work->drafter->board, member), member->generation};
    return NULL;
}

static void leave(const work_t *work, ballast_member_t *member)
{
    const ballast_membership_t *membership = work->membership;
    if (is_present(member) && work->rules->tells_of_leaves && !membership->starts_anew) {
        tell(work, BALLAST_DUP(work->drafter->pool, member->url), "removed", membership->why);
    }
    ballast_draft_open_member(member);
    member->draft.presence = BALLAST_LEAVING;
    if (member->draft.source == membership->source && work->rules->keeps_removal) {
        member->draft.source = BALLAST_SOURCE_NONE;
    }
}

static void leave_unless_wanted(const work_t *work)
{
    const ballast_membership_t *membership = work->membership;
    const ballast_drafter_t *drafter = work->drafter;
    apr_hash_t *wanted = apr_hash_make(drafter->pool);
    for (int i = 0; i < membership->count; i++) {
        apr_hash_set(wanted, membership->members[i].url, APR_HASH_KEY_STRING, work);
    }
    const apr_array_header_t *members = ballast_members_of(drafter->index, work->slot);
    for (int i = 0; i < members->nelts; i++) {
        ballast_member_t *member = APR_ARRAY_IDX(members, i, ballast_member_t *);
        if (ballast_draft_source(member) == membership->source &&
            (is_present(member) || is_removed(member)) &&
            !apr_hash_get(wanted, member->url,
                          (apr_ssize_t)strnlen(member->url, sizeof member->url))) {
            leave(work, member);
        }
    }
}

static ballast_problem_t *check_growth(const work_t *work)
{
    const apr_array_header_t *members = ballast_members_of(work->drafter->index, work->slot);
    apr_uint32_t most = work->membership->most;
    apr_uint32_t present = 0;
    for (int i = 0; most && i < members->nelts; i++) {
        present += is_present(APR_ARRAY_IDX(members, i, ballast_member_t *));
    }
    return present <= most
               ? NULL
               : ballast_problem(work->drafter->pool, BALLAST_CONFLICT, "url",
                                 "The balancer has the %u members that growth= allows. Raise "
                                 "growth=, or add the member as an authenticated user or from "
                                 "loopback.",
                                 most);
}

ballast_problem_t *ballast_reconcile(ballast_drafter_t *drafter, ballast_balancer_t *balancer,
                                     const ballast_membership_t *membership)
{
    work_t work = {drafter, balancer, ballast_balancer_slot(drafter->board, balancer), membership,
                   ballast_rules_of(membership->source)};
    ballast_problem_t *problem = NULL;
    ballast_draft_open_balancer(balancer);
    if (membership->want == BALLAST_WANT_ONLY) {
        leave_unless_wanted(&work);
    }
    for (int i = 0; !problem && i < membership->count; i++) {
        ballast_member_plan_t *plan = &membership->members[i];
        ballast_member_t *member;
        if (membership->want != BALLAST_WANT_GONE) {
            problem = want(&work, plan);
        } else if ((member = ballast_present_member(drafter, balancer, plan->url, &problem))) {
            leave(&work, member);
        }
    }
    return problem ? problem : check_growth(&work);
}
