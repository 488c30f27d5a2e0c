/* The statistical tests by which a rollout compares its group with the rest. docs/groups.md states
 * them, and test/unit/test_rollouts.c measures them. Figures of several servers can be added up. */
#ifndef BALLAST_COMPARISON_H
#define BALLAST_COMPARISON_H

#include <apr_time.h>
#include <stdbool.h>

/* The first holds all up to 2 ms, and each further four double that. */
#define BALLAST_LATENCY_BINS 64

typedef struct {
    apr_uint64_t requests, errors;
    apr_uint64_t refusals; /* answers with a 4xx */
    apr_uint64_t overdue;  /* are still awaited, though they are very slow by now */
    apr_uint64_t bins[BALLAST_LATENCY_BINS]; /* the requests that are no errors */
} ballast_tallies_t;

typedef struct {
    ballast_tallies_t canary, rest;
} ballast_comparison_t;

typedef struct {
    apr_uint64_t hits, of;
} ballast_ratio_t;

typedef enum {
    BALLAST_TOO_FEW,
    BALLAST_UNCLEAR,
    BALLAST_AS_GOOD,

    /* The canary is worse. */
    BALLAST_MORE_ERRORS,
    BALLAST_MORE_REFUSALS,
    BALLAST_SLOWER,
    BALLAST_SLOWER_TAIL,
} ballast_judgement_t;

int ballast_latency_bin(apr_interval_time_t latency);

/* The latency that this percentage of the side's answers did not exceed, or 0 if it has none. */
apr_interval_time_t ballast_side_percentile(const ballast_tallies_t *side, int percentage);

/* From when a request is very slow: four times the rest's p95. */
apr_interval_time_t ballast_very_slow(const ballast_comparison_t *figures);

void ballast_comparison_add(ballast_comparison_t *sum, const ballast_comparison_t *more);

ballast_judgement_t ballast_compare(const ballast_comparison_t *figures);

/* The test of errors, strict enough to be made after every error and by every server. */
bool ballast_errors_are_glaring(ballast_ratio_t canary, ballast_ratio_t rest);

#endif
