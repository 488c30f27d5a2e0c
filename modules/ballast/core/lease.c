#include "core/lease.h"

#include "core/budget.h"
#include "core/diagnosis.h"
#include "core/health.h"
#include "core/lease_table.h"
#include "core/queue.h"
#include "core/state.h"
#include "core/text.h"
#include "core/values.h"
#include "core/waiting.h"

/* How many times longer a run of failures must be, to tell one member from another. */
#define FAR_LESS 4

static ballast_lease_status_t decide(ballast_reservation_t *reservation, apr_time_t now)
{
    ballast_roster_t *roster = reservation->roster;
    ballast_lease_t *lease = reservation->lease;
    ballast_decision_t *decision = &reservation->decision;

    /* A time out may have ended since the last change, and the waiters come first. */
    ballast_queue_serve(roster, now);
    ballast_roster_refresh(roster, now);
    if (lease->state == BALLAST_LEASE_HELD) {
        decision->reason = BALLAST_BY_QUEUE;
        decision->member = &roster->board->members[lease->member];
        return BALLAST_GRANTED;
    }
    if (lease->state == BALLAST_LEASE_DISPLACED) {
        decision->reason = BALLAST_DISPLACED;
        return BALLAST_REFUSED;
    }

    if (lease->state == BALLAST_LEASE_WAITING) {
        reservation->criteria.part = lease->part;
    }
    *decision = ballast_select(roster, &reservation->criteria, now);
    lease->sticky = decision->sticky;
    lease->stream =
        reservation->criteria.exceptions.asks_stream ? BALLAST_STREAM_ASKED : BALLAST_NO_STREAM;
    lease->parks = reservation->parks;
    if (ballast_reason_is_refusal(decision->reason)) {
        return ballast_wait_or_refuse(reservation, now);
    }
    ballast_grant(roster, lease, decision->member, now);
    return BALLAST_GRANTED;
}

/* A retry is worth its load if it leaves a member that has been blamed for one that fails far less.
 * Any other is risked only while few have been in vain. */
static bool is_futile(const ballast_reservation_t *reservation, apr_time_t now)
{
    ballast_roster_t *roster = reservation->roster;
    const ballast_criteria_t *criteria = &reservation->criteria;
    if (!ballast_retries_are_futile(roster->balancer, criteria->settings, now)) {
        return false;
    }
    const ballast_member_t *last = ballast_roster_with_id(
        roster, criteria->exceptions.tried[criteria->exceptions.tried_count - 1]);
    bool blamed = !last || last->health.fault || last->health.failures;
    apr_int64_t least = ballast_least_failing(roster, criteria, now);
    bool far_less = !least || (last && least * FAR_LESS < last->health.failing);
    return least >= 0 && !(blamed && far_less);
}

/* Counts a new request. Returns false, with the reason in `decision`, for a retry or a hedge too
 * many. */
static bool charge(ballast_reservation_t *reservation, apr_time_t now)
{
    ballast_balancer_t *balancer = reservation->roster->balancer;
    if (!reservation->criteria.exceptions.tried_count) {
        balancer->counters.requests += !reservation->criteria.is_error_page;
        ballast_history_at(&balancer->history, now)->requests +=
            !reservation->criteria.is_error_page;
    } else if (reservation->criteria.is_hedge &&
               (balancer->waiting || ballast_members_are_crowded(&balancer->hedging) ||
                !ballast_hedging_allows(&balancer->history, reservation->criteria.settings, now))) {
        reservation->decision = (ballast_decision_t){.reason = BALLAST_OVER_BUDGET};
        return false;
    } else if (reservation->is_retry &&
               !ballast_budget_has_room(balancer, reservation->criteria.settings, now)) {
        balancer->counters.retriesdenied++;
        reservation->decision = (ballast_decision_t){.reason = BALLAST_OVER_BUDGET};
        return false;
    } else if (reservation->is_retry && is_futile(reservation, now)) {
        balancer->counters.retriesfutile++;
        reservation->decision = (ballast_decision_t){.reason = BALLAST_RETRY_FUTILE};
        return false;
    }
    return true;
}

