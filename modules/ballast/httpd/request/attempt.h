/* One attempt: running its transport, and working out its result. */
#ifndef BALLAST_ATTEMPT_H
#define BALLAST_ATTEMPT_H

#include "httpd/request/state.h"

/* Sends the request to the reservation's member, and sets the outcome, the ruling and the status.
 * The lease is still held afterwards. */
void ballast_attempt_run(ballast_attempt_t *attempt);

#endif
