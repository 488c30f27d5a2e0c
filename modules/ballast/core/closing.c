#include "core/closing.h"

#define USUAL_GAP apr_time_from_msec(10)
#define LONGEST_USUAL_SPAN apr_time_from_sec(10)

/* Generous, for a process whose background thread was held up. */
#define NEW_FOR apr_time_from_sec(30)

/* Milliseconds that wrap around, so that they fit into a lease. Never 0. */
static apr_uint32_t stamp_of(apr_time_t time)
{
    return (apr_uint32_t)apr_time_as_msec(time) | 1;
}

/* The holder of a carried lease knows only the former scoreboard. */
static ballast_lease_t *holders_copy(const ballast_board_t *board, apr_uint32_t slot)
{
    ballast_lease_t *lease = &board->leases[slot];
    if (!lease->carried || slot >= board->former_lease_count) {
        return lease;
    }
    ballast_lease_t *former = &board->former_leases[slot];
    return former->state == BALLAST_LEASE_HELD && former->started == lease->started ? former
                                                                                    : lease;
}

static bool is_held_in(const ballast_lease_t *lease, apr_uint32_t balancer)
{
    return lease->state == BALLAST_LEASE_HELD && lease->balancer == balancer;
}

void ballast_plan_closings(ballast_board_t *board, const ballast_member_t *member,
                           apr_interval_time_t span)
{
    apr_time_t now = board->host.now();
    apr_int64_t count = member->candidate.busy;
    if (span < 0) {
        span = count * USUAL_GAP < LONGEST_USUAL_SPAN ? count * USUAL_GAP : LONGEST_USUAL_SPAN;
    }
    apr_int64_t planned = 0;
    for (apr_uint32_t slot = 0; planned < count && slot < ballast_lease_slots(board); slot++) {
        const ballast_lease_t *lease = &board->leases[slot];
        if (!is_held_in(lease, member->balancer) ||
            lease->member != ballast_member_slot(board, member)) {
            continue;
        }
        apr_time_t time = now + span * planned++ / count;
        ballast_lease_t *held = holders_copy(board, slot);
        if (!held->closing || !ballast_closing_is_due(held, time)) {
            held->closing = stamp_of(time);
        }
        board->header->last_closing = now;
    }
}

bool ballast_closings_may_be_new(const ballast_board_t *board, apr_time_t now)
{
    apr_time_t last = board->header->last_closing;
    return board->header->superseded || (last && now - last < NEW_FOR);
}

bool ballast_closing_is_due(const ballast_lease_t *lease, apr_time_t now)
{
    apr_uint32_t closing = lease->closing;
    return closing && (apr_int32_t)(stamp_of(now) - closing) >= 0;
}

const apr_uint32_t *ballast_count_closed(apr_pool_t *pool, ballast_board_t *board,
                                         ballast_balancer_t *balancer)
{
    if (!board->header->last_closing) {
        return NULL;
    }
    apr_uint32_t *counts = apr_pcalloc(pool, board->capacity.members * sizeof *counts);
    apr_uint32_t own = ballast_balancer_slot(board, balancer);
    ballast_balancer_lock(board, balancer);
    for (apr_uint32_t slot = 0; slot < ballast_lease_slots(board); slot++) {
        const ballast_lease_t *lease = &board->leases[slot];
        apr_uint32_t member = is_held_in(lease, own) ? lease->member : BALLAST_NO_SLOT;
        if (member < board->capacity.members) {
            counts[member] += holders_copy(board, slot)->is_closed != 0;
        }
    }
    ballast_balancer_unlock(board, balancer);
    return counts;
}
