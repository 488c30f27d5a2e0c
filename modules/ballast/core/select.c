#include "core/select.h"

#include "core/budget.h"
#include "core/lease_table.h"
#include "core/state.h"
#include "core/text.h"
#include "methods/methods.h"

#include <math.h>
#include <stdlib.h>

const char *const ballast_reason_names[BALLAST_REASONS] = {
    "method",         "sticky",       "redirect",     "affinity",      "session-id",
    "queue",          "overflow",     "all-busy",     "none-usable",   "route-unusable",
    "method-refused", "queue-full",   "displaced",    "queue-timeout", "client-left",
    "retry-budget",   "retry-futile", "client-limit", "rate-limit",    "out-of-leases",
};

typedef struct {
    ballast_roster_t *roster;
    const ballast_criteria_t *criteria;
    apr_time_t now;
    bool forced;                  /* nothing is usable, so forcerecovery sets faults aside */
    ballast_rotation_t *group;    /* of the rule's group, if that has candidates */
    ballast_rotation_t *rotation; /* the one whose turn the method uses */
    ballast_scope_t scope;        /* that the candidates have come from */
    ballast_scope_t part;         /* that the split has dealt, or 0 */
} search_t;

/* Each group has its own lbsets, so the number means nothing in another. */
static bool takes_retry(const ballast_roster_t *roster, const ballast_criteria_t *criteria,
                        ballast_scope_t scope, const ballast_member_t *member)
{
    return (member->live.lbset == criteria->tier.lbset ||
            !ballast_scope_includes(&roster->grouping, scope, criteria->tier.group)) &&
           !member->live.standby && !ballast_was_tried(&criteria->exceptions, member);
}

static bool takes_session(const search_t *search, const ballast_member_t *member)
{
    const ballast_criteria_t *criteria = search->criteria;
    bool barred = criteria->resent &&
                  !takes_retry(search->roster, criteria,
                               ballast_scope_of(&search->roster->grouping, member->group), member);
    if (barred || ballast_was_tried(&criteria->exceptions, member) ||
        ballast_is_barred(search->roster, member, criteria->group)) {
        return false;
    }
    if (search->forced) {
        return ballast_member_in_service(member);
    }
    bool has_no_other = criteria->settings->nofailover || !search->roster->open.count;
    return has_no_other ? ballast_member_may_be_tried(member, search->now)
                        : ballast_member_keeps_sessions(member, search->now);
}

/* Several members may share a route; a standby among them comes last. Sets `*redirect` to the
 * first that an unusable one names. */
static ballast_member_t *holder_of(const search_t *search, const char *route, const char **redirect)
{
    ballast_member_t *standby = NULL;
    ballast_member_t *member;
    apr_size_t cursor = 0;
    *redirect = NULL;
    while ((member = ballast_roster_next_with_route(search->roster, route, &cursor))) {
        if (!takes_session(search, member)) {
            *redirect = *redirect || !*member->live.redirect ? *redirect : member->live.redirect;
        } else if (!member->live.standby) {
            return member;
        } else if (!standby) {
            standby = member;
        }
    }
    return standby;
}

static ballast_decision_t follow_route(const search_t *search, const char *route, int hops)
{
    for (; route && *route && hops < search->roster->count; hops++) {
        ballast_member_t *member = holder_of(search, route, &route);
        if (member) {
            return (ballast_decision_t){hops ? BALLAST_BY_REDIRECT : BALLAST_BY_ROUTE, member,
                                        .sticky = true};
        }
    }
    return (ballast_decision_t){.reason = BALLAST_ROUTE_UNUSABLE};
}

static ballast_decision_t follow_affinity(const search_t *search, const ballast_claim_t *claim)
{
    ballast_member_t *member = ballast_roster_with_id(search->roster, search->criteria->affinity);
    ballast_decision_t decision = {.reason = BALLAST_NONE_USABLE};
    if (member && !ballast_is_barred(search->roster, member, search->criteria->group)) {
        decision = takes_session(search, member)
                       ? (ballast_decision_t){BALLAST_BY_AFFINITY, member, .sticky = true}
                       : follow_route(search, member->live.redirect, 1);
    }
    decision.claim = claim;
    return decision;
}

/* A route into a closed group is like one that no member has, even under nofailover. */
static bool is_known_route(const search_t *search, const char *route)
{
    const ballast_member_t *member;
    apr_size_t cursor = 0;
    do {
        member = ballast_roster_next_with_route(search->roster, route, &cursor);
    } while (member && ballast_is_barred(search->roster, member, search->criteria->group));
    return member != NULL;
}