static void count_as_wasted(ballast_reservation_t *reservation, apr_time_t now)
{
    if (reservation->is_retry && !reservation->is_wasted) {
        reservation->is_wasted = true;
        ballast_history_at(&reservation->roster->balancer->history, now)->wasted++;
    }
}

/* Requests that a rule has placed, and later attempts, are no fair sample of the traffic. */
static void plan_observation(ballast_reservation_t *reservation)
{
    const ballast_roster_t *roster = reservation->roster;
    const ballast_canary_t *canary = &roster->balancer->canary;
    reservation->is_observed = canary->state == BALLAST_RUNNING && !reservation->criteria.group &&
                               !reservation->criteria.exceptions.tried_count;
    reservation->observation.is_canary = reservation->decision.member->group == canary->group;
    reservation->observation.is_comparable =
        roster->on_trial && roster->on_trial != roster->serving;
    if (reservation->is_observed) {
        reservation->lease->side =
            reservation->observation.is_canary ? BALLAST_CANARY_SIDE : BALLAST_REST_SIDE;
    }
}

static void observe(ballast_reservation_t *reservation, const ballast_outcome_t *outcome)
{
    ballast_balancer_t *balancer = reservation->roster->balancer;
    ballast_observation_t *seen = &reservation->observation;
    seen->status = outcome->status;

    /* A small share leaves a group's connections idle, so it has to make far more of them. */
    seen->latency = outcome->latency - outcome->setup_time;
    seen->is_error =
        outcome->status >= 500 || ballast_result_is_failure(outcome->result) ||
        outcome->result == BALLAST_RESULT_CUT_SHORT ||
        ballast_list_has_status(reservation->criteria.settings->failonstatus, outcome->status);
    if (seen->is_error || outcome->status || outcome->was_deserted) {
        balancer->states_epoch += ballast_canary_observe(&balancer->canary, seen);
    }
}

/* At the end of the answer, or at the beginning of one that has no end. */
static void stop_observing(ballast_reservation_t *reservation)
{
    const ballast_observation_t *seen = &reservation->observation;
    ballast_canary_t *canary = &reservation->roster->balancer->canary;
    if (reservation->lease->side == BALLAST_CANARY_SIDE &&
        reservation->lease->started >= canary->first_began) {
        canary->served += seen->status && !seen->is_error;
    }
    reservation->lease->side = BALLAST_NO_SIDE;
}

static void note_grant(ballast_reservation_t *reservation, apr_time_t now)
{
    ballast_roster_t *roster = reservation->roster;
    ballast_member_t *member = reservation->decision.member;
    plan_observation(reservation);
    reservation->trial = reservation->lease->trial;
    reservation->started = now;
    reservation->member = (ballast_ref_t){reservation->lease->member, member->generation};
    BALLAST_COPY(reservation->route, member->live.route);
    BALLAST_COPY(reservation->name,
                 ballast_is_discovered(member->source) ? member->origin.name : "");
    reservation->tier = (ballast_tier_t){member->group, member->live.lbset};
    reservation->stream_timeout = member->live.streamtimeout;
    reservation->ignores_errors = member->live.ignoreerrors;
    reservation->was_dropping = member->health.dropping != 0;
    reservation->needs_new_connection =
        reservation->was_dropping ||
        (reservation->criteria.unrepeatable && ballast_health_take_caution(member, now));
    reservation->down_for =
        ballast_health_time_out(member, reservation->criteria.settings, BALLAST_UNREACHABLE, now);
    reservation->member_count = roster->count + (roster->balancer->spawning.enabled ? 1 : 0);
    if (reservation->is_retry) {
        roster->balancer->counters.retries++;
        ballast_history_at(&roster->balancer->history, now)->retries++;
    } else if (reservation->criteria.is_hedge) {
        ballast_history_at(&roster->balancer->history, now)->hedges++;
    } else if (reservation->criteria.exceptions.tried_count) {
        roster->balancer->counters.failovers++;
    } else if (reservation->criteria.may_be_hedged && !reservation->is_observed) {
        /* A hedge would hide from a rollout how long the first member takes. */
        reservation->load = roster->balancer->busy;
        reservation->hedge_delay =
            ballast_hedging_delay(&roster->balancer->hedging, reservation->criteria.settings);
    }

    /* Waiting for it to time out would let many more such retries begin. */
    if (member->health.failing) {
        count_as_wasted(reservation, now);
    }
}

