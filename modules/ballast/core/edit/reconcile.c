#include "core/edit/reconcile.h"

#include "core/edit/draft.h"
#include "core/text.h"
#include "core/values.h"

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

static bool has_departed(const ballast_member_t *member)
{
    return member && !is_present(member) && ballast_draft_origin(member)->departed;
}

bool ballast_is_removed(const ballast_member_t *member)
{
    return member && !is_present(member) && !has_departed(member) &&
           ballast_rules_of(ballast_draft_source(member))->keeps_removal;
}

bool ballast_is_wanted(const ballast_member_t *member)
{
    return is_present(member) || ballast_is_removed(member);
}

static bool is_own(const work_t *work, const ballast_member_t *member)
{
    return ballast_draft_source(member) == work->membership->source &&
           ballast_draft_origin(member)->discovery == work->membership->discovery;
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

static const char *name_in(const ballast_member_plan_t *plan)
{
    return plan->name ? plan->name : "";
}

static void claim(const work_t *work, ballast_member_t *member, const ballast_member_plan_t *plan)
{
    ballast_origin_t *origin = &member->draft.origin;
    bool still_lingers = is_own(work, member) && !work->membership->is_live;
    member->draft.source = work->membership->source;
    origin->discovery = work->membership->discovery;
    origin->declared = plan->declared;
    origin->untrusted &= plan->untrusted || !work->membership->is_live;
    origin->lingering = still_lingers ? origin->lingering : 0;
    BALLAST_COPY(origin->name, name_in(plan));
}

static void enter(const work_t *work, ballast_member_t *member, ballast_member_plan_t *plan)
{
    member->draft.presence = BALLAST_PRESENT;
    member->draft.clear_fault = true;
    member->draft.is_proven = work->membership->are_proven && !plan->is_untested;
    member->draft.check = plan->starts_failed ? BALLAST_CHECK_FAIL : BALLAST_CHECK_PASS;
    plan->is_new = true;
    if (work->rules->tells_of_joins) {
        tell(work, plan->url, "added", NULL);
    }
}

static void join(const work_t *work, ballast_member_t *member, ballast_member_plan_t *plan)
{
    /* Adding a member that was removed only undoes that. */
    if (work->membership->want != BALLAST_WANT_ALSO || !ballast_is_removed(member)) {
        member->draft.origin = (ballast_origin_t){.untrusted = plan->untrusted};
        member->draft.configured = plan->settings;
        claim(work, member, plan);
    }
    member->draft.live = member->draft.configured;
    member->draft.overridden = 0;
    member->draft.local = (ballast_local_edits_t){0};
    enter(work, member, plan);
}

static void tell_of_change(const work_t *work, const char *url, const char *what, const char *old,
                           const char *new)
{
    ballast_drafter_tell(work->drafter,
                         (ballast_event_text_t){work->slot, url, NULL, what, old, new, NULL});
}

static void tell_of_changes(const work_t *work, const ballast_member_t *member,
                            const ballast_member_plan_t *plan)
{
    apr_pool_t *pool = work->drafter->pool;
    const ballast_origin_t *origin = &member->draft.origin;
    const ballast_member_settings_t *old = &member->draft.configured;
    for (int i = 0; i < ballast_member_fields.count; i++) {
        const ballast_field_t *field = &ballast_member_fields.fields[i];
        if ((origin->declared ^ plan->declared) >> i & 1 ||
            !ballast_value_equal(field, old, &plan->settings)) {
            tell_of_change(work, plan->url, field->name, ballast_value_text(pool, field, old),
                           ballast_value_text(pool, field, &plan->settings));
        }
    }
    const char *name = BALLAST_DUP(pool, origin->name);
    if (strcmp(name, name_in(plan)) != 0) {
        tell_of_change(work, plan->url, "name", name, name_in(plan));
    }
    if (origin->untrusted && !plan->untrusted) {
        tell_of_change(work, plan->url, "trusted", "Off", "On");
    }
    if (origin->lingering) {
        tell_of_change(work, plan->url, "lingering", "On", "Off");
    }
}

/* A setting that the source names for the first time counts as changed. */
static void take_settings(const work_t *work, ballast_member_t *member,
                          const ballast_member_plan_t *plan)
{
    ballast_field_set_t newly_declared = plan->declared & ~member->draft.origin.declared;
    claim(work, member, plan);
    ballast_rebase(work->drafter, work->balancer,
                   &(ballast_rebase_t){plan->url, &ballast_member_fields, &member->draft.live,
                                       &member->draft.configured, &plan->settings,
                                       &member->draft.overridden, newly_declared,
                                       ballast_is_discovered(work->membership->source)});
}

static void stay(const work_t *work, ballast_member_t *member, ballast_member_plan_t *plan)
{
    const ballast_drafter_t *drafter = work->drafter;
    if (ballast_is_removed(member)) {
        member->draft.overridden = 0;
    }
    if (ballast_is_removed(member) && drafter->drops_edits) {
        member->draft.presence = BALLAST_PRESENT;
        tell(work, plan->url, "added", BALLAST_PERSIST_OFF);
    } else if (ballast_is_removed(member) || work->rules->is_edit) {
        ballast_drafter_keep(drafter, work->slot, plan->url,
                             ballast_is_removed(member) ? "its removal" : "its addition");
    }
    if (work->membership->is_live) {
        tell_of_changes(work, member, plan);
    }
    take_settings(work, member, plan);
}

static void come_back(const work_t *work, ballast_member_t *member, ballast_member_plan_t *plan)
{
    bool was_removed = member->draft.origin.was_removed;
    member->draft.origin = (ballast_origin_t){0};
    take_settings(work, member, plan);
    if (was_removed) {
        tell(work, plan->url, "removed", "it is listed again, but an operator had removed it");
    } else {
        enter(work, member, plan);
    }
}

/* Every open draft lengthens the commit, for which requests wait. */
static bool is_unchanged(const ballast_member_t *member, const ballast_member_plan_t *plan)
{
    const ballast_origin_t *origin = &member->origin;
    return !member->draft.open && !origin->lingering && origin->declared == plan->declared &&
           (plan->untrusted || !origin->untrusted) &&
           strncmp(origin->name, name_in(plan), sizeof origin->name) == 0 &&
           ballast_values_equal(&ballast_member_fields, &member->configured, &plan->settings);
}

/* Discovery may list what it likes, but the manager's client is told. */
static ballast_problem_t *leave_to_its_source(const work_t *work, ballast_member_t *member,
                                              const char *url)
{
    if (work->membership->discovery) {
        member->also_listed = work->membership->discovery;
    }
    return work->membership->is_live && work->rules->is_edit
               ? ballast_problem(work->drafter->pool, BALLAST_CONFLICT, "url",
                                 "%s is a member already, and its source is %s. Leave it out.", url,
                                 ballast_rules_of(ballast_draft_source(member))->name)
               : NULL;
}

static ballast_problem_t *want(const work_t *work, ballast_member_plan_t *plan)
{
    const ballast_membership_t *membership = work->membership;
    ballast_member_t *member = ballast_member_find(work->drafter->index, work->slot, plan->url);
    if (membership->want == BALLAST_WANT_ALSO && is_present(member)) {
        return ballast_problem(work->drafter->pool, BALLAST_CONFLICT, "url",
                               "%s is a member already.", plan->url);
    }
    bool remembers = membership->want == BALLAST_WANT_ONLY && !membership->starts_anew;
    bool known = remembers && ballast_is_wanted(member);
    if (known && !is_own(work, member) && !work->rules->takes_over) {
        return leave_to_its_source(work, member, plan->url);
    }
    if (known && !is_own(work, member)) {
        member->also_listed = member->missing ? 0 : member->origin.discovery;
    }
    ballast_problem_t *problem = member ? NULL : prepare(work, plan->url, &member);
    if (!member && membership->grace && problem->kind == BALLAST_TRY_AGAIN) {
        /* Refusing the whole list would also keep those members that are to make room. */
        membership->grace->is_incomplete = true;
        return NULL;
    }
    if (!member) {
        return problem;
    }
    plan->is_new = false;
    plan->ref =
        (ballast_ref_t){ballast_member_slot(work->drafter->board, member), member->generation};
    if (!known || membership->is_live) {
        member->missing = 0;
    }
    if (!known || !membership->is_live || !is_unchanged(member, plan)) {
        bool returns = remembers && membership->discovery && has_departed(member);
        ballast_draft_open_member(member);
        (known ? stay : returns ? come_back : join)(work, member, plan);
    }
    return NULL;
}

static void leave(const work_t *work, ballast_member_t *member)
{
    const ballast_membership_t *membership = work->membership;
    bool was_removed = ballast_is_removed(member);
    if (is_present(member) && work->rules->tells_of_leaves && !membership->starts_anew) {
        tell(work, BALLAST_DUP(work->drafter->pool, member->url), "removed", membership->why);
    }
    ballast_draft_open_member(member);
    member->draft.presence = BALLAST_LEAVING;
    member->draft.origin.lingering = 0;
    if (!is_own(work, member) || !work->rules->keeps_removal) {
        return;
    }
    bool may_return = membership->is_live && (was_removed || member->draft.overridden);
    member->draft.origin.departed = may_return ? work->drafter->board->host.now() : 0;
    member->draft.origin.was_removed = was_removed;
    member->draft.source = may_return ? member->draft.source : BALLAST_SOURCE_NONE;
}

void ballast_pass_to_line(ballast_member_t *member, const ballast_discovery_t *line)
{
    ballast_draft_open_member(member);
    ballast_origin_t *origin = &member->draft.origin;
    origin->declared |= origin->discovery ? 0 : ballast_personal_fields();
    origin->discovery = line->id;
    origin->untrusted &= member->also_listed != line->id;
    member->draft.source = line->source;
    member->missing = 0;
}

const ballast_discovery_t *ballast_other_line(const ballast_balancer_t *balancer,
                                              const ballast_member_t *member)
{
    bool has_other = member->also_listed != ballast_draft_origin(member)->discovery;
    for (int i = 0; has_other && i < ballast_discovery_count(balancer); i++) {
        if (balancer->discoveries[i].id == member->also_listed) {
            return &balancer->discoveries[i];
        }
    }
    return NULL;
}

static bool pass_on(const work_t *work, ballast_member_t *member)
{
    const ballast_discovery_t *line = ballast_other_line(work->balancer, member);
    if (!line || work->membership->starts_anew || !ballast_is_wanted(member)) {
        return false;
    }
    tell_of_change(work, BALLAST_DUP(work->drafter->pool, member->url), "source", work->rules->name,
                   ballast_rules_of(line->source)->name);
    ballast_pass_to_line(member, line);
    return true;
}

/* Of ballast_member_t *. A departed member counts only when it is to be forgotten. */
static apr_array_header_t *list_unwanted(const work_t *work)
{
    const ballast_membership_t *membership = work->membership;
    const ballast_drafter_t *drafter = work->drafter;
    bool forgets = drafter->drops_edits || membership->starts_anew;
    apr_hash_t *wanted = apr_hash_make(drafter->pool);
    for (int i = 0; i < membership->count; i++) {
        apr_hash_set(wanted, membership->members[i].url, APR_HASH_KEY_STRING, work);
    }
    const apr_array_header_t *members = ballast_members_of(drafter->index, work->slot);
    apr_array_header_t *unwanted = apr_array_make(drafter->pool, 8, sizeof(void *));
    for (int i = 0; i < members->nelts; i++) {
        ballast_member_t *member = APR_ARRAY_IDX(members, i, ballast_member_t *);
        if (apr_hash_get(wanted, member->url,
                         (apr_ssize_t)strnlen(member->url, sizeof member->url))) {
            continue;
        }
        if (membership->is_live && member->also_listed == membership->discovery) {
            member->also_listed = 0;
        }
        if (is_own(work, member) &&
            (ballast_is_wanted(member) || (forgets && has_departed(member))) &&
            !pass_on(work, member)) {
            APR_ARRAY_PUSH(unwanted, ballast_member_t *) = member;
        }
    }
    return unwanted;
}

static void leave_unless_wanted(const work_t *work)
{
    apr_array_header_t *unwanted = list_unwanted(work);
    if (work->membership->grace) {
        ballast_grace_apply(work->drafter, work->balancer, work->membership->grace, unwanted);
    }
    for (int i = 0; i < unwanted->nelts; i++) {
        leave(work, APR_ARRAY_IDX(unwanted, i, ballast_member_t *));
    }
}

static ballast_problem_t *check_growth(const work_t *work)
{
    const apr_array_header_t *members = ballast_members_of(work->drafter->index, work->slot);
    apr_uint32_t most = work->membership->most;
    apr_uint32_t present = 0;
    for (int i = 0; most && i < members->nelts; i++) {
        const ballast_member_t *member = APR_ARRAY_IDX(members, i, ballast_member_t *);
        present += is_present(member) && !ballast_is_discovered(ballast_draft_source(member));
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
    for (int i = 0; !problem && i < membership->count; i++) {
        ballast_member_plan_t *plan = &membership->members[i];
        ballast_member_t *member;
        if (membership->want != BALLAST_WANT_GONE) {
            problem = want(&work, plan);
        } else if ((member = ballast_present_member(drafter, balancer, plan->url, &problem))) {
            /* Only a line that lists it too can remember the removal. */
            if (ballast_draft_source(member) == BALLAST_SOURCE_API) {
                pass_on(&work, member);
            }
            leave(&work, member);
        }
    }
    if (!problem && membership->want == BALLAST_WANT_ONLY) {
        leave_unless_wanted(&work);
    }
    return problem ? problem : check_growth(&work);
}
