/* The place in httpd's own scoreboard of connections that no thread of the MPM serves. */
#ifndef BALLAST_ASYNC_TOTALS_H
#define BALLAST_ASYNC_TOTALS_H

#include "httpd/mod_proxy/base.h"

#include <scoreboard.h>

/* Call it with the slot of the MPM's thread for each connection that is taken over. Returns an
 * id for it that no other connection of the server has, if `number` is unique in this process. */
long ballast_totals_join(const worker_score *thread, int number);

/* Adds a finished request to the totals that mod_status shows. */
void ballast_totals_add(request_rec *r);

#endif
