/* One attempt's dealings with one balancer. */
#ifndef BALLAST_RESERVATION_H
#define BALLAST_RESERVATION_H

#include "core/select.h"

/* Fill in `roster`, `generation` and `criteria`. */
typedef struct {
    ballast_roster_t *roster;
    apr_uint32_t generation; /* of the balancer, which a reload may have dropped */
    ballast_criteria_t criteria;

    bool impatient; /* refuse rather than wait */
    bool parks;     /* it would wait without a thread, woken through the header's `bell` */
    bool is_retry;  /* the next lease is charged to the retry budget */
    bool is_wasted; /* it has been counted as a retry in vain */

    ballast_decision_t decision;
    ballast_lease_t *lease;
    bool trial;          /* the member had a fault when the lease began */
    apr_time_t started;  /* when the lease was granted */
    apr_time_t deadline; /* for waiting; one for the whole request */

    /* As they were when the lease was granted. */
    ballast_ref_t member;
    char route[BALLAST_ROUTE_SIZE], name[BALLAST_HOST_SIZE];
    ballast_tier_t tier;
    apr_interval_time_t down_for; /* if the connect should fail */
    apr_interval_time_t stream_timeout;
    apr_interval_time_t hedge_delay; /* 0 unless it may be hedged */
    apr_uint32_t load;               /* the balancer's requests in flight */
    bool ignores_errors;
    bool was_dropping;
    bool needs_new_connection; /* to show whether it still is, or to be safe */
    int member_count;          /* with one more if another could be spawned */

    bool is_observed; /* for a rollout */
    ballast_observation_t observation;
} ballast_reservation_t;

typedef enum { BALLAST_GRANTED, BALLAST_WAIT, BALLAST_REFUSED } ballast_lease_status_t;

#endif
