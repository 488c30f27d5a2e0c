/* Scheduling probes. One process of the newest configuration does it for the whole server. */
#ifndef BALLAST_PROBER_H
#define BALLAST_PROBER_H

#include "httpd/mod_proxy/base.h"

/* From the tick thread. If this process is the prober, or still has probes under way, it works at
 * them for some milliseconds and returns true. With `insists` it takes the role from any other. */
bool ballast_prober_step(bool insists);

/* Ends this process's probes without a verdict, and leaves the work to another. */
void ballast_prober_resign(void);

/* Whether any member of this configuration has a probe. */
bool ballast_has_probes(void);

#endif
