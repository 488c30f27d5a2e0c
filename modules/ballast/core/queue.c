#include "core/queue.h"

#include "core/health.h"
#include "core/state.h"

void ballast_grant(ballast_roster_t *roster, ballast_lease_t *lease, ballast_member_t *member,
                   apr_time_t now)
{
    if (lease->state == BALLAST_LEASE_WAITING) {
        roster->balancer->waiting--;
        roster->balancer->parked -= lease->parks;
    }
    lease->member = ballast_member_slot(roster->board, member);
    lease->trial = ballast_health_note_grant(roster->balancer, member, now);
    lease->unanswered = true;
    lease->started = now;
    atomic_store_explicit(&lease->closing, 0, memory_order_relaxed);
    atomic_store_explicit(&lease->is_closed, false, memory_order_relaxed);
    atomic_store_explicit(&lease->state, BALLAST_LEASE_HELD, memory_order_release);

    roster->balancer->busy++;
    roster->balancer->grants++;
    member->candidate.busy++;
    member->candidate.unanswered++;
    member->candidate.unanswered_since += (apr_uint64_t)now;
    if (lease->stream) {
        ballast_count_stream(member, lease->stream, 1);
    }
    member->counters.elected++;
    member->counters.sticky += lease->sticky;
}

static ballast_member_t *emptiest_with_room(ballast_candidate_t *const *candidates, int count,
                                            const ballast_exceptions_t *exceptions)
{
    ballast_candidate_t *best = NULL;
    for (int i = 0; i < count; i++) {
        ballast_candidate_t *candidate = candidates[i];
        if (ballast_member_has_room_for(ballast_member_of(candidate), exceptions) &&
            !ballast_was_tried(exceptions, ballast_member_of(candidate)) &&
            (!best || (apr_uint64_t)candidate->busy * best->weight <
                          (apr_uint64_t)best->busy * candidate->weight)) {
            best = candidate;
        }
    }
    return best ? ballast_member_of(best) : NULL;
}

/* The places that are free for any waiter of one kind. Each is looked for only once one asks. */
typedef struct {
    ballast_exceptions_t kind;
    ballast_member_t *active, *standby;
    bool knows_active, knows_standby;
} places_t;

static ballast_member_t *active_place(const ballast_roster_t *roster, places_t *places)
{
    if (!places->knows_active) {
        places->active =
            emptiest_with_room(roster->candidates, roster->candidate_count, &places->kind);
        places->knows_active = true;
    }
    return places->active;
}

static ballast_member_t *standby_place(ballast_roster_t *roster, places_t *places, apr_time_t now)
{
    if (!places->knows_standby) {
        int count = ballast_roster_collect_overflow(roster, &places->kind, now, roster->scratch);
        places->standby = emptiest_with_room(roster->scratch, count, &places->kind);
        places->knows_standby = true;
    }
    return places->standby;
}

static ballast_member_t *place_for(ballast_roster_t *roster, const ballast_lease_t *waiter,
                                   places_t *places, apr_time_t now)
{
    ballast_member_t *own = ballast_member_at(roster->board, waiter->member);
    if (own) {
        bool still_ours = own->balancer == waiter->balancer;
        return still_ours && ballast_member_has_room_for(own, &places->kind) &&
                       ballast_member_keeps_sessions(own, now)
                   ? own
                   : NULL;
    }
    ballast_member_t *active = active_place(roster, places);
    if (*waiter->avoided && active) {
        return emptiest_with_room(roster->candidates, roster->candidate_count,
                                  &(ballast_exceptions_t){waiter->avoided, BALLAST_MOST_AVOIDED,
                                                          places->kind.asks_stream});
    }
    return active || !waiter->overflows ? active : standby_place(roster, places, now);
}

/* Saves a look through what may be thousands of leases. */
static bool has_any_room(const ballast_roster_t *roster, apr_time_t now)
{
    for (int i = 0; i < roster->count; i++) {
        if (ballast_member_has_room(roster->members[i]) &&
            ballast_member_keeps_sessions(roster->members[i], now)) {
            return true;
        }
    }
    return false;
}

static bool serve_one(ballast_roster_t *roster, apr_time_t now)
{
    ballast_board_t *board = roster->board;
    apr_uint32_t balancer = ballast_balancer_slot(board, roster->balancer);
    places_t places[] = {{.kind.asks_stream = false}, {.kind.asks_stream = true}};
    ballast_lease_t *first = NULL;
    ballast_member_t *given = NULL;
    for (apr_uint32_t slot = 0, slots = ballast_lease_slots(board); slot < slots; slot++) {
        ballast_lease_t *lease = &board->leases[slot];
        ballast_member_t *place;
        if (lease->state == BALLAST_LEASE_WAITING && lease->balancer == balancer &&
            (!first || lease->ticket < first->ticket) &&
            (place = place_for(roster, lease, &places[lease->stream != 0], now))) {
            first = lease;
            given = place;
        }
    }

    /* If this process was stopped during the scan and lost the lock, the waiter may be long gone.
     */
    if (!first || !ballast_lock_is_held(&roster->balancer->lock, board->pid)) {
        return false;
    }
    ballast_grant(roster, first, given, now);
    if (first->parks) {
        ballast_word_ring(&board->header->bell);
    } else {
        ballast_word_wake(&first->state);
    }
    return true;
}

void ballast_queue_serve(ballast_roster_t *roster, apr_time_t now)
{
    while (roster->balancer->waiting) {
        ballast_roster_refresh(roster, now);
        if (!has_any_room(roster, now) || !serve_one(roster, now)) {
            break;
        }
    }
}
