#include "core/roster.h"

#include "core/state.h"

#include <apr_hash.h>
#include <stdlib.h>
#include <string.h>

#define RAMP_STEPS 20

struct ballast_chosen {
    struct ballast_chosen *next;
    ballast_rotation_t rotation;
    ballast_candidate_t *candidates[];
};

static void clear_caches(ballast_rotation_t *rotation)
{
    for (int i = 0; i < BALLAST_METHOD_CACHES; i++) {
        free(rotation->caches[i].block);
        rotation->caches[i].block = NULL;
        rotation->caches[i].method = NULL;
    }
}

void **ballast_rotation_cache(ballast_rotation_t *rotation, const ballast_lbmethod_t *method)
{
    int i = 0;
    while (i < BALLAST_METHOD_CACHES && rotation->caches[i].method &&
           rotation->caches[i].method != method) {
        i++;
    }
    if (i == BALLAST_METHOD_CACHES) {
        clear_caches(rotation);
        i = 0;
    }
    rotation->caches[i].method = method;
    return &rotation->caches[i].block;
}

static void drop_rotations(ballast_roster_t *roster)
{
    clear_caches(&roster->open);
    for (int i = 0; roster->parts && i < roster->grouping.count; i++) {
        clear_caches(&roster->parts[i]);
    }
    free(roster->parts);
    roster->parts = NULL;
    roster->serving = roster->on_trial = 0;
    while (roster->by_rules) {
        struct ballast_chosen *chosen = roster->by_rules;
        roster->by_rules = chosen->next;
        clear_caches(&chosen->rotation);
        free(chosen);
    }
}

static apr_status_t free_rosters(void *data)
{
    ballast_board_t *board = data;
    for (apr_uint32_t slot = 0; slot < board->capacity.balancers; slot++) {
        free(board->rosters[slot].members);
        drop_rotations(&board->rosters[slot]);
    }
    return APR_SUCCESS;
}

ballast_roster_t *ballast_rosters_create(apr_pool_t *pool, ballast_board_t *board)
{
    ballast_roster_t *rosters = apr_pcalloc(pool, board->capacity.balancers * sizeof *rosters);
    for (apr_uint32_t slot = 0; slot < board->capacity.balancers; slot++) {
        rosters[slot].board = board;
        rosters[slot].balancer = &board->balancers[slot];
    }
    apr_pool_cleanup_register(pool, board, free_rosters, apr_pool_cleanup_null);
    return rosters;
}

static bool is_listed(const ballast_roster_t *roster, const ballast_member_t *member)
{
    return member->balancer == ballast_balancer_slot(roster->board, roster->balancer) &&
           (member->presence == BALLAST_PRESENT || member->presence == BALLAST_LEAVING);
}

static apr_size_t route_hash(const char *route)
{
    apr_ssize_t length = APR_HASH_KEY_STRING;
    return (apr_size_t)(apr_hashfunc_default(route, &length) * APR_UINT64_C(0x9e3779b97f4a7c15) >>
                        32);
}

/* All the tables are one allocation, which `members` owns. */
static bool make_room(ballast_roster_t *roster, apr_size_t count)
{
    apr_size_t buckets = 4;
    while (buckets < 2 * count) {
        buckets *= 2;
    }
    free(roster->members);
    void **lists = calloc(1, 3 * count * sizeof(void *) + 2 * buckets * sizeof(int));
    roster->members = (ballast_member_t **)lists;
    roster->count = 0;
    roster->routes = NULL;
    if (lists) {
        roster->open.candidates = (ballast_candidate_t **)(lists + count);
        roster->scratch = (ballast_candidate_t **)(lists + 2 * count);
        roster->routes = (int *)(lists + 3 * count);
        roster->ids = roster->routes + buckets;
        roster->mask = buckets - 1;
    }
    return lists != NULL;
}

static void enter(const ballast_roster_t *roster, int *table, apr_size_t hash, int index)
{
    while (table[hash & roster->mask]) {
        hash++;
    }
    table[hash & roster->mask] = index + 1;
}

static void index_members(ballast_roster_t *roster)
{
    for (int i = 0; i < roster->count; i++) {
        const ballast_member_t *member = roster->members[i];
        if (member->presence == BALLAST_PRESENT) {
            enter(roster, roster->ids, (apr_size_t)member->candidate.id, i);
        }
        if (member->presence == BALLAST_PRESENT && *member->live.route) {
            enter(roster, roster->routes, route_hash(member->live.route), i);
        }
    }
}

