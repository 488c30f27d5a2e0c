/* A crew: the processes of one balancer. The supervisor brings each into line with its demand, and
 * the scoreboard's members into line with the processes. It compares states and follows no history,
 * so a new supervisor simply carries on. Every number from the scoreboard is a hint, never an
 * index.
 */
#ifndef BALLAST_CREW_H
#define BALLAST_CREW_H

#include "spawn/policy.h"
#include "spawn/program.h"

typedef struct {
    ballast_program_t program;
    ballast_bounds_t bounds;
    apr_uint64_t owner, digest;
    ballast_ref_t balancer;
    apr_int64_t maxbusy;
    apr_time_t next_start; /* after one that was refused */
    const char *obstacle;  /* why no new process could serve, or NULL */
} ballast_crew_t;

/* What the supervisor remembers of a place. Zero is a sound start. */
typedef struct {
    bool listed; /* it was a member at the last look */
    apr_uint64_t elected;
    apr_time_t last_used;
} ballast_watch_t;

typedef struct {
    ballast_spawn_context_t context;
    ballast_board_t *board;
    const char *socket_prefix;
    ballast_crew_t **crews;
    int count;
    ballast_watch_t watches[BALLAST_PLACES];

    /* Is told what happens. Either of `crew` and `place` may be NULL. */
    void (*log)(const ballast_crew_t *crew, const ballast_place_t *place, bool is_trouble,
                const char *text);
} ballast_supervisor_t;

/* The crew that the place belongs to, or NULL if this configuration has none. */
ballast_crew_t *ballast_crew_of(const ballast_supervisor_t *supervisor,
                                const ballast_place_t *place);

/* One round over all crews and places. Takes the edit lock only if members must change. */
void ballast_crews_tend(ballast_supervisor_t *supervisor, apr_pool_t *scratch);

#endif
