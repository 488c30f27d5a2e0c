/* How findings, and the evidence for them, lie in the scoreboard. findings.h works them out. */
#ifndef BALLAST_SYMPTOMS_H
#define BALLAST_SYMPTOMS_H

#include <apr_time.h>

/* In the order in which they are listed: the gravest first, and causes before their effects. */
typedef enum {
    BALLAST_FOUND_UNAVAILABLE,
    BALLAST_FOUND_ALL_FAILING,
    BALLAST_FOUND_SPAWN,
    BALLAST_FOUND_STUCK,
    BALLAST_FOUND_DOWN,
    BALLAST_FOUND_EJECTED,
    BALLAST_FOUND_ERRORS,
    BALLAST_FOUND_FAILURES,
    BALLAST_FOUND_REFUSALS,
    BALLAST_FOUND_QUEUE,
    BALLAST_FOUND_DISCOVERY,
    BALLAST_FOUND_FLEET,
    BALLAST_FOUND_SLOW,
    BALLAST_FOUND_FLAPPING,
    BALLAST_KINDS_FOUND,
} ballast_found_t;

#define BALLAST_RECENT_SECONDS 10
#define BALLAST_SLICE_SECONDS 2
#define BALLAST_SLICES (BALLAST_RECENT_SECONDS / BALLAST_SLICE_SECONDS + 1)
#define BALLAST_FLAPS 3

/* A member's attempts in a few seconds. */
typedef struct {
    apr_uint32_t number; /* of the slice, on the monotonic clock */
    apr_uint32_t attempts, errors;
    float logs, squares; /* sums over the others' latencies, as logarithms */
} ballast_slice_t;

/* Times are on the monotonic clock, and each "since" is 0 while there is no such finding. */
typedef struct {
    ballast_slice_t slices[BALLAST_SLICES];
    apr_uint32_t last_result, last_status; /* of its last error */
    apr_time_t last_sticky;
    apr_time_t errors_since, slow_since, stuck_since;
    apr_time_t oldest;                  /* when the oldest of its stuck requests began */
    apr_time_t dropouts[BALLAST_FLAPS]; /* the latest first */
    struct {
        apr_uint32_t count;
        apr_time_t first, last;
    } outrun; /* by hedges, since its last answer */
} ballast_member_symptoms_t;

typedef struct {
    apr_time_t next_look;
    apr_time_t since[BALLAST_KINDS_FOUND]; /* of the findings that are the balancer's own */
    apr_uint32_t failing;                  /* requests in a row that have failed */
    apr_time_t first_failure, last_failure;
    apr_time_t last_answer;
    apr_interval_time_t longest; /* that an answer has lately taken to begin */
    apr_interval_time_t typical; /* of the members' recent latencies */
} ballast_balancer_symptoms_t;

#endif