/* The reason is NONE_USABLE when no claim names a member at all. */
static ballast_decision_t follow_session(const search_t *search)
{
    const ballast_session_t *session = &search->criteria->session;
    ballast_decision_t best = {.reason = BALLAST_NONE_USABLE};
    for (int i = 0; i < session->count; i++) {
        const ballast_claim_t *claim = &session->claims[i];
        if (!is_known_route(search, claim->route)) {
            best.claim = best.claim || !claim->stated ? best.claim : claim;
            continue;
        }
        ballast_decision_t decision = follow_route(search, claim->route, 0);
        decision.claim = claim;
        if (decision.member || search->criteria->settings->nofailover) {
            return decision;
        }
        best = best.reason == BALLAST_ROUTE_UNUSABLE ? best : decision;
    }
    return best;
}

/* Weighted rendezvous hashing: every process and server settles on the same member, and a change
 * among the other members moves no session. */
static ballast_member_t *settle(ballast_candidate_t *const *candidates, int count, const char *id)
{
    apr_uint64_t session = ballast_hash(id);
    ballast_member_t *best = NULL;
    double lowest = 0;
    for (int i = 0; i < count; i++) {
        ballast_member_t *member = ballast_member_of(candidates[i]);
        double draw = ((double)(ballast_mix(session ^ member->candidate.id) >> 11) + 1) / 0x1p53;
        double distance = -log(draw) / (double)member->live.loadfactor;
        if (!best || distance < lowest) {
            best = member;
            lowest = distance;
        }
    }
    return best;
}

/* NULL if the method chooses none, or gives an index that is no candidate's. */
static ballast_member_t *ask_method(const search_t *search, ballast_candidate_t *const *candidates,
                                    int count)
{
    ballast_rotation_t *rotation = search->rotation;
    ballast_balancer_t *balancer = search->roster->balancer;
    const ballast_criteria_t *criteria = search->criteria;
    bool usual = candidates == rotation->candidates;
    void *cache = NULL;
    ballast_choice_t choice = {
        .candidates = candidates,
        .count = count,
        .total_weight = usual ? rotation->total_weight : ballast_total_weight(candidates, count),
        .total_busy = balancer->busy,
        .now = search->now,
        .random = ballast_mix(++balancer->choices),
        .typical_bytes = balancer->typical_bytes,
        .key = criteria->key,
        .key_bound = (apr_uint32_t)criteria->settings->hashbound,
        .request = criteria->request,
        .turn = rotation->turn,
        .cache = usual ? ballast_rotation_cache(rotation, criteria->method) : &cache,
    };
    int index = criteria->method->choose(&choice);
    free(cache);
    if (index < 0 || index >= count) {
        return NULL;
    }
    ballast_member_prefetch(ballast_member_of(candidates[index]));
    return ballast_member_of(candidates[index]);
}

static ballast_decision_t chosen(ballast_member_t *member)
{
    return (ballast_decision_t){.reason = member ? BALLAST_BY_METHOD : BALLAST_METHOD_REFUSED,
                                .member = member};
}

static ballast_decision_t overflow_or_wait(const search_t *search, ballast_candidate_t *awaited)
{
    ballast_roster_t *roster = search->roster;
    const ballast_criteria_t *criteria = search->criteria;
    int count = criteria->settings->overflow && !criteria->resent
                    ? ballast_roster_collect_overflow(roster, search->scope, &criteria->exceptions,
                                                      search->now, roster->scratch)
                    : 0;
    if (count) {
        ballast_decision_t decision = chosen(ask_method(search, roster->scratch, count));
        decision.reason = decision.member ? BALLAST_BY_OVERFLOW : decision.reason;
        return decision;
    }
    return (ballast_decision_t){
        .reason = BALLAST_ALL_BUSY,
        .member = criteria->exceptions.tried_count ? ballast_member_of(awaited) : NULL};
}

static ballast_decision_t rank(const search_t *search, ballast_candidate_t *const *candidates,
                               int count)
{
    ballast_roster_t *roster = search->roster;
    const ballast_exceptions_t *exceptions = &search->criteria->exceptions;

    /* Sifting out the full members would cost a large pool a scan for every request. */
    if (!roster->limited || count > BALLAST_SMALL_POOL) {
        ballast_member_t *member = ask_method(search, candidates, count);
        if (!member || ballast_member_has_room_for(member, exceptions)) {
            return chosen(member);
        }
    }

    /* The queue hands out any member in rotation, which may not do for a request that has failed.
     */
    ballast_candidate_t *awaited = candidates[roster->balancer->next_ticket % (apr_uint64_t)count];
    int open = 0;
    for (int i = 0; i < count; i++) {
        if (ballast_member_has_room_for(ballast_member_of(candidates[i]), exceptions)) {
            roster->scratch[open++] = candidates[i];
        }
    }
    if (!open) {
        return overflow_or_wait(search, awaited);
    }
    return chosen(ask_method(search, open == count ? candidates : roster->scratch, open));
}

