/* A rollout's record. It is kept as text in the balancer's internal setting `rollout`, so it is
 * saved, shared with a fleet and changed together with `split` like any other override. */
#ifndef BALLAST_ROLLOUT_H
#define BALLAST_ROLLOUT_H

#include "core/comparison.h"
#include "core/fields.h"

#define BALLAST_MOST_STEPS 20
#define BALLAST_MOST_SHOWN 999999999 /* of any figure, since a field holds no more */

typedef enum {
    BALLAST_NO_ROLLOUT,
    BALLAST_RUNNING,
    BALLAST_PROMOTED,
    BALLAST_ROLLED_BACK,
    BALLAST_ABORTED,
    BALLAST_ROLLOUT_STATES,
} ballast_rollout_state_t;

extern const char *const ballast_rollout_state_names[BALLAST_ROLLOUT_STATES];

/* What is shown of one side. */
typedef struct {
    apr_int64_t requests, errors, refusals, p50, p95;
} ballast_summary_t;

/* How a step stands, or why the rollout has ended. */
typedef struct {
    ballast_summary_t canary, rest;
    char reason[128];
} ballast_standing_t;

typedef struct {
    ballast_rollout_state_t state;
    char group[BALLAST_GROUP_SIZE];
    char steps[BALLAST_MOST_STEPS * 6 + 1]; /* "5,25,100" */
    apr_int64_t step;                       /* from 1 */
    apr_int64_t interval;
    apr_int64_t is_shut;    /* the group was taken back, and no `split` has been set since */
    apr_int64_t was_closed; /* the group was in closedgroups before */
    char started[32];       /* a timestamp */
    char leader[64];        /* in a fleet, the server that judges it */
    char others[BALLAST_SPLIT_SIZE]; /* how the rest share what is theirs */
    ballast_standing_t standing;     /* when the record was written */
} ballast_rollout_t;

/* The state and the group, which lead the text. Needs no pool. */
ballast_rollout_state_t ballast_rollout_head(const char *text, char group[BALLAST_GROUP_SIZE]);

/* Its `is_shut`. Needs no pool either. */
bool ballast_rollout_shuts(const char *text);

/* The state is NO_ROLLOUT if the text is empty or no record. */
ballast_rollout_t ballast_rollout_read(apr_pool_t *pool, const char *text);
const char *ballast_rollout_text(apr_pool_t *pool, const ballast_rollout_t *rollout);

/* Reads steps such as "5,25,100", and returns how many there are. With any fault it returns 0, and
 * sets `*fault` to a sentence. */
int ballast_steps_read(apr_pool_t *pool, const char *text, apr_uint32_t shares[BALLAST_MOST_STEPS],
                       const char **fault);

/* The share of the present step, which must be of a record that was read. */
apr_uint32_t ballast_rollout_share(apr_pool_t *pool, const ballast_rollout_t *rollout);

/* The split that gives the group this share. */
const char *ballast_rollout_split(apr_pool_t *pool, const ballast_rollout_t *rollout,
                                  apr_uint32_t share);

ballast_standing_t ballast_standing_of(const ballast_comparison_t *figures, const char *reason);

/* For events: "canary at 25%", or "canary rolled-back"; and the reason with the figures. */
const char *ballast_rollout_title(apr_pool_t *pool, const ballast_rollout_t *rollout);
const char *ballast_rollout_account(apr_pool_t *pool, const ballast_rollout_t *rollout);

#endif
