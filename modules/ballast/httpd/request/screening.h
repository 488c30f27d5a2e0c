/* What the operator's expressions make of a request: its group, its class, and its rate. */
#ifndef BALLAST_REQUEST_SCREENING_H
#define BALLAST_REQUEST_SCREENING_H

#include "core/reservation.h"
#include "httpd/runtime.h"

/* Sets the criteria's `group` and `priority`. */
void ballast_apply_rules(request_rec *r, const ballast_view_t *view, ballast_criteria_t *criteria);

/* Counts the request against `ratelimit`. If it is to be refused, it gets its Retry-After, and the
 * reservation the reason. */
bool ballast_is_over_rate(request_rec *r, const ballast_view_t *view,
                          ballast_reservation_t *reservation);

#endif
