/* Which members a request may have, by their groups, and dealing requests to the parts of a split.
 */
#ifndef BALLAST_GROUPS_H
#define BALLAST_GROUPS_H

#include "core/scoreboard.h"

/* Some of a balancer's members: those of the group with this id, or one of these two. */
typedef apr_uint64_t ballast_scope_t;

#define BALLAST_ALL_OPEN ((ballast_scope_t)0) /* whose groups are not closed */
#define BALLAST_UNNAMED ((ballast_scope_t)1)  /* those of them that the split does not name */

/* What `split`, `closedgroups` and a rollout come to. */
typedef struct {
    int count; /* of the split's parts */
    struct {
        ballast_scope_t scope;
        apr_uint32_t share; /* 0 for a closed one */
    } parts[BALLAST_MOST_PARTS];
    int closed_count;
    apr_uint64_t closed[BALLAST_MOST_PARTS + 1];
} ballast_grouping_t;

/* 0 for no name. */
apr_uint64_t ballast_group_id(const char *name);

/* `is_halted` is the canary's. */
ballast_grouping_t ballast_grouping_of(const ballast_balancer_settings_t *settings, bool is_halted);

static inline bool ballast_group_is_closed(const ballast_grouping_t *grouping, apr_uint64_t group)
{
    bool closed = false;
    for (int i = 0; i < grouping->closed_count; i++) {
        closed |= grouping->closed[i] == group;
    }
    return closed;
}

bool ballast_scope_includes(const ballast_grouping_t *grouping, ballast_scope_t scope,
                            apr_uint64_t group);

/* The scope within which a member of this group is chosen, unless a rule names the group. */
ballast_scope_t ballast_scope_of(const ballast_grouping_t *grouping, apr_uint64_t group);

/* A set of a split's parts, one bit for each. Those given to the two functions below have shares.
 */
typedef unsigned ballast_parts_t;

/* The part for a new request. Each round gives every part exactly its share, in a fixed order or,
 * with a `random` that is not 0, in any order. `tickets` are what is left of the round. */
int ballast_parts_deal(const ballast_grouping_t *grouping, ballast_parts_t parts,
                       apr_uint32_t tickets[BALLAST_MOST_PARTS], apr_uint64_t random);

/* The part that the number falls to, by their shares. It leaves the round as it is. */
int ballast_parts_pick(const ballast_grouping_t *grouping, ballast_parts_t parts,
                       apr_uint64_t number);

#endif
