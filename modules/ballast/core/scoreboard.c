#include "core/scoreboard.h"

#include <stdlib.h>
#include <string.h>

#define PARENT_PATIENCE apr_time_from_sec(10)

/* A turn takes microseconds. This leaves requests waiting for less than a second. */
#define LONGEST_TURN apr_time_from_msec(700)

static apr_uint32_t at_most(apr_uint32_t value, apr_uint32_t limit)
{
    return value < limit ? value : limit;
}

apr_uint32_t ballast_balancer_slots(const ballast_board_t *board)
{
    return at_most(board->header->balancers_used, board->capacity.balancers);
}

apr_uint32_t ballast_member_slots(const ballast_board_t *board)
{
    return at_most(board->header->members_used, board->capacity.members);
}

apr_uint32_t ballast_lease_slots(const ballast_board_t *board)
{
    return at_most(board->header->leases_used, board->capacity.leases);
}

int ballast_discovery_count(const ballast_balancer_t *balancer)
{
    apr_uint32_t count = *(const volatile apr_uint32_t *)&balancer->discovery_count;
    return count < BALLAST_MAX_DISCOVERIES ? (int)count : BALLAST_MAX_DISCOVERIES;
}

void ballast_slot_used(ballast_word_t *used, apr_uint32_t slot)
{
    apr_uint32_t seen = *used;
    while (seen <= slot && !atomic_compare_exchange_weak(used, &seen, slot + 1)) {
    }
}

ballast_balancer_t *ballast_balancer_at(const ballast_board_t *board, apr_uint32_t slot)
{
    return slot < board->capacity.balancers ? &board->balancers[slot] : NULL;
}

ballast_member_t *ballast_member_at(const ballast_board_t *board, apr_uint32_t slot)
{
    return slot < board->capacity.members ? &board->members[slot] : NULL;
}

apr_uint32_t ballast_balancer_slot(const ballast_board_t *board, const ballast_balancer_t *balancer)
{
    return (apr_uint32_t)(balancer - board->balancers);
}

apr_uint32_t ballast_member_slot(const ballast_board_t *board, const ballast_member_t *member)
{
    return (apr_uint32_t)(member - board->members);
}

void *ballast_member_extension(const ballast_board_t *board, apr_uint32_t slot)
{
    return board->extensions + (apr_size_t)slot * board->capacity.extension_size;
}

static int by_position(const void *one, const void *other)
{
    apr_uint64_t a = (*(ballast_member_t *const *)one)->position;
    apr_uint64_t b = (*(ballast_member_t *const *)other)->position;
    return (a > b) - (a < b);
}

void ballast_members_sort(ballast_member_t **members, int count)
{
    qsort(members, (size_t)count, sizeof(void *), by_position);
}

void ballast_count_stream(ballast_member_t *member, ballast_stream_t stream, int change)
{
    const ballast_member_settings_t *live = &member->live;
    member->streams += stream == BALLAST_STREAM_OPEN ? (apr_uint32_t)change : 0;
    member->streams_asked += stream == BALLAST_STREAM_ASKED ? (apr_uint32_t)change : 0;
    apr_int64_t exempt = member->streams < live->maxstreams ? member->streams : live->maxstreams;
    member->candidate.limit = live->maxbusy ? (apr_uint32_t)(live->maxbusy + exempt) : 0;
}

