/* Each child's background thread. It is our own, because mod_watchdog is not in every build. */
#ifndef BALLAST_TICK_H
#define BALLAST_TICK_H

#include "httpd/runtime.h"

typedef struct ballast_thread ballast_thread_t;

/* Runs `work` in a thread that takes no signals and is stopped when the pool ends. */
void ballast_thread_start(apr_pool_t *child, void (*work)(ballast_thread_t *thread));

/* Sleeps for `span`, which may be 0. Returns false as soon as the thread should end. */
bool ballast_thread_sleep(ballast_thread_t *thread, apr_interval_time_t span);

/* Makes this child's peers and starts keeping them, and the scoreboard, up to date. */
void ballast_tick_start(apr_pool_t *child);

#endif
