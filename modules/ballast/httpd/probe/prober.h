/* Scheduling probes. One child of the newest configuration does it for the whole server, and starts
 * a short-lived thread for each probe, so that members that hang delay no other. */
#ifndef BALLAST_PROBER_H
#define BALLAST_PROBER_H

#include "httpd/mod_proxy/base.h"

#define BALLAST_PROBER_EVERY apr_time_from_msec(20)

/* From the tick thread. Without `may_start`, this child leaves new probes to another and only sees
 * its own to their verdicts, as far as those matter. Returns true if it should call again after
 * BALLAST_PROBER_EVERY. */
bool ballast_prober_step(bool may_start);

/* Ends this child's probes without a verdict, and leaves the work to another. */
void ballast_prober_abort(void);

#endif
