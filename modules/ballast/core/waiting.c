#include "core/waiting.h"

#include "core/queue.h"

/* The supervisor notices within this time that a process has died, and begins to replace it. */
#define REPLACED_WITHIN apr_time_from_sec(1)

#define USUAL_MOST_PARKED 10000

/* Whether a request that has failed on every process of a full pool should stop hoping for a new
 * one. */
static bool no_process_will_come(const ballast_reservation_t *reservation, apr_time_t now)
{
    const ballast_spawning_t *spawning = &reservation->roster->balancer->spawning;
    return reservation->roster->open.count && !spawning->has_room && !spawning->starting &&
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
        if (reservation->roster->balancer->spawning.enabled &&
            !reservation->roster->balancer->spawning.is_closed) {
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

/* The lease has been counted as waiting already. */
static bool finds_room(const ballast_reservation_t *reservation)
{
    ballast_roster_t *roster = reservation->roster;
    const ballast_balancer_t *balancer = roster->balancer;
    apr_int64_t most = reservation->criteria.settings->maxqueue;
    bool fits_its_kind = reservation->parks
                             ? most != BALLAST_AUTO || balancer->parked <= USUAL_MOST_PARKED
                             : leaves_threads(roster->board, balancer, most);
    if (fits_its_kind && (most == BALLAST_AUTO || balancer->waiting <= most)) {
        return true;
    }
    return balancer->has_priorities && reservation->criteria.priority > BALLAST_LOW &&
           ballast_queue_displace(roster, reservation->lease, !fits_its_kind);
}

static bool join_queue(ballast_reservation_t *reservation, apr_time_t now)
{
    ballast_balancer_t *balancer = reservation->roster->balancer;
    balancer->parked += reservation->parks;
    balancer->waiting++;
    if (!finds_room(reservation)) {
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
static void state_terms(ballast_reservation_t *reservation)
{
    ballast_lease_t *lease = reservation->lease;
    const ballast_member_t *own = reservation->decision.member;
    const ballast_exceptions_t *exceptions = &reservation->criteria.exceptions;
    lease->member = own ? ballast_member_slot(reservation->roster->board, own) : BALLAST_NO_SLOT;
    lease->priority = reservation->criteria.priority;
    lease->group = reservation->criteria.group;
    lease->part = reservation->criteria.part = reservation->decision.part;
    lease->overflows = reservation->criteria.settings->overflow && !exceptions->tried_count;
    for (int i = 0; i < BALLAST_MOST_AVOIDED; i++) {
        int latest = exceptions->tried_count - 1 - i;
        lease->avoided[i] = latest >= 0 ? exceptions->tried[latest] : 0;
    }
}

ballast_lease_status_t ballast_wait_or_refuse(ballast_reservation_t *reservation, apr_time_t now)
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
