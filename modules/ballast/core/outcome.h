/* How an attempt went, and the figures that are kept of it. Both functions need the balancer's
 * lock. */
#ifndef BALLAST_OUTCOME_H
#define BALLAST_OUTCOME_H

#include "core/ruling.h"
#include "core/scoreboard.h"

typedef struct {
    ballast_result_t result;
    ballast_verdict_t verdict;   /* none while it is held back for ballast_blame() */
    const char *reason;          /* for a bad verdict */
    int status;                  /* the member's own answer, or 0 if it gave none */
    apr_interval_time_t latency; /* to its first byte, or to the failure */
    apr_uint64_t sent, received;
} ballast_outcome_t;

/* Moves the member's `latency`, if the attempt showed anything about it. */
void ballast_measure_latency(ballast_member_t *member, const ballast_outcome_t *outcome,
                             apr_time_t now);

/* Adds the attempt to the counters, the recent bytes and the history. */
void ballast_count_outcome(ballast_balancer_t *balancer, ballast_member_t *member,
                           const ballast_outcome_t *outcome, bool sticky, apr_time_t now);

#endif
