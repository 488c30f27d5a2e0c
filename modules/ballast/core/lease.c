#include "core/lease.h"

#include "core/budget.h"
#include "core/health.h"
#include "core/queue.h"
#include "core/state.h"
#include "core/text.h"

/* The supervisor notices within this time that a process has died, and begins to replace it. */
#define REPLACED_WITHIN apr_time_from_sec(1)

/* How many times longer a run of failures must be, to tell one member from another. */
#define FAR_LESS 4

#define USUAL_MOST_PARKED 10000

static bool try_claim(ballast_board_t *board, apr_uint32_t slot)
{
    ballast_word_t *owner = &board->leases[slot].owner;
    apr_uint32_t nobody = 0;
    if (atomic_load_explicit(owner, memory_order_relaxed)) {
        return false;
    }
    ballast_slot_used(&board->header->leases_used, slot);
    return atomic_compare_exchange_strong(owner, &nobody, (apr_uint32_t)board->pid);
}

/* The lowest that is free, because scans run to the highest slot ever used. The hint may have
 * passed over a few, until upkeep sets it back. */
static apr_uint32_t claim_lowest(ballast_board_t *board)
{
    ballast_word_t *hint = &board->header->first_free_lease;
    apr_uint32_t first = *hint;
    apr_uint32_t count = board->capacity.leases;
    for (apr_uint32_t step = 0; step < count; step++) {
        apr_uint32_t slot = (first + step) % count;
        if (try_claim(board, slot)) {
            atomic_compare_exchange_strong(hint, &first, slot + 1);
            return slot;
        }
    }
    return count;
}

static ballast_lease_t *claim_lease(const ballast_roster_t *roster)
{
    /* A thread mostly finds the lease that it had last time free, and in its own cache. */
    static _Thread_local apr_uint32_t usual;

    ballast_board_t *board = roster->board;
    if (usual >= board->capacity.leases || !try_claim(board, usual)) {
        usual = claim_lowest(board);
    }
    if (usual == board->capacity.leases) {
        return NULL;
    }
    ballast_lease_t *lease = &board->leases[usual];
    atomic_store_explicit(&lease->balancer, ballast_balancer_slot(board, roster->balancer),
                          memory_order_relaxed);
    return lease;
}

static void free_lease(ballast_board_t *board, ballast_lease_t *lease)
{
    ballast_word_t *hint = &board->header->first_free_lease;
    apr_uint32_t slot = (apr_uint32_t)(lease - board->leases);
    atomic_store_explicit(&lease->owner, 0, memory_order_release);
    if (slot < atomic_load_explicit(hint, memory_order_relaxed)) {
        atomic_store_explicit(hint, slot, memory_order_relaxed);
    }
}

static void set_stream(ballast_lease_t *lease, ballast_member_t *member, ballast_stream_t stream)
{
    if (lease->stream != stream) {
        ballast_count_stream(member, lease->stream, -1);
        ballast_count_stream(member, stream, 1);
        lease->stream = stream;
    }
}

static void end_trial(ballast_roster_t *roster, ballast_lease_t *lease, ballast_member_t *member)
{
    if (lease->trial) {
        lease->trial = false;
        member->health.trials--;
        roster->balancer->states_epoch++;
    }
}

static void stop_awaiting_answer(ballast_lease_t *lease, ballast_member_t *member)
{
    if (lease->unanswered) {
        lease->unanswered = false;
        member->candidate.unanswered--;
        member->candidate.unanswered_since -= (apr_uint64_t)lease->started;
    }
}

