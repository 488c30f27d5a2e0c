/* Looking up an attempt's result in the retry table, and readying the attempt that follows. */
#ifndef BALLAST_RETRY_H
#define BALLAST_RETRY_H

#include "httpd/request/state.h"

/* Whether the request could not be sent a second time, whatever becomes of the first. */
bool ballast_is_unrepeatable(const ballast_request_t *request);

/* An HTTP/1 client that has only shut its sending side looks the same as one that has left. */
bool ballast_client_has_left(conn_rec *c);

/* Gives the attempt its result, and with it a ruling and a verdict. The outcome must have the
 * member's status if it answered, and the attempt's `status` must be the transport's. */
void ballast_attempt_rule(ballast_attempt_t *attempt, ballast_result_t result);

/* For an answer that has just begun: sets `next` to an attempt with a lease on another member, if
 * the answer is one to retry and a member is at hand. Otherwise the client gets this answer. */
bool ballast_retry_reserve(ballast_attempt_t *attempt);

/* For an attempt that has ended: the one to follow, with the body rewound for it, or NULL. It may
 * have a lease already, and that may be the one that `attempt` had. */
ballast_attempt_t *ballast_retry_next(ballast_attempt_t *attempt);

#endif