static void list_members(ballast_roster_t *roster)
{
    ballast_board_t *board = roster->board;
    apr_uint32_t slots = ballast_member_slots(board);
    int count = 0;
    for (apr_uint32_t slot = 0; slot < slots; slot++) {
        count += is_listed(roster, &board->members[slot]);
    }
    if (!make_room(roster, (apr_size_t)count)) {
        return;
    }
    roster->limited = false;
    for (apr_uint32_t slot = 0; slot < slots && roster->count < count; slot++) {
        ballast_member_t *member = &board->members[slot];
        if (is_listed(roster, member)) {
            roster->members[roster->count++] = member;
            roster->limited |= member->live.maxbusy || member->live.maxstreams;
        }
    }
    ballast_members_sort(roster->members, roster->count);
    index_members(roster);
    roster->members_epoch = roster->balancer->members_epoch;
    if (board->host.on_members) {
        board->host.on_members(roster);
    }
}

ballast_member_t *ballast_roster_next_with_route(const ballast_roster_t *roster, const char *route,
                                                 apr_size_t *cursor)
{
    apr_size_t home = route_hash(route);
    int entry;
    while (roster->routes && (entry = roster->routes[(home + (*cursor)++) & roster->mask])) {
        ballast_member_prefetch(roster->members[entry - 1]);
        if (strcmp(roster->members[entry - 1]->live.route, route) == 0) {
            return roster->members[entry - 1];
        }
    }
    return NULL;
}

ballast_member_t *ballast_roster_with_id(const ballast_roster_t *roster, apr_uint64_t id)
{
    int entry;
    for (apr_size_t at = (apr_size_t)id; roster->routes && (entry = roster->ids[at & roster->mask]);
         at++) {
        ballast_member_prefetch(roster->members[entry - 1]);
        if (roster->members[entry - 1]->candidate.id == id) {
            return roster->members[entry - 1];
        }
    }
    return NULL;
}

bool ballast_was_tried(const ballast_exceptions_t *exceptions, const ballast_member_t *member)
{
    for (int i = 0; exceptions && i < exceptions->tried_count; i++) {
        if (exceptions->tried[i] == member->candidate.id) {
            return true;
        }
    }
    return false;
}

typedef enum { WITH_ROOM, STRICT, WITH_TRIALS, WITH_FAULTS } leniency_t;
typedef enum { ACTIVE, SPARE, STANDBY } role_t;

typedef struct {
    const ballast_roster_t *roster;
    ballast_scope_t scope;
    const ballast_exceptions_t *exceptions;
    apr_time_t now;
    leniency_t leniency;
} sieve_t;

static role_t role_of(const ballast_member_t *member)
{
    if (member->live.spare) {
        return SPARE;
    }
    return member->live.standby ? STANDBY : ACTIVE;
}

static bool passes(const sieve_t *sieve, const ballast_member_t *member)
{
    if (ballast_member_drains(member) || ballast_was_tried(sieve->exceptions, member)) {
        return false;
    }
    switch (sieve->leniency) {
    case WITH_ROOM:
        return ballast_member_is_usable(member, sieve->now) &&
               ballast_member_has_room_for(member, sieve->exceptions);
    case STRICT:
        return ballast_member_is_usable(member, sieve->now);
    case WITH_TRIALS:
        return ballast_member_may_be_tried(member, sieve->now);
    default:
        return ballast_member_in_service(member);
    }
}

static bool is_in_scope(const sieve_t *sieve, const ballast_member_t *member)
{
    return ballast_scope_includes(&sieve->roster->grouping, sieve->scope, member->group) ||
           (sieve->leniency == WITH_ROOM && !member->group);
}

/* Appends up to `most` passing members of one role in one set; counts those that do not pass. */
static int gather(const sieve_t *sieve, apr_int64_t lbset, role_t role, int most,
                  ballast_candidate_t **out, int *missing)
{
    int count = 0;
    *missing = 0;
    for (int i = 0; i < sieve->roster->count && count < most; i++) {
        ballast_member_t *member = sieve->roster->members[i];
        if (member->presence != BALLAST_PRESENT || member->live.lbset != lbset ||
            role_of(member) != role || !is_in_scope(sieve, member)) {
            continue;
        }
        if (passes(sieve, member)) {
            out[count++] = &member->candidate;
        } else {
            ++*missing;
        }
    }
    return count;
}

static apr_int64_t next_lbset(const ballast_roster_t *roster, apr_int64_t after)
{
    apr_int64_t next = APR_INT64_MAX;
    for (int i = 0; i < roster->count; i++) {
        apr_int64_t lbset = roster->members[i]->live.lbset;
        next = lbset > after && lbset < next ? lbset : next;
    }
    return next;
}