/* A member that is open to a trial comes after all that have no fault. */
static apr_int64_t failing_of(const ballast_member_t *member)
{
    return member->health.fault ? APR_UINT32_MAX : member->health.failing;
}

/* `least` is what has been found elsewhere, or -1. */
static apr_int64_t least_failing_in(const ballast_roster_t *roster,
                                    const ballast_criteria_t *criteria,
                                    const ballast_rotation_t *rotation, apr_int64_t least)
{
    for (int i = 0; rotation && least && i < rotation->count; i++) {
        const ballast_member_t *member = ballast_member_of(rotation->candidates[i]);
        if (takes_retry(roster, criteria, rotation->scope, member) &&
            (least < 0 || failing_of(member) < least)) {
            least = failing_of(member);
        }
    }
    return least;
}

static apr_int64_t least_failing_of_all(const ballast_roster_t *roster,
                                        const ballast_criteria_t *criteria)
{
    apr_int64_t least = least_failing_in(roster, criteria, &roster->open, -1);
    for (ballast_parts_t parts = roster->serving; parts; parts &= parts - 1) {
        least = least_failing_in(roster, criteria, &roster->parts[__builtin_ctz(parts)], least);
    }
    return least;
}

apr_int64_t ballast_least_failing(ballast_roster_t *roster, const ballast_criteria_t *criteria,
                                  apr_time_t now)
{
    apr_int64_t least =
        least_failing_in(roster, criteria, ballast_roster_group(roster, criteria->group, now), -1);
    return least < 0 ? least_failing_of_all(roster, criteria) : least;
}

/* Lists, in `scratch`, the members of a rotation's scope that a later attempt may have. A request
 * has few retries, so they go to those that fail least. */
static int collect_again(search_t *search, const ballast_rotation_t *rotation, apr_int64_t least)
{
    const ballast_criteria_t *criteria = search->criteria;
    ballast_roster_t *roster = search->roster;
    search->scope = rotation->scope;
    if (!criteria->resent) {
        return ballast_roster_collect(roster, rotation->scope, &criteria->exceptions, search->now,
                                      roster->scratch);
    }
    int count = 0;
    for (int i = 0; i < rotation->count; i++) {
        ballast_member_t *member = ballast_member_of(rotation->candidates[i]);
        if (takes_retry(roster, criteria, rotation->scope, member) && failing_of(member) == least) {
            roster->scratch[count++] = &member->candidate;
        }
    }
    return count;
}

static apr_uint64_t fresh_random(const search_t *search)
{
    return ballast_mix(++search->roster->balancer->choices);
}

/* `steady` is a hash of the session's id if its member is to follow from that, or 0. */
static int list_for_later_attempt(search_t *search, apr_uint64_t steady)
{
    ballast_roster_t *roster = search->roster;
    const ballast_criteria_t *criteria = search->criteria;
    apr_int64_t least = criteria->resent ? ballast_least_failing(roster, criteria, search->now) : 0;
    int count = search->group ? collect_again(search, search->group, least) : 0;
    if (search->group && criteria->is_hedge) {
        return count;
    }
    for (ballast_parts_t parts = roster->serving; !count && parts;) {
        int part =
            ballast_parts_pick(&roster->grouping, parts, steady ? steady : fresh_random(search));
        count = collect_again(search, &roster->parts[part], least);
        search->part = count ? search->scope : 0;
        parts &= ~(1U << part);
    }
    return count ? count : collect_again(search, &roster->open, least);
}

static bool is_within_allowance(const ballast_roster_t *roster)
{
    apr_uint32_t allowance = ballast_canary_allowance(&roster->balancer->canary);
    return !allowance || roster->balancer->busy < allowance ||
           ballast_leases_on_side(roster, BALLAST_CANARY_SIDE, roster->balancer->canary.first_began,
                                  APR_INT64_MAX) < allowance;
}

