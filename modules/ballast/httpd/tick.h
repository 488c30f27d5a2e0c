/* Each child's background thread. It is our own, because mod_watchdog is not in every build. */
#ifndef BALLAST_TICK_H
#define BALLAST_TICK_H

#include "httpd/runtime.h"

/* Makes this child's peers, and starts keeping them and the scoreboard up to date until the pool
 * ends. */
void ballast_tick_start(apr_pool_t *child);

#endif
