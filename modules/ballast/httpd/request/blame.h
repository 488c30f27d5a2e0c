/* Whose fault a failed attempt was. A request can fail on any member, so the ruling may hold a
 * verdict back until the request's other attempts have shown more. */
#ifndef BALLAST_BLAME_H
#define BALLAST_BLAME_H

#include "httpd/request/state.h"

/* Puts the ruling's verdict into the outcome, unless it is to be held back or dropped. */
void ballast_blame_weigh(ballast_attempt_t *attempt);

/* Once no attempt will follow `last`: gives or drops each verdict that was held back. */
void ballast_blame_settle(ballast_attempt_t *last);

#endif
