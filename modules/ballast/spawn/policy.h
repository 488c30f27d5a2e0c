/* When to start, replace and stop processes. These functions touch nothing but their arguments. */
#ifndef BALLAST_POLICY_H
#define BALLAST_POLICY_H

#include "spawn/yard.h"

typedef struct {
    apr_int64_t minprocs, maxprocs, idle, maxrequests;
} ballast_bounds_t;

/* A process that is a member, or is meant to become one. */
typedef struct {
    ballast_phase_t phase;
    bool outdated;
    bool relieves;        /* cleared once it has taken over from an outdated one */
    apr_time_t last_used; /* when a request last had it or waited for it, or it was started */
    bool retire;          /* set if it is to go */
} ballast_process_t;

typedef struct {
    apr_uint32_t waiting;
    apr_int64_t maxbusy; /* what one new process would take; 0 for any number */
    apr_time_t now;
    int leaving; /* retired processes that have not ended yet */
} ballast_demand_t;

typedef struct {
    int more;    /* processes to start */
    bool relief; /* and one besides, to take over from an outdated one */
    bool room;   /* a further waiting request could start another */
} ballast_orders_t;

/* Outdated processes are replaced one at a time, each only after its relief is ready; so for a
 * while there may be one more than `maxprocs`. Nothing starts while a start is failing, nor while
 * there are twice `maxprocs` and one, counting those that are leaving. */
ballast_orders_t ballast_decide(const ballast_bounds_t *bounds, const ballast_demand_t *demand,
                                ballast_process_t *processes, int count);

/* One process, from its start to its end. */
typedef struct {
    bool was_serving; /* its place was a member */
    bool proven;      /* it accepted a connection */
    bool clean;       /* it exited with status 0 */
    apr_interval_time_t lifetime;
} ballast_run_t;

/* How long to wait before the next start. `*strikes` counts the failures in a row. */
apr_interval_time_t ballast_pause_after(const ballast_run_t *run, int *strikes);

#endif
