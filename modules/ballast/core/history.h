/* A balancer's last five minutes, second by second. Every function needs its lock. */
#ifndef BALLAST_HISTORY_H
#define BALLAST_HISTORY_H

#include "core/symptoms.h"

#define BALLAST_HISTORY_SECONDS 300

/* Four to each doubling, from 1 microsecond to over an hour: a percentile is within 13%. */
#define BALLAST_FINE_BUCKETS 128

typedef struct {
    apr_uint32_t second; /* on the monotonic clock */
    apr_uint32_t requests, retries;
    apr_uint32_t hedges, overdue; /* overdue: silent for long enough to be hedged */
    apr_uint32_t wasted;          /* retries that failed, or went to a member that was failing */
    apr_uint32_t errors;        /* attempts that failed or were answered with a 5xx, and refusals */
    apr_uint32_t ended, failed; /* requests that have had their answer, and those with a 5xx */
    apr_uint32_t refused,
        limited;                /* for lack of a member; under a limit, and not among `requests` */
    apr_uint32_t waiting;       /* the most at once */
    apr_uint32_t p50, p95, p99; /* microseconds that clients waited in the last ten seconds, or 0 */
} ballast_sample_t;

typedef struct {
    ballast_sample_t current;
    apr_uint32_t latencies[BALLAST_RECENT_SECONDS][BALLAST_FINE_BUCKETS]; /* second by second */
    ballast_sample_t past[BALLAST_HISTORY_SECONDS];
} ballast_history_t;

/* The sample to count into. Closes the last one if its second has passed. */
ballast_sample_t *ballast_history_at(ballast_history_t *history, apr_time_t now);

void ballast_history_note_latency(ballast_history_t *history, apr_interval_time_t latency,
                                  apr_time_t now);

/* The counts in the last `seconds`, the current one included. */
ballast_sample_t ballast_history_sum(ballast_history_t *history, int seconds, apr_time_t now);

/* Copies the whole seconds before `now`, oldest first. A second with no record is all zeros. */
void ballast_history_read(ballast_history_t *history, apr_time_t now,
                          ballast_sample_t samples[BALLAST_HISTORY_SECONDS]);

#endif