static int collect(const sieve_t *sieve, ballast_candidate_t **out)
{
    int all = sieve->roster->count;
    int count = 0;
    for (apr_int64_t lbset = next_lbset(sieve->roster, -1); !count && lbset != APR_INT64_MAX;
         lbset = next_lbset(sieve->roster, lbset)) {
        int missing;
        count = gather(sieve, lbset, ACTIVE, all, out, &missing);
        count += gather(sieve, lbset, SPARE, missing, out + count, &missing);
        if (!count) {
            count = gather(sieve, lbset, STANDBY, all, out, &missing);
        }
    }
    return count;
}

int ballast_roster_collect(const ballast_roster_t *roster, ballast_scope_t scope,
                           const ballast_exceptions_t *exceptions, apr_time_t now,
                           ballast_candidate_t **out)
{
    return collect(&(sieve_t){roster, scope, exceptions, now, STRICT}, out);
}

int ballast_roster_collect_faulty(const ballast_roster_t *roster, ballast_scope_t scope,
                                  const ballast_exceptions_t *exceptions, apr_time_t now,
                                  bool force, ballast_candidate_t **out)
{
    int count = collect(&(sieve_t){roster, scope, exceptions, now, WITH_TRIALS}, out);
    return count || !force ? count
                           : collect(&(sieve_t){roster, scope, exceptions, now, WITH_FAULTS}, out);
}

int ballast_roster_collect_overflow(const ballast_roster_t *roster, ballast_scope_t scope,
                                    const ballast_exceptions_t *exceptions, apr_time_t now,
                                    ballast_candidate_t **out)
{
    sieve_t sieve = {roster, scope, exceptions, now, WITH_ROOM};
    int count = 0;
    for (apr_int64_t lbset = next_lbset(roster, -1); !count && lbset != APR_INT64_MAX;
         lbset = next_lbset(roster, lbset)) {
        int missing;
        count = gather(&sieve, lbset, STANDBY, roster->count, out, &missing);
    }
    return count;
}

static void expire_at(ballast_roster_t *roster, apr_time_t when)
{
    roster->valid_until = when < roster->valid_until ? when : roster->valid_until;
}

/* Recent bytes follow the weight, or a member whose share has just grown would seem far behind. */
static void weigh(ballast_roster_t *roster, ballast_member_t *member, apr_time_t now)
{
    apr_int64_t weight = member->live.loadfactor;
    if (ballast_member_state(member, now) == BALLAST_WARMING) {
        apr_interval_time_t step = member->live.slowstart / RAMP_STEPS + 1;
        apr_int64_t steps = (now - member->health.joined) / step + 1;
        weight = weight * steps / RAMP_STEPS;
        expire_at(roster, member->health.joined + steps * step);
    }
    weight = weight > 1 ? weight : 1;

    ballast_candidate_t *candidate = &member->candidate;
    if (candidate->weight && candidate->weight != weight) {
        double growth = (double)weight / candidate->weight;
        candidate->recent_bytes = (apr_uint64_t)((double)candidate->recent_bytes * growth);
    }
    candidate->weight = (apr_uint32_t)weight;
}

/* A member that has been away has no recent bytes, and would get every request to catch up. */
static void level_newcomers(const ballast_rotation_t *rotation)
{
    double bytes = 0;
    double sticky_bytes = 0;
    double weight = 0;
    for (int i = 0; i < rotation->count; i++) {
        ballast_candidate_t *candidate = rotation->candidates[i];
        if (ballast_member_of(candidate)->in_rotation) {
            bytes += (double)candidate->recent_bytes;
            sticky_bytes += (double)candidate->recent_sticky_bytes;
            weight += candidate->weight;
        }
    }
    for (int i = 0; i < rotation->count; i++) {
        ballast_candidate_t *candidate = rotation->candidates[i];
        if (!ballast_member_of(candidate)->in_rotation) {
            double share = weight > 0 ? candidate->weight / weight : 0;
            candidate->recent_bytes = (apr_uint64_t)(bytes * share);
            candidate->recent_sticky_bytes = (apr_uint64_t)(sticky_bytes * share);
        }
    }
}

/* Its turn is kept in its first member, on which all processes agree. */
static ballast_rotation_t rotation_of(ballast_scope_t scope, ballast_candidate_t **candidates,
                                      int count, int which_turn)
{
    ballast_rotation_t rotation = {scope, candidates, count,
                                   .total_weight = ballast_total_weight(candidates, count)};
    rotation.turn = count ? &ballast_member_of(*candidates)->turns[which_turn] : NULL;
    for (int i = 0; i < count; i++) {
        rotation.spared_count += ballast_member_of(candidates[i])->health.spared != 0;
    }
    return rotation;
}

static void enter_rotation(const ballast_rotation_t *rotation, apr_uint32_t share)
{
    level_newcomers(rotation);
    for (int i = 0; i < rotation->count; i++) {
        ballast_candidate_t *candidate = rotation->candidates[i];
        ballast_member_of(candidate)->portion =
            (double)share * candidate->weight / (double)rotation->total_weight;
    }
}

