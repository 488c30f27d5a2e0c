#include "core/lease_table.h"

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

ballast_lease_t *ballast_lease_claim(const ballast_roster_t *roster)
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

void ballast_lease_set_stream(ballast_lease_t *lease, ballast_member_t *member,
                              ballast_stream_t stream)
{
    if (lease->stream != stream) {
        ballast_count_stream(member, lease->stream, -1);
        ballast_count_stream(member, stream, 1);
        lease->stream = stream;
    }
}

void ballast_lease_end_trial(ballast_roster_t *roster, ballast_lease_t *lease,
                             ballast_member_t *member)
{
    if (lease->trial) {
        lease->trial = false;
        member->health.trials--;
        roster->balancer->states_epoch++;
    }
}

void ballast_lease_stop_awaiting(ballast_lease_t *lease, ballast_member_t *member)
{
    if (lease->unanswered) {
        lease->unanswered = false;
        member->candidate.unanswered--;
        member->candidate.unanswered_since -= (apr_uint64_t)lease->started;
    }
}

void ballast_lease_give_up(ballast_roster_t *roster, ballast_lease_t *lease)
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
        ballast_lease_stop_awaiting(lease, member);
        ballast_lease_end_trial(roster, lease, member);
        ballast_lease_set_stream(lease, member, BALLAST_NO_STREAM);
    }
    free_lease(roster->board, lease);
}

apr_uint32_t ballast_leases_on_side(const ballast_roster_t *roster, ballast_rollout_side_t side,
                                    apr_time_t from, apr_time_t until)
{
    ballast_board_t *board = roster->board;
    apr_uint32_t balancer = ballast_balancer_slot(board, roster->balancer);
    apr_uint32_t count = 0;
    for (apr_uint32_t slot = 0, slots = ballast_lease_slots(board); slot < slots; slot++) {
        const ballast_lease_t *lease = &board->leases[slot];
        count += lease->state == BALLAST_LEASE_HELD && lease->balancer == balancer &&
                 lease->side == side && lease->started >= from && lease->started < until;
    }
    return count;
}
