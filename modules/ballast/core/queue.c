#include "core/queue.h"

#include "core/health.h"
#include "core/state.h"

void ballast_grant(ballast_roster_t *roster, ballast_lease_t *lease, ballast_member_t *member,
                   apr_time_t now)
{
    if (lease->state == BALLAST_LEASE_WAITING) {
        roster->balancer->waiting--;
    }
    lease->member = ballast_member_slot(roster->board, member);
    lease->trial = ballast_health_note_grant(roster->balancer, member, now);
    lease->unanswered = true;
    lease->started = now;
    atomic_store_explicit(&lease->state, BALLAST_LEASE_HELD, memory_order_release);

    roster->balancer->busy++;
    roster->balancer->grants++;
    member->candidate.busy++;
    member->candidate.unanswered++;
    member->candidate.unanswered_since += (apr_uint64_t)now;
    member->counters.elected++;
    member->counters.sticky += lease->sticky;
}

static ballast_member_t *emptiest_with_room(ballast_candidate_t *const *candidates, int count,
                                            const ballast_exceptions_t *exceptions)
{
    ballast_candidate_t *best = NULL;
    for (int i = 0; i < count; i++) {
        ballast_candidate_t *candidate = candidates[i];
        if (ballast_member_has_room(ballast_member_of(candidate)) &&
            !ballast_was_tried(exceptions, ballast_member_of(candidate)) &&
            (!best || (apr_uint64_t)candidate->busy * best->weight <
                          (apr_uint64_t)best->busy * candidate->weight)) {
            best = candidate;
        }
    }
    return best ? ballast_member_of(best) : NULL;
}

/* The places that are free for any waiter. Standbys are looked at only once one asks. */
typedef struct {
    ballast_member_t *active, *standby;
    bool knows_standby;
} places_t;

static ballast_member_t *standby_place(ballast_roster_t *roster, places_t *places, apr_time_t now)
{
    if (!places->knows_standby) {
        int count = ballast_roster_collect_overflow(roster, NULL, now, roster->scratch);
        places->standby = emptiest_with_room(roster->scratch, count, NULL);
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
        return still_ours && ballast_member_has_room(own) && ballast_member_keeps_sessions(own, now)
                   ? own
                   : NULL;
    }
    if (*waiter->avoided && places->active) {
        return emptiest_with_room(roster->candidates, roster->candidate_count,
                                  &(ballast_exceptions_t){waiter->avoided, BALLAST_MOST_AVOIDED});
    }
    return places->active || !waiter->overflows ? places->active
                                                : standby_place(roster, places, now);
}

static bool serve_one(ballast_roster_t *roster, apr_time_t now)
{
    ballast_board_t *board = roster->board;
    apr_uint32_t balancer = ballast_balancer_slot(board, roster->balancer);
    places_t places = {.active =
                           emptiest_with_room(roster->candidates, roster->candidate_count, NULL)};
    ballast_lease_t *first = NULL;
    ballast_member_t *given = NULL;
    for (apr_uint32_t slot = 0, slots = ballast_lease_slots(board); slot < slots; slot++) {
        ballast_lease_t *lease = &board->leases[slot];
        ballast_member_t *place;
        if (lease->state == BALLAST_LEASE_WAITING && lease->balancer == balancer &&
            (!first || lease->ticket < first->ticket) &&
            (place = place_for(roster, lease, &places, now))) {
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
    ballast_word_wake(&first->state);
    return true;
}

void ballast_queue_serve(ballast_roster_t *roster, apr_time_t now)
{
    while (roster->balancer->waiting) {
        ballast_roster_refresh(roster, now);
        if (!serve_one(roster, now)) {
            break;
        }
    }
}
