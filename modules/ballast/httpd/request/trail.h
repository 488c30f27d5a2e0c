/* The account of one request: BALLAST_TRAIL for the access log, and the balancer's journal. */
#ifndef BALLAST_REQUEST_TRAIL_H
#define BALLAST_REQUEST_TRAIL_H

#include "httpd/request/state.h"

void ballast_trail_register(void);

/* Just before the attempt is sent, and when its answer or its failure has come. */
void ballast_trail_start_clock(void);
void ballast_trail_stop_clock(ballast_attempt_t *attempt);

/* The attempt's answer goes to the client, which then has waited no longer. */
void ballast_trail_answer_passes(ballast_attempt_t *attempt);

/* `status` is what httpd is given. */
void ballast_trail_end(ballast_request_t *request, int status);

#endif
