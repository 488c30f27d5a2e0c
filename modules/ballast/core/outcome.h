/* How an attempt went, and the figures that are kept of it. Each function needs the balancer's
 * lock. */
#ifndef BALLAST_OUTCOME_H
#define BALLAST_OUTCOME_H

#include "core/ruling.h"
#include "core/scoreboard.h"

typedef struct {
    ballast_result_t result;
    ballast_verdict_t verdict;        /* none while it is held back for ballast_blame() */
    const char *reason;               /* for a bad verdict */
    int status;                       /* the member's own answer, or 0 if it gave none */
    apr_interval_time_t latency;      /* to its first byte, or to the failure */
    apr_interval_time_t connect_time; /* 0 if it made no connection, or that is not known */
    apr_interval_time_t setup_time;   /* the part of `latency` before a new connection was ready */
    bool was_deserted;                /* by its client, while it waited for the first byte */
    bool was_outrun;                  /* by the other attempt of a hedged request */
    bool is_stream;                   /* the answer counts as an open stream */
    bool is_endless;                  /* a tunnel, an event stream or a long download */
    apr_uint64_t sent, received;
} ballast_outcome_t;

/* Moves the member's `latency`, if the attempt showed anything about it. */
void ballast_measure_latency(ballast_member_t *member, const ballast_outcome_t *outcome,
                             apr_time_t now);

/* Notes the time that its connect took, if it made one. */
void ballast_count_connect(ballast_member_t *member, const ballast_outcome_t *outcome);

/* Adds the attempt to the counters, the recent bytes and the history. */
void ballast_count_outcome(ballast_balancer_t *balancer, ballast_member_t *member,
                           const ballast_outcome_t *outcome, bool sticky, apr_time_t now);

#endif
