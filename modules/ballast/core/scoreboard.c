#include "core/scoreboard.h"

#include "core/draft.h"
#include "core/roster.h"
#include "core/text.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MAGIC (APR_UINT64_C(0x62616c6c61737400) + BALLAST_LAYOUT)
#define ALIGNMENT 64
#define PARENT_PATIENCE apr_time_from_sec(10)

/* A turn takes microseconds. This leaves requests waiting for less than a second. */
#define LONGEST_TURN apr_time_from_msec(700)

typedef struct {
    apr_size_t leases, balancers, members, extensions, end;
} offsets_t;

static apr_size_t after(apr_size_t start, apr_size_t count, apr_size_t size)
{
    return APR_ALIGN(start + count * size, ALIGNMENT);
}

static offsets_t offsets_for(const ballast_capacity_t *capacity)
{
    offsets_t at;
    at.leases = after(0, 1, sizeof(ballast_header_t));
    at.balancers = after(at.leases, capacity->leases, sizeof(ballast_lease_t));
    at.members = after(at.balancers, capacity->balancers, sizeof(ballast_balancer_t));
    at.extensions = after(at.members, capacity->members, sizeof(ballast_member_t));
    at.end = after(at.extensions, capacity->members, capacity->extension_size);
    return at;
}

apr_size_t ballast_board_size(const ballast_capacity_t *capacity)
{
    return offsets_for(capacity).end + ALIGNMENT;
}

ballast_board_t *ballast_board_open(apr_pool_t *pool, void *memory,
                                    const ballast_capacity_t *capacity, const ballast_host_t *host)
{
    offsets_t at = offsets_for(capacity);
    char *base = (char *)memory + (ALIGNMENT - (apr_uintptr_t)memory % ALIGNMENT) % ALIGNMENT;

    ballast_board_t *board = apr_pcalloc(pool, sizeof *board);
    board->host = *host;
    board->pid = getpid();
    board->capacity = *capacity;
    board->header = (ballast_header_t *)base;
    board->leases = (ballast_lease_t *)(base + at.leases);
    board->balancers = (ballast_balancer_t *)(base + at.balancers);
    board->members = (ballast_member_t *)(base + at.members);
    board->extensions = base + at.extensions;
    board->rosters = ballast_rosters_create(pool, board);
    return board;
}

void ballast_board_format(ballast_board_t *board)
{
    board->header->magic = MAGIC;

    /* Revisions serve as entity tags, which must not repeat after a stop and a start. */
    board->header->revision = (apr_uint64_t)board->host.calendar();
}

static bool member_is_sound(const ballast_board_t *board, const ballast_member_t *member)
{
    char url[BALLAST_URL_SIZE] = "";
    memcpy(url, member->url, sizeof url - 1);
    return member->presence == BALLAST_FREE ||
           (member->presence <= BALLAST_REMOVED && ballast_balancer_at(board, member->balancer) &&
            member->candidate.id == ballast_hash(url));
}

bool ballast_header_is_sound(const ballast_board_t *board)
{
    const ballast_header_t *header = board->header;
    return header->magic == MAGIC && header->balancers_used <= board->capacity.balancers &&
           header->members_used <= board->capacity.members &&
           header->leases_used <= board->capacity.leases;
}

bool ballast_board_is_sound(ballast_board_t *board)
{
    if (!ballast_header_is_sound(board)) {
        return false;
    }

    /* A member that is being added at this moment would look like garbage. */
    bool sound = true;
    ballast_edit_lock(board);
    for (apr_uint32_t slot = 0; sound && slot < ballast_balancer_slots(board); slot++) {
        sound = board->balancers[slot].presence <= BALLAST_LEAVING;
    }
    for (apr_uint32_t slot = 0; sound && slot < ballast_member_slots(board); slot++) {
        sound = member_is_sound(board, &board->members[slot]);
    }
    ballast_edit_unlock(board);
    return sound;
}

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
        }
    }
    balancer->waiting = 0;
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
        balancer->clients[lease->client % BALLAST_CLIENT_BUCKETS] +=
            state == BALLAST_LEASE_ADMITTED;
        if (state == BALLAST_LEASE_HELD && member) {
            balancer->busy++;
            member->candidate.busy++;
            member->candidate.unanswered += lease->unanswered;
            member->candidate.unanswered_since +=
                lease->unanswered ? (apr_uint64_t)lease->started : 0;
            member->health.trials += lease->trial;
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
                             &board->rosters[ballast_balancer_slot(board, balancer)].own_lock,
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
    apr_uint32_t prober = (apr_uint32_t)dead;
    atomic_compare_exchange_strong(&board->header->prober, &prober, 0);
    ballast_lock_forget(&board->header->edit_lock, dead);
    for (apr_uint32_t slot = 0; slot < ballast_balancer_slots(board); slot++) {
        ballast_lock_forget(&board->balancers[slot].lock, dead);
    }
    for (apr_uint32_t slot = 0; slot < ballast_lease_slots(board); slot++) {
        apr_uint32_t owner = (apr_uint32_t)dead;
        atomic_compare_exchange_strong(&board->leases[slot].owner, &owner, BALLAST_ORPHAN);
    }
}