static void give_up(ballast_roster_t *roster, ballast_lease_t *lease)
{
    apr_uint32_t state = lease->state;
    ballast_member_t *member = ballast_member_at(roster->board, lease->member);
    atomic_store_explicit(&lease->state, BALLAST_LEASE_IDLE, memory_order_release);
    atomic_store_explicit(&lease->carried, false, memory_order_relaxed);
    if (state == BALLAST_LEASE_WAITING) {
        roster->balancer->waiting--;
        roster->balancer->parked -= lease->parks;
    } else if (state == BALLAST_LEASE_ADMITTED) {
        roster->balancer->clients[lease->client % BALLAST_CLIENT_BUCKETS]--;
    } else if (state == BALLAST_LEASE_HELD && member) {
        roster->balancer->busy--;
        member->candidate.busy--;
        stop_awaiting_answer(lease, member);
        end_trial(roster, lease, member);
        set_stream(lease, member, BALLAST_NO_STREAM);
    }
    free_lease(roster->board, lease);
}

/* Whether a request that has failed on every process of a full pool should stop hoping for a new
 * one. */
static bool no_process_will_come(const ballast_reservation_t *reservation, apr_time_t now)
{
    const ballast_spawning_t *spawning = &reservation->roster->balancer->spawning;
    return reservation->roster->candidate_count && !spawning->has_room && !spawning->starting &&
           reservation->lease->state == BALLAST_LEASE_WAITING &&
           now - reservation->lease->started > REPLACED_WITHIN;
}

static apr_interval_time_t time_to_wait(const ballast_reservation_t *reservation, apr_time_t now)
{
    const ballast_balancer_settings_t *settings = reservation->criteria.settings;
    if (reservation->impatient) {
        return 0;
    }
    switch (reservation->decision.reason) {
    case BALLAST_ALL_BUSY:
        return settings->timeout ? settings->timeout : settings->queuetimeout;
    case BALLAST_NONE_USABLE:
        if (reservation->roster->balancer->spawning.enabled) {
            if (reservation->criteria.exceptions.tried_count &&
                no_process_will_come(reservation, now)) {
                return 0;
            }
            return settings->timeout ? settings->timeout : settings->queuetimeout;
        }
        return reservation->criteria.resent ? 0 : settings->timeout;
    default:
        return 0;
    }
}

/* Waiters that hold threads must leave enough for other requests. The balancer's own count has been
 * raised already, so that two balancers which fill the last place at once both see it taken. */
static bool leaves_threads(const ballast_board_t *board, const ballast_balancer_t *balancer,
                           apr_int64_t most)
{
    apr_int64_t everywhere = 0;
    for (apr_uint32_t slot = 0; slot < ballast_balancer_slots(board); slot++) {
        everywhere += (apr_int32_t)(board->balancers[slot].waiting - board->balancers[slot].parked);
    }
    return everywhere <= board->threads / 2 &&
           (most != BALLAST_AUTO ||
            balancer->waiting - balancer->parked <= (board->threads + 3) / 4);
}

static bool join_queue(ballast_reservation_t *reservation, apr_time_t now)
{
    ballast_balancer_t *balancer = reservation->roster->balancer;
    apr_int64_t most = reservation->criteria.settings->maxqueue;
    balancer->parked += reservation->parks;
    balancer->waiting++;
    bool fits = most == BALLAST_AUTO ? !reservation->parks || balancer->parked <= USUAL_MOST_PARKED
                                     : balancer->waiting <= most;
    if (!fits ||
        (!reservation->parks && !leaves_threads(reservation->roster->board, balancer, most))) {
        balancer->waiting--;
        balancer->parked -= reservation->parks;
        return false;
    }
    balancer->counters.queued++;
    reservation->lease->ticket = balancer->next_ticket++;
    reservation->lease->started = now;
    reservation->lease->state = BALLAST_LEASE_WAITING;
    return true;
}

/* Tells whoever serves the queue which members the waiter will take. */
static void state_terms(const ballast_reservation_t *reservation)
{
    ballast_lease_t *lease = reservation->lease;
    const ballast_member_t *own = reservation->decision.member;
    const ballast_exceptions_t *exceptions = &reservation->criteria.exceptions;
    lease->member = own ? ballast_member_slot(reservation->roster->board, own) : BALLAST_NO_SLOT;
    lease->overflows = reservation->criteria.settings->overflow && !exceptions->tried_count;
    for (int i = 0; i < BALLAST_MOST_AVOIDED; i++) {
        int latest = exceptions->tried_count - 1 - i;
        lease->avoided[i] = latest >= 0 ? exceptions->tried[latest] : 0;
    }
}

