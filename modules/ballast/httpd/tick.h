/* The background work: upkeep, closings, probes, discovery and following a fleet. Each child has a
 * thread for it, which is our own because mod_watchdog is not in every build.
 *
 * In two cases one more process, ballast-tick, works for the whole server:
 *   - A prefork child that keeps the right to change its user, as under mod_ruid2 or mpm-itk, gets
 *     no thread. glibc aborts a process whose threads cannot all follow such a change.
 *   - Under MaxConnectionsPerChild a child may live for less than a probe's timeout, and a member
 *     that hangs would never fail.
 */
#ifndef BALLAST_TICK_H
#define BALLAST_TICK_H

#include "httpd/mod_proxy/base.h"

/* Makes this child's local members, and starts keeping them and the scoreboard up to date until the
 * pool ends. Call it while the child has one thread. */
void ballast_tick_start(apr_pool_t *child);

/* For each request: a child that has no thread does its share of the work here, when that is due.
 */
void ballast_tick_if_threadless(void);

/* In the parent, now and then: replaces ballast-tick if it has died. */
void ballast_tick_supervise(void);

#endif
