#include "core/edit/records.h"

#include "core/text.h"

#include <apr_hash.h>
#include <stddef.h>
#include <string.h>

/* Children of the last configuration may still read a request for a dropped balancer from a
 * connection that they had accepted. */
#define DROPPED_BALANCER_LINGERS apr_time_from_sec(300)

/* How long, and for how many members, the edits of one that has left its source are kept. */
#define DEPARTED_KEPT_FOR apr_time_from_sec(600)
#define MOST_DEPARTED 1024

struct ballast_index {
    apr_pool_t *pool;
    const ballast_board_t *board;
    apr_hash_t *balancers, *members;
    apr_array_header_t **lists; /* by balancer slot; NULL until it has a member */
    apr_uint32_t first_free;
};

typedef struct {
    apr_uint64_t balancer, id;
} member_key_t;

static void enter(ballast_index_t *index, ballast_member_t *member)
{
    member_key_t key = {member->balancer, member->candidate.id};
    if (key.balancer >= index->board->capacity.balancers) {
        return;
    }
    apr_hash_set(index->members, apr_pmemdup(index->pool, &key, sizeof key), sizeof key, member);
    apr_array_header_t **list = &index->lists[key.balancer];
    *list = *list ? *list : apr_array_make(index->pool, 8, sizeof(void *));
    APR_ARRAY_PUSH(*list, ballast_member_t *) = member;
}

static const char *key_of(apr_pool_t *pool, const char *vhost, const char *name)
{
    return apr_pstrcat(pool, vhost, "/", name, NULL);
}

ballast_index_t *ballast_index_create(apr_pool_t *pool, ballast_board_t *board)
{
    ballast_index_t *index = apr_palloc(pool, sizeof *index);
    *index = (ballast_index_t){pool,
                               board,
                               apr_hash_make(pool),
                               apr_hash_make(pool),
                               apr_pcalloc(pool, board->capacity.balancers * sizeof(void *)),
                               0};
    for (apr_uint32_t slot = 0; slot < ballast_balancer_slots(board); slot++) {
        ballast_balancer_t *balancer = &board->balancers[slot];
        if (balancer->presence != BALLAST_FREE) {
            apr_hash_set(
                index->balancers,
                key_of(pool, BALLAST_DUP(pool, balancer->vhost), BALLAST_DUP(pool, balancer->name)),
                APR_HASH_KEY_STRING, balancer);
        }
    }
    for (apr_uint32_t slot = 0; slot < ballast_member_slots(board); slot++) {
        if (board->members[slot].presence != BALLAST_FREE) {
            enter(index, &board->members[slot]);
        }
    }
    return index;
}

ballast_balancer_t *ballast_balancer_find(const ballast_index_t *index,
                                          ballast_balancer_name_t name)
{
    return apr_hash_get(index->balancers, key_of(index->pool, name.vhost, name.name),
                        APR_HASH_KEY_STRING);
}

const apr_array_header_t *ballast_members_of(const ballast_index_t *index, apr_uint32_t balancer)
{
    static const apr_array_header_t none;
    return index->lists[balancer] ? index->lists[balancer] : &none;
}

ballast_member_t *ballast_member_find(const ballast_index_t *index, apr_uint32_t balancer,
                                      const char *url)
{
    member_key_t key = {balancer, ballast_hash(url)};
    return apr_hash_get(index->members, &key, sizeof key);
}

/* A scan under the former balancer's lock may have seen the slot as its own, and must be over
 * before the slot shows anything of its next member. */
static void disown(ballast_board_t *board, ballast_member_t *member)
{
    ballast_balancer_t *former = ballast_balancer_at(board, member->balancer);
    if (former) {
        ballast_balancer_lock(board, former);
        member->balancer = BALLAST_NO_SLOT;
        member->generation++;
        ballast_balancer_unlock(board, former);
    }
}

ballast_member_t *ballast_member_prepare(ballast_board_t *board, ballast_index_t *index,
                                         apr_uint32_t balancer, const char *url)
{
    ballast_member_t *member;
    do {
        member = ballast_member_at(board, index->first_free++);
    } while (member && member->presence != BALLAST_FREE);
    if (!member) {
        return NULL;
    }
    ballast_slot_used(&board->header->members_used, ballast_member_slot(board, member));

    disown(board, member);
    memset(&member->presence, 0, sizeof *member - offsetof(ballast_member_t, presence));
    member->candidate = (ballast_candidate_t){.id = ballast_hash(url)};
    member->position = ++board->header->next_position + BALLAST_ADDED_POSITION;
    member->health.since = board->host.calendar();
    BALLAST_COPY(member->url, url);
    member->balancer = balancer;
    enter(index, member);
    return member;
}

static bool has_lingered(const ballast_board_t *board, const ballast_balancer_t *balancer)
{
    return balancer->presence == BALLAST_LEAVING &&
           board->host.now() > balancer->dropped + DROPPED_BALANCER_LINGERS;
}

static bool is_forgotten(const ballast_board_t *board, const ballast_member_t *member,
                         const ballast_balancer_t *balancer, int *departed)
{
    apr_time_t left = member->origin.departed;
    return has_lingered(board, balancer) ||
           (left && (++*departed > MOST_DEPARTED || board->host.now() - left > DEPARTED_KEPT_FOR));
}

static ballast_balancer_t *switch_lock(ballast_board_t *board, ballast_balancer_t *from,
                                       ballast_balancer_t *to)
{
    if (from && from != to) {
        ballast_balancer_unlock(board, from);
    }
    if (to && from != to) {
        ballast_balancer_lock(board, to);
    }
    return to;
}

/* A balancer's lock is kept from one member to the next, or each request that came between two
 * would list all members again. */
static void sweep_members(ballast_board_t *board)
{
    ballast_balancer_t *locked = NULL;
    int departed = 0;
    for (apr_uint32_t slot = 0; slot < ballast_member_slots(board); slot++) {
        ballast_member_t *member = &board->members[slot];
        ballast_balancer_t *balancer = ballast_balancer_at(board, member->balancer);
        if (member->presence == BALLAST_FREE || !balancer) {
            continue;
        }
        bool forgotten = is_forgotten(board, member, balancer, &departed);
        if (!forgotten && member->presence != BALLAST_LEAVING) {
            continue;
        }
        locked = switch_lock(board, locked, balancer);
        if (!member->candidate.busy) {
            bool remembered = ballast_rules_of(member->source)->keeps_removal && !forgotten;
            member->presence = remembered ? BALLAST_REMOVED : BALLAST_FREE;
            member->generation++;
            balancer->members_epoch++;
        }
    }
    switch_lock(board, locked, NULL);
}

static bool has_members(const ballast_board_t *board, apr_uint32_t balancer)
{
    for (apr_uint32_t slot = 0; slot < ballast_member_slots(board); slot++) {
        const ballast_member_t *member = &board->members[slot];
        if (member->presence != BALLAST_FREE && member->balancer == balancer) {
            return true;
        }
    }
    return false;
}

void ballast_records_sweep(ballast_board_t *board)
{
    sweep_members(board);
    for (apr_uint32_t slot = 0; slot < ballast_balancer_slots(board); slot++) {
        ballast_balancer_t *balancer = &board->balancers[slot];
        if (has_lingered(board, balancer) && !has_members(board, slot)) {
            ballast_balancer_lock(board, balancer);
            balancer->presence = BALLAST_FREE;
            balancer->generation++;
            ballast_balancer_unlock(board, balancer);
        }
    }
}