/* Returns how many candidates they have together. */
static int list_parts(ballast_roster_t *roster, apr_time_t now)
{
    const ballast_grouping_t *grouping = &roster->grouping;
    const ballast_canary_t *canary = &roster->balancer->canary;
    roster->parts = grouping->count ? calloc((size_t)grouping->count, sizeof *roster->parts) : NULL;
    int listed = 0;
    for (int i = 0; roster->parts && i < grouping->count; i++) {
        ballast_scope_t scope = grouping->parts[i].scope;
        ballast_candidate_t **list = roster->open.candidates + listed;
        int count =
            grouping->parts[i].share ? ballast_roster_collect(roster, scope, NULL, now, list) : 0;
        roster->parts[i] = rotation_of(scope, list, count, 0);
        enter_rotation(&roster->parts[i], grouping->parts[i].share);
        roster->serving |= (ballast_parts_t)(count > 0) << i;
        if (count && canary->state == BALLAST_RUNNING && canary->group == scope) {
            roster->on_trial = 1U << i;
        }
        listed += count;
    }
    return listed;
}

static void list_rotations(ballast_roster_t *roster, apr_time_t now)
{
    ballast_balancer_t *balancer = roster->balancer;
    ballast_candidate_t **list = roster->open.candidates;
    drop_rotations(roster);
    roster->grouping = ballast_grouping_of(&balancer->live, balancer->canary.is_halted);
    int count = list_parts(roster, now);
    count = count ? count : ballast_roster_collect(roster, BALLAST_ALL_OPEN, NULL, now, list);
    roster->open = rotation_of(BALLAST_ALL_OPEN, list, count, 0);
    roster->open.turn = &balancer->turn;
    if (!roster->serving) {
        enter_rotation(&roster->open, BALLAST_WHOLE);
    }
    for (int i = 0; i < roster->count; i++) {
        roster->members[i]->in_rotation = false;
    }
    for (int i = 0; i < count; i++) {
        ballast_member_of(list[i])->in_rotation = true;
    }
}

ballast_rotation_t *ballast_roster_part(const ballast_roster_t *roster, ballast_scope_t scope)
{
    for (int i = 0; roster->serving >> i; i++) {
        if (roster->serving >> i & 1 && roster->parts[i].scope == scope) {
            return &roster->parts[i];
        }
    }
    return NULL;
}

ballast_rotation_t *ballast_roster_group(ballast_roster_t *roster, apr_uint64_t group,
                                         apr_time_t now)
{
    ballast_rotation_t *part = ballast_roster_part(roster, group);
    if (part || !group) {
        return part;
    }
    struct ballast_chosen *chosen = roster->by_rules;
    while (chosen && chosen->rotation.scope != group) {
        chosen = chosen->next;
    }
    if (!chosen && (chosen = malloc(sizeof *chosen + (size_t)roster->count * sizeof(void *)))) {
        int count = ballast_roster_collect(roster, group, NULL, now, chosen->candidates);
        chosen->rotation = rotation_of(group, chosen->candidates, count, 1);
        chosen->next = roster->by_rules;
        roster->by_rules = chosen;
    }
    return chosen && chosen->rotation.count ? &chosen->rotation : NULL;
}

static void list_candidates(ballast_roster_t *roster, apr_time_t now)
{
    roster->states_epoch = roster->balancer->states_epoch;
    roster->valid_until = APR_INT64_MAX;
    for (int i = 0; i < roster->count; i++) {
        ballast_member_t *member = roster->members[i];
        ballast_health_note_ramp(roster->board, member, now);
        weigh(roster, member, now);
        if (member->health.fault && member->health.until > now) {
            expire_at(roster, member->health.until);
        }
        if (member->health.fault && member->health.trials && member->health.next_trial > now) {
            expire_at(roster, member->health.next_trial);
        }
    }
    list_rotations(roster, now);
}

void ballast_roster_refresh(ballast_roster_t *roster, apr_time_t now)
{
    const ballast_balancer_t *balancer = roster->balancer;
    if (!roster->members || roster->members_epoch != balancer->members_epoch) {
        list_members(roster);
        list_candidates(roster, now);
    } else if (roster->states_epoch != balancer->states_epoch || now >= roster->valid_until) {
        list_candidates(roster, now);
    }
}

void ballast_roster_lock(ballast_roster_t *roster, apr_time_t now)
{
    ballast_balancer_lock(roster->board, roster->balancer);
    ballast_roster_refresh(roster, now);
}

void ballast_roster_unlock(ballast_roster_t *roster)
{
    ballast_balancer_unlock(roster->board, roster->balancer);
}