static ballast_lease_status_t wait_or_refuse(ballast_reservation_t *reservation, apr_time_t now)
{
    ballast_decision_t *decision = &reservation->decision;
    ballast_lease_t *lease = reservation->lease;
    apr_interval_time_t patience = time_to_wait(reservation, now);
    if (!patience) {
        return BALLAST_REFUSED;
    }
    reservation->deadline = reservation->deadline ? reservation->deadline : now + patience;
    state_terms(reservation);
    if (now >= reservation->deadline) {
        decision->reason = BALLAST_QUEUE_TIMEOUT;
    } else if (lease->state == BALLAST_LEASE_WAITING || join_queue(reservation, now)) {
        return BALLAST_WAIT;
    } else {
        decision->reason = BALLAST_QUEUE_FULL;
    }
    return BALLAST_REFUSED;
}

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

    *decision = ballast_select(roster, &reservation->criteria, now);
    lease->sticky = decision->sticky;
    lease->stream =
        reservation->criteria.exceptions.asks_stream ? BALLAST_STREAM_ASKED : BALLAST_NO_STREAM;
    lease->parks = reservation->parks;
    if (ballast_reason_is_refusal(decision->reason)) {
        return wait_or_refuse(reservation, now);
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
    apr_int64_t least = ballast_least_failing(roster, criteria);
    bool far_less = !least || (last && least * FAR_LESS < last->health.failing);
    return least >= 0 && !(blamed && far_less);
}

/* Counts a new request. Returns false, with the reason in `decision`, for a retry or a hedge too
 * many. */
