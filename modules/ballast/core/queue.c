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
    lease->side = BALLAST_NO_SIDE;
    lease->started = now;
    atomic_store_explicit(&lease->last_read, 0, memory_order_relaxed);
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
    if (lease->sticky) {
        member->counters.sticky++;
        member->symptoms.last_sticky = now;
    }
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
    const ballast_rotation_t *rotation;
    ballast_exceptions_t kind;
    ballast_member_t *active, *standby;
    bool knows_standby;
} places_t;

/* With more kinds of waiters than this, the last entry is worked out again and again. */
#define KINDS 16

/* The split may have come, or changed, since it began to wait. */
static const ballast_rotation_t *part_for(ballast_roster_t *roster, ballast_lease_t *waiter)
{
    if (!roster->serving) {
        return &roster->open;
    }
    const ballast_rotation_t *dealt = ballast_roster_part(roster, waiter->part);
    if (!dealt) {
        int part =
            ballast_parts_deal(&roster->grouping, roster->serving, roster->balancer->tickets, 0);
        dealt = &roster->parts[part];
        waiter->part = dealt->scope;
    }
    return dealt;
}

static places_t *places_for(ballast_roster_t *roster, ballast_lease_t *waiter,
                            places_t known[KINDS], apr_time_t now)
{
    const ballast_rotation_t *rotation = ballast_roster_group(roster, waiter->group, now);
    rotation = rotation ? rotation : part_for(roster, waiter);
    bool asks_stream = waiter->stream != BALLAST_NO_STREAM;
    places_t *places = known;
    for (; places->rotation && places < known + KINDS - 1; places++) {
        if (places->rotation == rotation && places->kind.asks_stream == asks_stream) {
            return places;
        }
    }
    *places = (places_t){rotation, .kind.asks_stream = asks_stream};
    places->active = emptiest_with_room(rotation->candidates, rotation->count, &places->kind);
    return places;
}

static ballast_member_t *standby_place(ballast_roster_t *roster, places_t *places, apr_time_t now)
{
    if (!places->knows_standby) {
        int count = ballast_roster_collect_overflow(roster, places->rotation->scope, &places->kind,
                                                    now, roster->scratch);
        places->standby = emptiest_with_room(roster->scratch, count, &places->kind);
        places->knows_standby = true;
    }
    return places->standby;
}

static ballast_member_t *place_for(ballast_roster_t *roster, ballast_lease_t *waiter,
                                   places_t known[KINDS], apr_time_t now)
{
    ballast_member_t *own = ballast_member_at(roster->board, waiter->member);
    ballast_exceptions_t terms = {waiter->avoided, BALLAST_MOST_AVOIDED,
                                  waiter->stream != BALLAST_NO_STREAM};
    if (own) {
        bool still_ours = own->balancer == waiter->balancer;
        return still_ours && ballast_member_has_room_for(own, &terms) &&
                       ballast_member_keeps_sessions(own, now) &&
                       !ballast_is_barred(roster, own, waiter->group)
                   ? own
                   : NULL;
    }
    places_t *places = places_for(roster, waiter, known, now);
    if (*waiter->avoided && places->active) {
        return emptiest_with_room(places->rotation->candidates, places->rotation->count, &terms);
    }
    return places->active || !waiter->overflows ? places->active
                                                : standby_place(roster, places, now);
}

static bool comes_before(const ballast_lease_t *one, const ballast_lease_t *other)
{
    return one->priority != other->priority ? one->priority > other->priority
                                            : one->ticket < other->ticket;
}

static void wake(ballast_board_t *board, ballast_lease_t *waiter)
{
    if (waiter->parks) {
        ballast_word_ring(&board->header->bell);
    } else {
        ballast_word_wake(&waiter->state);
    }
}

bool ballast_queue_displace(ballast_roster_t *roster, const ballast_lease_t *newcomer,
                            bool of_its_kind)
{
    ballast_board_t *board = roster->board;
    ballast_lease_t *last = NULL;
    for (apr_uint32_t slot = 0, slots = ballast_lease_slots(board); slot < slots; slot++) {
        ballast_lease_t *lease = &board->leases[slot];
        if (lease->state == BALLAST_LEASE_WAITING && lease->balancer == newcomer->balancer &&
            lease->priority < newcomer->priority &&
            (!of_its_kind || lease->parks == newcomer->parks) &&
            (!last || comes_before(last, lease))) {
            last = lease;
        }
    }
    if (!last || !ballast_lock_is_held(&roster->balancer->lock, board->pid)) {
        return false;
    }
    roster->balancer->waiting--;
    roster->balancer->parked -= last->parks;
    last->state = BALLAST_LEASE_DISPLACED;
    wake(board, last);
    return true;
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
    places_t known[KINDS] = {0};
    ballast_lease_t *first = NULL;
    ballast_member_t *given = NULL;
    for (apr_uint32_t slot = 0, slots = ballast_lease_slots(board); slot < slots; slot++) {
        ballast_lease_t *lease = &board->leases[slot];
        ballast_member_t *place;
        if (lease->state == BALLAST_LEASE_WAITING && lease->balancer == balancer &&
            (!first || comes_before(lease, first)) &&
            (place = place_for(roster, lease, known, now))) {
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
    wake(board, first);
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
