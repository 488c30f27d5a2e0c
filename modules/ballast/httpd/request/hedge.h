/* Hedging: asking a second member while the first is silent.
 *
 * Both attempts use the one request_rec, so the second runs inside the first one's wait. Their race
 * is decided by a look at the first bytes, before mod_proxy_http has read any. Only the winner's
 * answer is read at all, and the loser's write is made to fail. */
#ifndef BALLAST_REQUEST_HEDGE_H
#define BALLAST_REQUEST_HEDGE_H

#include "httpd/request/state.h"

/* Whether the request is of a kind that may be hedged. */
bool ballast_may_be_hedged(const ballast_request_t *request, const ballast_criteria_t *criteria);

/* Runs the request's current attempt, and hedges it if it has a `hedge_delay` and that passes. The
 * winner is the current attempt afterwards. The loser has been released, and is its `previous`. */
void ballast_run_hedged(ballast_request_t *request);

#endif
