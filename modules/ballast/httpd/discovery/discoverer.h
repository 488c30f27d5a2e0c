/* Scheduling discovery. One process of the newest configuration does it for the whole server, and
 * each refresh gets a thread, so that a source that hangs delays no other. */
#ifndef BALLAST_DISCOVERER_H
#define BALLAST_DISCOVERER_H

#include "httpd/mod_proxy/base.h"

/* From the tick thread: starts what is due, if this process is the discoverer. With `insists` it
 * takes the role from any other. Returns `longest`, or a shorter time after which to call again. */
apr_interval_time_t ballast_discoverer_step(bool insists, apr_interval_time_t longest);

/* Leaves the work to another process. */
void ballast_discoverer_resign(void);

#endif