/* A retry that finds no member leaves the request with the answer that it has. */
static void count_refusal(const ballast_reservation_t *reservation, apr_time_t now)
{
    ballast_balancer_t *balancer = reservation->roster->balancer;
    ballast_sample_t *sample = ballast_history_at(&balancer->history, now);
    if (!reservation->criteria.resent && !reservation->criteria.is_error_page) {
        balancer->counters.refused++;
        balancer->counters.refused_by_class[reservation->criteria.priority - BALLAST_LOW]++;
        sample->errors++;
        sample->refused += !reservation->criteria.exceptions.tried_count;
    }
}

ballast_lease_status_t ballast_acquire(ballast_reservation_t *reservation)
{
    ballast_roster_t *roster = reservation->roster;
    bool newcomer = !reservation->lease;
    if (newcomer && !(reservation->lease = ballast_lease_claim(roster))) {
        reservation->decision = (ballast_decision_t){.reason = BALLAST_OUT_OF_LEASES};
        return BALLAST_REFUSED;
    }

    apr_time_t now = roster->board->host.now();
    ballast_lease_status_t status = BALLAST_REFUSED;
    ballast_roster_lock(roster, now);
    if (roster->balancer->generation != reservation->generation) {
        reservation->decision = (ballast_decision_t){.reason = BALLAST_NONE_USABLE};
    } else if (!newcomer || charge(reservation, now)) {
        status = decide(reservation, now);
    }
    if (status == BALLAST_GRANTED) {
        note_grant(reservation, now);
    } else if (status == BALLAST_REFUSED) {
        count_refusal(reservation, now);
        ballast_lease_give_up(roster, reservation->lease);
        reservation->lease = NULL;
    } else {
        ballast_sample_t *sample = ballast_history_at(&roster->balancer->history, now);
        apr_uint32_t waiting = roster->balancer->waiting;
        sample->waiting = waiting > sample->waiting ? waiting : sample->waiting;
    }
    ballast_roster_unlock(roster);
    return status;
}

void ballast_await(const ballast_reservation_t *reservation, apr_interval_time_t most)
{
    apr_interval_time_t left = reservation->deadline - reservation->roster->board->host.now();
    if (left > 0) {
        ballast_word_wait(&reservation->lease->state, BALLAST_LEASE_WAITING,
                          left < most ? left : most);
    }
}

static void give_up_and_serve(ballast_roster_t *roster, ballast_lease_t *lease, apr_time_t now)
{
    ballast_lease_give_up(roster, lease);
    ballast_queue_serve(roster, now);
}

void ballast_abandon(ballast_reservation_t *reservation)
{
    apr_time_t now = reservation->roster->board->host.now();
    ballast_roster_lock(reservation->roster, now);
    give_up_and_serve(reservation->roster, reservation->lease, now);
    ballast_roster_unlock(reservation->roster);
    reservation->lease = NULL;
}

