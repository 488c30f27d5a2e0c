/* Scheduling probes. One child of the newest configuration does it for the whole server, and starts
 * a short-lived thread for each probe, so that members that hang delay no other. */
#ifndef BALLAST_PROBER_H
#define BALLAST_PROBER_H

#include "httpd/runtime.h"

#define BALLAST_PROBER_EVERY apr_time_from_msec(20)

/* From the tick thread. Returns true if this child is the prober, and should call again after
 * BALLAST_PROBER_EVERY. */
bool ballast_prober_step(void);

/* Ends this child's probes without a verdict, and leaves the work to another. */
void ballast_prober_resign(void);

#endif
