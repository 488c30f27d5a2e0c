#include "core/board.h"

#include "core/edit/draft.h"
#include "core/roster.h"
#include "core/text.h"

#include <string.h>
#include <unistd.h>

#define MAGIC APR_UINT64_C(0x62616c6c61737400)
#define ALIGNMENT 64

typedef struct {
    apr_size_t leases, balancers, members, extensions, rates, end;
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
    at.rates = after(at.extensions, capacity->members, capacity->extension_size);
    at.end = after(at.rates, 1, sizeof(ballast_rates_t));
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
    board->rates = (ballast_rates_t *)(base + at.rates);
    board->extensions = base + at.extensions;
    board->own_locks = apr_pcalloc(pool, capacity->balancers * sizeof *board->own_locks);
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