/* Once for each lease: at the first byte, or at the end if there was none. */
static void measure(ballast_reservation_t *reservation, const ballast_outcome_t *outcome,
                    apr_time_t now)
{
    ballast_roster_t *roster = reservation->roster;
    ballast_member_t *member = reservation->decision.member;
    const ballast_criteria_t *criteria = &reservation->criteria;
    ballast_measure_latency(member, outcome, now);
    ballast_count_connect(member, outcome);
    ballast_note_symptoms(roster->balancer, member, outcome, now);
    if (outcome->was_outrun && !criteria->is_hedge) {
        ballast_note_outrun(member, now);
    }
    if (reservation->is_observed) {
        observe(reservation, outcome);
    }
    roster->balancer->endings.answered += outcome->result == BALLAST_RESULT_ANSWERED;
    ballast_health_note_result(roster->board, member, outcome->result);
    if (criteria->may_be_hedged && !criteria->exceptions.tried_count && !reservation->is_observed &&
        (outcome->was_outrun || outcome->result == BALLAST_RESULT_ANSWERED)) {
        ballast_hedging_note(&roster->balancer->hedging, criteria->settings, outcome->latency,
                             reservation->load);
    }
}

void ballast_answer_begins(ballast_reservation_t *reservation, const ballast_outcome_t *outcome)
{
    ballast_roster_t *roster = reservation->roster;
    ballast_member_t *member = reservation->decision.member;
    apr_time_t now = roster->board->host.now();
    ballast_roster_lock(roster, now);
    measure(reservation, outcome, now);
    if (outcome->is_endless) {
        stop_observing(reservation);
    }
    ballast_lease_stop_awaiting(reservation->lease, member);
    ballast_lease_set_stream(reservation->lease, member,
                             outcome->is_stream ? BALLAST_STREAM_OPEN : BALLAST_NO_STREAM);
    if (reservation->trial && outcome->verdict == BALLAST_ANSWERED) {
        reservation->trial = false;
        ballast_health_judge(roster, member, reservation->criteria.settings, BALLAST_ANSWERED, true,
                             NULL);
        ballast_lease_end_trial(roster, reservation->lease, member);
    }
    ballast_queue_serve(roster, now);
    ballast_roster_unlock(roster);
}

void ballast_answer_flows(ballast_reservation_t *reservation)
{
    ballast_roster_t *roster = reservation->roster;
    ballast_balancer_lock(roster->board, roster->balancer);
    stop_observing(reservation);
    ballast_roster_unlock(roster);
}

void ballast_hedge_begins(const ballast_reservation_t *reservation)
{
    ballast_roster_t *roster = reservation->roster;
    ballast_balancer_lock(roster->board, roster->balancer);
    roster->balancer->counters.hedges++;
    ballast_roster_unlock(roster);
}

void ballast_hedge_wins(const ballast_reservation_t *reservation)
{
    ballast_roster_t *roster = reservation->roster;
    ballast_balancer_lock(roster->board, roster->balancer);
    roster->balancer->counters.hedgeswon++;
    ballast_roster_unlock(roster);
}

void ballast_reconnect(const ballast_reservation_t *reservation)
{
    ballast_roster_t *roster = reservation->roster;
    ballast_balancer_lock(roster->board, roster->balancer);
    roster->balancer->counters.reconnects++;
    ballast_health_note_stale(reservation->decision.member, roster->board->host.now());
    ballast_roster_unlock(roster);
}

bool ballast_is_still_dropping(const ballast_reservation_t *reservation)
{
    ballast_roster_t *roster = reservation->roster;
    if (!reservation->was_dropping || reservation->ignores_errors) {
        return false;
    }
    ballast_balancer_lock(roster->board, roster->balancer);
    apr_time_t since = reservation->decision.member->health.dropping;
    ballast_roster_unlock(roster);
    return since && since <= reservation->started;
}

void ballast_blame(const ballast_reservation_t *reservation, ballast_verdict_t verdict,
                   const char *reason)
{
    ballast_roster_t *roster = reservation->roster;
    ballast_member_t *member = &roster->board->members[reservation->member.slot];
    apr_time_t now = roster->board->host.now();
    ballast_roster_lock(roster, now);
    if (member->generation == reservation->member.generation) {
        ballast_health_judge(roster, member, reservation->criteria.settings, verdict,
                             reservation->trial, reason);
        ballast_queue_serve(roster, now);
    }
    ballast_roster_unlock(roster);
}

