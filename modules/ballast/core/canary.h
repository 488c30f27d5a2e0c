/* What one server sees of a rollout as its requests end, and the brake that takes a failing group
 * out before the next request. The balancer's lock guards it. */
#ifndef BALLAST_CANARY_H
#define BALLAST_CANARY_H

#include "core/rollout.h"

typedef struct {
    _Atomic apr_uint32_t state; /* a ballast_rollout_state_t; may be read without the lock */
    apr_uint32_t is_halted;     /* by the brake, until the rollout is taken back */
    apr_uint64_t group;         /* its id */
    apr_uint64_t step;          /* a hash of the record, the same on every server of a fleet */
    apr_time_t began;           /* when this server learned of that record */
    apr_time_t first_began;     /* and of the rollout's first */
    apr_uint64_t served;        /* the group's good and whole answers, in all steps */
    ballast_comparison_t figures;

    /* The group's errors in a row, and how the rest has fared since the first of them. */
    ballast_ratio_t run, beside_run;

    /* Both are brought up to date about once a second. */
    ballast_comparison_t reported; /* a copy of `figures` for the fleet */
    ballast_standing_t standing;   /* with every server's figures */
} ballast_canary_t;

/* One request's first attempt. */
typedef struct {
    bool is_canary;
    bool is_comparable; /* both sides were taking requests when it began */
    bool is_error;
    int status; /* 0 if it was given up before an answer came */
    apr_interval_time_t latency;
} ballast_observation_t;

/* Starts anew if the record is not the one that it has been following. */
void ballast_canary_follow(ballast_canary_t *canary, const char *record, apr_time_t now);

/* Returns whether the brake has just been pulled. */
bool ballast_canary_observe(ballast_canary_t *canary, const ballast_observation_t *seen);

/* The same for an answer that was observed as good, and has then been cut short. */
bool ballast_canary_recant(ballast_canary_t *canary, const ballast_observation_t *seen);

/* How many requests may await the end of the group's answers, or 0 for any number. A version that
 * hangs would otherwise get thousands before the first had timed out. */
apr_uint32_t ballast_canary_allowance(const ballast_canary_t *canary);

#endif
