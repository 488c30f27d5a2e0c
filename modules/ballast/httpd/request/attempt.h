/* One attempt: running its transport, and working out its result. */
#ifndef BALLAST_ATTEMPT_H
#define BALLAST_ATTEMPT_H

#include "httpd/request/state.h"

/* Sends the request to the reservation's member, and sets the outcome, the ruling and the status.
 * The lease is still held afterwards. */
void ballast_attempt_run(ballast_attempt_t *attempt);

/* During its run: ends the attempt without its answer, which had begun with `status`, or else 0.
 * With BALLAST_RESULT_LOCAL it counts as outrun. */
void ballast_attempt_withdraw(ballast_attempt_t *attempt, ballast_result_t result, int status);

/* The result of an answer with this status. */
ballast_result_t ballast_result_of_status(const ballast_request_t *request, int status);

#endif