static void withhold_if_stalled(ballast_board_t *board, ballast_member_t *member)
{
    if (ballast_member_may_be_stalled(member)) {
        ballast_health_set_check(board, member, true, NULL,
                                 "it left a request unanswered, so it is replaced");
    }
}

/* The answer has been measured by its head. A page without a length that goes quiet blames no
 * member, but a rollout can tell whether the rest do the same. */
static void measure_end(ballast_reservation_t *reservation, const ballast_outcome_t *outcome,
                        apr_time_t now)
{
    ballast_balancer_t *balancer = reservation->roster->balancer;
    ballast_observation_t *seen = &reservation->observation;
    bool is_cut = outcome->result == BALLAST_RESULT_CUT_SHORT;
    if (is_cut) {
        ballast_note_cut_answer(reservation->decision.member, now);
    }
    if (reservation->is_observed && !seen->is_error &&
        (is_cut || (outcome->result == BALLAST_RESULT_WENT_QUIET && !outcome->is_endless))) {
        seen->is_error = true;
        balancer->states_epoch += ballast_canary_recant(&balancer->canary, seen);
    }
}

void ballast_release(ballast_reservation_t *reservation, const ballast_outcome_t *outcome)
{
    ballast_roster_t *roster = reservation->roster;
    ballast_member_t *member = reservation->decision.member;
    apr_time_t now = roster->board->host.now();

    ballast_roster_lock(roster, now);
    if (reservation->lease->unanswered) {
        measure(reservation, outcome, now);
    } else {
        measure_end(reservation, outcome, now);
    }
    stop_observing(reservation);
    if (ballast_result_is_failure(outcome->result)) {
        count_as_wasted(reservation, now);
    }
    ballast_count_outcome(roster->balancer, member, outcome, reservation->lease->sticky, now);
    bool hangs = outcome->was_deserted && ballast_health_note_desertion(roster->balancer, member);
    ballast_health_judge(roster, member, reservation->criteria.settings,
                         hangs ? BALLAST_FAILED : outcome->verdict, reservation->trial,
                         hangs ? "its clients give up waiting while the other members answer"
                               : outcome->reason);
    withhold_if_stalled(roster->board, member);
    give_up_and_serve(roster, reservation->lease, now);
    ballast_roster_unlock(roster);
    reservation->lease = NULL;
}

/* The holder of a carried lease knows only the former scoreboard, and returns it there. */
static bool is_orphan(const ballast_board_t *board, apr_uint32_t slot)
{
    const ballast_lease_t *lease = &board->leases[slot];
    if (lease->owner == BALLAST_ORPHAN) {
        return true;
    }
    return lease->carried && slot < board->former_lease_count &&
           (board->former_leases[slot].state != BALLAST_LEASE_HELD ||
            board->former_leases[slot].started != lease->started);
}

/* A spawned process may go on with a request whose child has died. */
static void reclaim(ballast_roster_t *roster, ballast_lease_t *lease)
{
    ballast_member_t *member = ballast_member_at(roster->board, lease->member);
    if (lease->owner == BALLAST_ORPHAN && lease->state == BALLAST_LEASE_HELD && lease->unanswered &&
        member && member->source == BALLAST_SOURCE_SPAWN) {
        member->counters.failed++;
        withhold_if_stalled(roster->board, member);
    }
    give_up_and_serve(roster, lease, roster->board->host.now());
}

void ballast_reclaim_orphans(ballast_board_t *board)
{
    for (apr_uint32_t slot = 0; slot < ballast_lease_slots(board); slot++) {
        ballast_lease_t *lease = &board->leases[slot];
        apr_uint32_t balancer = lease->balancer;
        bool suspect = lease->owner == BALLAST_ORPHAN || lease->carried;
        if (!suspect || !ballast_balancer_at(board, balancer)) {
            continue;
        }
        ballast_roster_t *roster = &board->rosters[balancer];
        ballast_balancer_lock(board, roster->balancer);
        if (lease->balancer == balancer && is_orphan(board, slot)) {
            reclaim(roster, lease);
        }
        ballast_roster_unlock(roster);
    }
}