/* In a fixed order, a client that repeats itself could give a canary all its dear requests. */
static ballast_rotation_t *deal(const search_t *search, apr_uint64_t steady)
{
    ballast_roster_t *roster = search->roster;
    const ballast_grouping_t *grouping = &roster->grouping;
    ballast_rotation_t *awaited = ballast_roster_part(roster, search->criteria->part);
    if (awaited) {
        return awaited;
    }
    if (steady) {
        return &roster->parts[ballast_parts_pick(grouping, roster->serving, steady)];
    }
    int part = ballast_parts_deal(grouping, roster->serving, roster->balancer->tickets,
                                  roster->on_trial ? fresh_random(search) : 0);
    ballast_parts_t others = roster->serving & ~roster->on_trial;
    if (roster->on_trial >> part & 1 && others && !is_within_allowance(roster)) {
        part = ballast_parts_pick(grouping, others, fresh_random(search));
    }
    return &roster->parts[part];
}

/* A failing member that ejectmax keeps in rotation costs a retry for each request. It is passed
 * over while the budget runs low, so that those requests do not start to fail. */
static int list_for_first_attempt(search_t *search, apr_uint64_t steady,
                                  ballast_candidate_t ***list)
{
    ballast_roster_t *roster = search->roster;
    if (search->group) {
        search->rotation = search->group;
    } else if (roster->serving) {
        search->rotation = deal(search, steady);
        search->part = search->rotation->scope;
    }
    const ballast_rotation_t *rotation = search->rotation;
    search->scope = rotation->scope;
    if (!rotation->spared_count || rotation->spared_count == rotation->count ||
        !ballast_budget_runs_low(roster->balancer, search->criteria->settings, search->now)) {
        *list = rotation->candidates;
        return rotation->count;
    }
    int count = 0;
    for (int i = 0; i < rotation->count; i++) {
        if (!ballast_member_of(rotation->candidates[i])->health.spared) {
            roster->scratch[count++] = rotation->candidates[i];
        }
    }
    return count;
}

static int list_candidates(search_t *search, apr_uint64_t steady, ballast_candidate_t ***list)
{
    ballast_roster_t *roster = search->roster;
    const ballast_criteria_t *criteria = search->criteria;
    *list = roster->scratch;
    if (!criteria->exceptions.tried_count && (search->group || roster->open.count)) {
        return list_for_first_attempt(search, steady, list);
    }
    int count = list_for_later_attempt(search, steady);
    if (!count && !criteria->resent && criteria->group) {
        count = ballast_roster_collect_faulty(roster, criteria->group, &criteria->exceptions,
                                              search->now, search->forced, *list);
    }
    return count || criteria->resent
               ? count
               : ballast_roster_collect_faulty(roster, BALLAST_ALL_OPEN, &criteria->exceptions,
                                               search->now, search->forced, *list);
}

static ballast_decision_t place_anew(search_t *search, const ballast_claim_t *claim)
{
    /* A key or a cookie of our own already keeps the session in one place. */
    bool by_id = claim && *claim->id && *claim->route && !search->criteria->key &&
                 !*search->criteria->settings->affinitycookie;
    ballast_candidate_t **candidates;
    int count = list_candidates(search, by_id ? ballast_hash(claim->id) : 0, &candidates);
    ballast_decision_t decision = {.reason = BALLAST_NONE_USABLE};
    if (count && by_id) {
        decision.reason = BALLAST_BY_SESSION_ID;
        decision.member = settle(candidates, count, claim->id);
    } else if (count) {
        decision = rank(search, candidates, count);
    }
    decision.claim = claim;
    decision.part = search->part;
    return decision;
}

ballast_decision_t ballast_select(ballast_roster_t *roster, const ballast_criteria_t *criteria,
                                  apr_time_t now)
{
    search_t search = {roster, criteria, now, .rotation = &roster->open};
    search.group = criteria->group ? ballast_roster_group(roster, criteria->group, now) : NULL;
    search.forced = criteria->settings->forcerecovery && !roster->open.count && !search.group;
    ballast_decision_t decision = follow_session(&search);
    if (decision.reason == BALLAST_NONE_USABLE && criteria->affinity) {
        decision = follow_affinity(&search, decision.claim);
    }
    bool bound = decision.reason == BALLAST_ROUTE_UNUSABLE && criteria->settings->nofailover;
    if (!decision.member && !bound) {
        decision = place_anew(&search, decision.claim);
    }
    if (decision.member && !ballast_member_has_room_for(decision.member, &criteria->exceptions)) {
        decision.reason = BALLAST_ALL_BUSY;
    }
    return decision;
}