void ballast_balancer_recount(ballast_board_t *board, ballast_balancer_t *balancer)
{
    apr_uint32_t own = ballast_balancer_slot(board, balancer);
    for (apr_uint32_t slot = 0; slot < ballast_member_slots(board); slot++) {
        ballast_member_t *member = &board->members[slot];
        if (member->balancer == own) {
            member->candidate.busy = 0;
            member->candidate.unanswered = 0;
            member->candidate.unanswered_since = 0;
            member->health.trials = 0;
            member->streams = member->streams_asked = 0;
            ballast_count_stream(member, BALLAST_NO_STREAM, 0);
        }
    }
    balancer->waiting = 0;
    balancer->parked = 0;
    balancer->busy = 0;
    memset(balancer->clients, 0, sizeof balancer->clients);
    for (apr_uint32_t slot = 0; slot < ballast_lease_slots(board); slot++) {
        ballast_lease_t *lease = &board->leases[slot];
        apr_uint32_t state = lease->state;
        if (state == BALLAST_LEASE_IDLE || lease->balancer != own) {
            continue;
        }
        ballast_member_t *member = ballast_member_at(board, lease->member);
        balancer->waiting += state == BALLAST_LEASE_WAITING;
        balancer->parked += state == BALLAST_LEASE_WAITING && lease->parks;
        balancer->clients[lease->client % BALLAST_CLIENT_BUCKETS] +=
            state == BALLAST_LEASE_ADMITTED;
        if (state == BALLAST_LEASE_HELD && member) {
            balancer->busy++;
            member->candidate.busy++;
            member->candidate.unanswered += lease->unanswered;
            member->candidate.unanswered_since +=
                lease->unanswered ? (apr_uint64_t)lease->started : 0;
            member->health.trials += lease->trial;
            ballast_count_stream(member, lease->stream, 1);
        }
    }
    balancer->members_epoch++;
}

static _Thread_local int locks_held;

static void take_shared_lock(ballast_board_t *board, const ballast_guard_t *guard, bool was_lost)
{
    ballast_patience_t patience = guard->patience;
    patience.in_all = board->is_parent ? PARENT_PATIENCE : 0;
    ballast_takeover_t takeover = ballast_lock(guard->shared, board->pid, patience);
    if (!takeover.orderly || was_lost) {
        guard->repair(board, guard->balancer);
    }
    if (takeover.stalled && guard->balancer && board->host.on_stall) {
        board->host.on_stall(ballast_balancer_slot(board, guard->balancer), takeover.stalled);
    }
}

void ballast_guard_enter(ballast_board_t *board, const ballast_guard_t *guard)
{
    locks_held++;
    ballast_lock(guard->own, board->pid, (ballast_patience_t){0});
    take_shared_lock(board, guard, false);
}

void ballast_guard_leave(ballast_board_t *board, const ballast_guard_t *guard)
{
    if (!ballast_unlock(guard->shared, board->pid)) {
        take_shared_lock(board, guard, true);
        ballast_unlock(guard->shared, board->pid);
    }
    ballast_unlock(guard->own, board->pid);
    locks_held--;
    ballast_board_settle(board);
}

void ballast_board_settle(const ballast_board_t *board)
{
    if (!locks_held && board->host.on_unlocked) {
        board->host.on_unlocked();
    }
}

static ballast_guard_t guard_of(ballast_board_t *board, ballast_balancer_t *balancer)
{
    return (ballast_guard_t){&balancer->lock,
                             &board->own_locks[ballast_balancer_slot(board, balancer)],
                             {.one_turn = LONGEST_TURN},
                             ballast_balancer_recount,
                             balancer};
}

void ballast_balancer_lock(ballast_board_t *board, ballast_balancer_t *balancer)
{
    ballast_guard_t guard = guard_of(board, balancer);
    ballast_guard_enter(board, &guard);
}

void ballast_balancer_unlock(ballast_board_t *board, ballast_balancer_t *balancer)
{
    ballast_guard_t guard = guard_of(board, balancer);
    ballast_guard_leave(board, &guard);
}

void ballast_board_forget(ballast_board_t *board, pid_t dead)
{
    for (int role = 0; role < BALLAST_ROLES; role++) {
        apr_uint32_t holder = (apr_uint32_t)dead;
        atomic_compare_exchange_strong(&board->header->roles[role].holder, &holder, 0);
    }
    ballast_lock_forget(&board->header->edit_lock, dead);
    for (apr_uint32_t slot = 0; slot < ballast_balancer_slots(board); slot++) {
        ballast_lock_forget(&board->balancers[slot].lock, dead);
    }
    for (apr_uint32_t slot = 0; slot < ballast_lease_slots(board); slot++) {
        apr_uint32_t owner = (apr_uint32_t)dead;
        atomic_compare_exchange_strong(&board->leases[slot].owner, &owner, BALLAST_ORPHAN);
    }
}