static bool charge(ballast_reservation_t *reservation, apr_time_t now)
{
    ballast_balancer_t *balancer = reservation->roster->balancer;
    if (!reservation->criteria.exceptions.tried_count) {
        balancer->counters.requests++;
        ballast_history_at(&balancer->history, now)->requests++;
    } else if (reservation->is_hedge &&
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

static void note_grant(ballast_reservation_t *reservation, apr_time_t now)
{
    ballast_roster_t *roster = reservation->roster;
    ballast_member_t *member = reservation->decision.member;
    reservation->trial = reservation->lease->trial;
    reservation->started = now;
    reservation->member = (ballast_ref_t){reservation->lease->member, member->generation};
    BALLAST_COPY(reservation->route, member->live.route);
    BALLAST_COPY(reservation->name,
                 ballast_is_discovered(member->source) ? member->origin.name : "");
    reservation->lbset = member->live.lbset;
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
    } else if (reservation->is_hedge) {
        roster->balancer->counters.hedges++;
        ballast_history_at(&roster->balancer->history, now)->hedges++;
    } else if (reservation->criteria.exceptions.tried_count) {
        roster->balancer->counters.failovers++;
    } else if (reservation->criteria.may_be_hedged) {
        reservation->load = roster->balancer->busy;
        reservation->hedge_delay =
            ballast_hedging_delay(&roster->balancer->hedging, reservation->criteria.settings);
    }

    /* Waiting for it to time out would let many more such retries begin. */
    if (member->health.failing) {
        count_as_wasted(reservation, now);
    }
}

ballast_lease_status_t ballast_acquire(ballast_reservation_t *reservation)
{
    ballast_roster_t *roster = reservation->roster;
    bool newcomer = !reservation->lease;
    if (newcomer && !(reservation->lease = claim_lease(roster))) {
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
        roster->balancer->counters.refused += !reservation->criteria.resent;
        ballast_history_at(&roster->balancer->history, now)->errors +=
            !reservation->criteria.resent;
        give_up(roster, reservation->lease);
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
    give_up(roster, lease);
    ballast_queue_serve(roster, now);
}

void ballast_dismiss(const ballast_reservation_t *reservation, ballast_lease_t *admission)
{
    apr_time_t now = reservation->roster->board->host.now();
    ballast_roster_lock(reservation->roster, now);
    give_up_and_serve(reservation->roster, admission, now);
    ballast_roster_unlock(reservation->roster);
}

void ballast_abandon(ballast_reservation_t *reservation)
{
    ballast_dismiss(reservation, reservation->lease);
    reservation->lease = NULL;
}

static bool is_at_limit(const ballast_roster_t *roster, const ballast_lease_t *own,
                        apr_int64_t limit)
{
    if (roster->balancer->clients[own->client % BALLAST_CLIENT_BUCKETS] < limit) {
        return false;
    }
    apr_int64_t admitted = 0;
    for (apr_uint32_t slot = 0, slots = ballast_lease_slots(roster->board); slot < slots; slot++) {
        const ballast_lease_t *lease = &roster->board->leases[slot];
        admitted += lease->state == BALLAST_LEASE_ADMITTED && lease->balancer == own->balancer &&
                    lease->client == own->client;
    }
    return admitted >= limit;
}

ballast_lease_t *ballast_admit(ballast_reservation_t *reservation, const char *client)
{
    ballast_roster_t *roster = reservation->roster;
    ballast_balancer_t *balancer = roster->balancer;
    ballast_lease_t *lease = claim_lease(roster);
    if (!lease) {
        reservation->decision.reason = BALLAST_OUT_OF_LEASES;
        return NULL;
    }
    apr_uint64_t hash = ballast_hash(client);
    ballast_balancer_lock(roster->board, balancer);
    lease->client = hash;
    if (is_at_limit(roster, lease, reservation->criteria.settings->clientlimit)) {
        reservation->decision.reason = BALLAST_CLIENT_LIMIT;
        balancer->counters.requests++;
        balancer->counters.clientlimited++;
        give_up(roster, lease);
        lease = NULL;
    } else {
        lease->state = BALLAST_LEASE_ADMITTED;
        balancer->clients[hash % BALLAST_CLIENT_BUCKETS]++;
    }
    ballast_roster_unlock(roster);
    return lease;
}

/* Once for each lease: at the first byte, or at the end if there was none. */
static void measure(const ballast_reservation_t *reservation, const ballast_outcome_t *outcome,
                    apr_time_t now)
{
    ballast_roster_t *roster = reservation->roster;
    ballast_member_t *member = reservation->decision.member;
    const ballast_criteria_t *criteria = &reservation->criteria;
    ballast_measure_latency(member, outcome, now);
    ballast_count_connect(member, outcome);
    roster->balancer->endings.answered += outcome->result == BALLAST_RESULT_ANSWERED;
    ballast_health_note_result(roster->board, member, outcome->result);
    if (criteria->may_be_hedged && !criteria->exceptions.tried_count &&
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
    stop_awaiting_answer(reservation->lease, member);
    set_stream(reservation->lease, member,
               outcome->is_stream ? BALLAST_STREAM_OPEN : BALLAST_NO_STREAM);
    if (reservation->trial && outcome->verdict == BALLAST_ANSWERED) {
        reservation->trial = false;
        ballast_health_judge(roster, member, reservation->criteria.settings, BALLAST_ANSWERED, true,
                             NULL);
        end_trial(roster, reservation->lease, member);
    }
    ballast_queue_serve(roster, now);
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

void ballast_release(ballast_reservation_t *reservation, const ballast_outcome_t *outcome)
{
    ballast_roster_t *roster = reservation->roster;
    ballast_member_t *member = reservation->decision.member;
    apr_time_t now = roster->board->host.now();

    ballast_roster_lock(roster, now);
    if (reservation->lease->unanswered) {
        measure(reservation, outcome, now);
    }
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
