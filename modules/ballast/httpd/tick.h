/* Each child's background thread. It is our own, because mod_watchdog is not in every build.
 *
 * A prefork child that keeps the right to change its user, as under mod_ruid2 or mpm-itk, gets no
 * thread: glibc aborts a process whose threads cannot all follow such a change. One process then
 * does the work for the whole server.
 */
#ifndef BALLAST_TICK_H
#define BALLAST_TICK_H

#include "httpd/mod_proxy/base.h"

void ballast_tick_register(void);

/* Makes this child's local members, and starts keeping them and the scoreboard up to date until the
 * pool ends. */
void ballast_tick_start(apr_pool_t *child);

/* For each request: a child that has no thread does its share of the work here, when that is due.
 */
void ballast_tick_if_threadless(void);

#endif
