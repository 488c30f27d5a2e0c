/* Lanes: a process's connections to one member.
 *
 * A lane is a private mod_proxy worker with one reusable connection. Each attempt borrows one, so
 * error marks and byte counts belong to that attempt alone, and a member's connections can be
 * closed when it goes. That makes `max`, `smax`, `ttl` and `acquire` ours to honour.
 */
#ifndef BALLAST_LANES_H
#define BALLAST_LANES_H

#include "httpd/mod_proxy/base.h"

#include <pthread.h>

typedef struct ballast_lane {
    proxy_worker *worker;
    const proxy_worker_shared *pattern; /* of which the worker's shared part began as a copy */
    apr_pool_t *pool;
    apr_time_t idle_since;
    apr_uint32_t address_version; /* of the addresses that it connects to; 0 if it finds its own */
    const void *address;          /* from ballast_lane_worker_direct() */
    struct ballast_lane *next;
} ballast_lane_t;

typedef struct {
    const proxy_worker_shared *_Atomic pattern; /* with mod_proxy's defaults filled in */
    ap_conf_vector_t *section;
    int most;      /* borrowed at once; 0 for any number */
    bool has_name; /* see ballast_has_name() */

    pthread_mutex_t mutex;
    pthread_cond_t returned;
    ballast_lane_t *idle; /* the most recently used first */
    int borrowed;
    int blocked; /* threads that wait for `returned` */
    unsigned turns;
    struct ballast_lane_waiter *waiters, **last_waiter; /* errands that wait */
} ballast_lanes_t;

void ballast_lanes_init(ballast_lanes_t *lanes, const proxy_worker_shared *pattern,
                        ap_conf_vector_t *section, int most);

/* From now on only lanes with this pattern are given. The former one must last as long. */
void ballast_lanes_renew(ballast_lanes_t *lanes, const proxy_worker_shared *pattern, int most);

/* Never gives a lane that is past its `ttl`. Waits while `most` are out. NULL after `acquire` has
 * passed, or if no lane can be made. A request that holds a lane already, as for a page with an
 * include, does not wait: it might be for itself. The lane is new, or has `address_version`. */
ballast_lane_t *ballast_lane_borrow(ballast_lanes_t *lanes, request_rec *r,
                                    apr_uint32_t address_version, bool only_if_free);
void ballast_lane_return(ballast_lanes_t *lanes, ballast_lane_t *lane);

/* For a lane that was returned as NULL while it was still in use. */
void ballast_lane_destroy(ballast_lane_t *lane);

/* These two only set lanes aside, since closing can block and they run under a balancer's lock.
 * The first takes those beyond `smax` that are past their `ttl`, and those left over from a burst
 * of async requests; the second all, when none is borrowed. */
void ballast_lanes_expire(ballast_lanes_t *lanes, apr_time_t now);
void ballast_lanes_destroy(ballast_lanes_t *lanes);

/* Closes the lanes that were set aside. Hold no lock. */
void ballast_lanes_close_discarded(bool may_pause);

#endif
