/* One process's index of one balancer: its members in order, by route, and those that may be given
 * a new session. It is rebuilt only when the scoreboard's epochs move, so a request scans nothing.
 * The balancer's lock guards it, against this process's own threads too. */
#ifndef BALLAST_ROSTER_H
#define BALLAST_ROSTER_H

#include "core/groups.h"

#define BALLAST_METHOD_CACHES 4

/* The members of one scope that share its new sessions. */
typedef struct {
    ballast_scope_t scope;
    ballast_candidate_t **candidates;
    int count;
    apr_uint64_t total_weight;
    int spared_count;   /* candidates that only ejectmax keeps in rotation */
    apr_uint64_t *turn; /* the method's, in the scoreboard */

    /* Virtual hosts may rank the same candidates by different methods. */
    struct {
        const ballast_lbmethod_t *method;
        void *block;
    } caches[BALLAST_METHOD_CACHES];
} ballast_rotation_t;

struct ballast_roster {
    ballast_board_t *board;
    ballast_balancer_t *balancer;
    void *attachment; /* the host's own */

    ballast_member_t **members; /* present and leaving, by position */
    int count;
    ballast_candidate_t **scratch; /* room for a list of candidates */
    bool limited;                  /* some member has a maxbusy or maxstreams */

    /* All that get new requests without a rule. Under a split that is the candidates of its parts,
     * one part after the other; or, if none has any, what ballast_roster_collect() gives. */
    ballast_rotation_t open;

    ballast_grouping_t grouping;
    ballast_rotation_t *parts;       /* one for each of the split's, or NULL */
    ballast_parts_t serving;         /* those that have a share and candidates */
    ballast_parts_t on_trial;        /* the one of those whose rollout is running, or 0 */
    struct ballast_chosen *by_rules; /* rotations of other groups, made when one is asked for */

    int *routes, *ids; /* open hash tables of indexes into `members`, plus 1 */
    apr_size_t mask;
    apr_uint32_t members_epoch, states_epoch;
    apr_time_t valid_until;
};

/* Members that one request must pass over. */
typedef struct {
    const apr_uint64_t *tried; /* their ids, since a slot may pass to another member */
    int tried_count;
    bool asks_stream; /* so those at `maxstreams` have no room for it */
} ballast_exceptions_t;

ballast_roster_t *ballast_rosters_create(apr_pool_t *pool, ballast_board_t *board);

/* Takes the balancer's lock and brings the roster up to date. */
void ballast_roster_lock(ballast_roster_t *roster, apr_time_t now);
void ballast_roster_unlock(ballast_roster_t *roster);

/* Brings the roster up to date after a change made under the lock. */
void ballast_roster_refresh(ballast_roster_t *roster, apr_time_t now);

/* The rotation for a request that BallastGroupIf sends to the group; NULL if it has no candidate.
 */
ballast_rotation_t *ballast_roster_group(ballast_roster_t *roster, apr_uint64_t group,
                                         apr_time_t now);

/* The rotation of the split's part with this scope; NULL unless it is serving. */
ballast_rotation_t *ballast_roster_part(const ballast_roster_t *roster, ballast_scope_t scope);

/* Fills `out`, which has room for all members, with those of the scope that share new sessions: the
 * usable ones of the lowest lbset that has any, a spare for each that is not, or else that set's
 * standbys. */
int ballast_roster_collect(const ballast_roster_t *roster, ballast_scope_t scope,
                           const ballast_exceptions_t *exceptions, apr_time_t now,
                           ballast_candidate_t **out);

/* The last resort: the same among members that are ejected or on trial, and failing that, with
 * `force`, among those that are down through a fault. */
int ballast_roster_collect_faulty(const ballast_roster_t *roster, ballast_scope_t scope,
                                  const ballast_exceptions_t *exceptions, apr_time_t now,
                                  bool force, ballast_candidate_t **out);

/* For `overflow`: the usable standbys that have room, of the lowest lbset that has any. Those
 * without a group stand by for every scope. */
int ballast_roster_collect_overflow(const ballast_roster_t *roster, ballast_scope_t scope,
                                    const ballast_exceptions_t *exceptions, apr_time_t now,
                                    ballast_candidate_t **out);

/* Steps through the present members that have a route. `*cursor` starts at 0; NULL ends it. */
ballast_member_t *ballast_roster_next_with_route(const ballast_roster_t *roster, const char *route,
                                                 apr_size_t *cursor);

/* The present member with this id, or NULL. */
ballast_member_t *ballast_roster_with_id(const ballast_roster_t *roster, apr_uint64_t id);

/* The method's `cache` for the rotation's own list of candidates. */
void **ballast_rotation_cache(ballast_rotation_t *rotation, const ballast_lbmethod_t *method);

bool ballast_was_tried(const ballast_exceptions_t *exceptions, const ballast_member_t *member);

/* Whether the member is in a closed group, other than the one that a rule has chosen. */
static inline bool ballast_is_barred(const ballast_roster_t *roster, const ballast_member_t *member,
                                     apr_uint64_t chosen)
{
    return ballast_group_is_closed(&roster->grouping, member->group) && member->group != chosen;
}

static inline ballast_member_t *ballast_member_of(ballast_candidate_t *candidate)
{
    return (ballast_member_t *)candidate;
}

/* In a large pool the chosen member is in no cache, and an attempt would miss it line by line. */
static inline void ballast_member_prefetch(const ballast_member_t *member)
{
    enum { CACHE_LINE = 64 };
    for (const char *line = (const char *)member; line <= member->live.route; line += CACHE_LINE) {
        __builtin_prefetch(line);
    }
}

static inline bool ballast_member_has_room(const ballast_member_t *member)
{
    return !member->candidate.limit || member->candidate.busy < member->candidate.limit;
}

static inline bool ballast_member_has_room_for(const ballast_member_t *member,
                                               const ballast_exceptions_t *exceptions)
{
    return ballast_member_has_room(member) &&
           (!exceptions || !exceptions->asks_stream || !member->live.maxstreams ||
            member->streams + member->streams_asked < member->live.maxstreams);
}

static inline apr_uint64_t ballast_total_weight(ballast_candidate_t *const *candidates, int count)
{
    apr_uint64_t total = 0;
    for (int i = 0; i < count; i++) {
        total += candidates[i]->weight;
    }
    return total;
}

#endif
