/* Whether a request that can have no member now may wait for one, and on what terms. */
#ifndef BALLAST_WAITING_H
#define BALLAST_WAITING_H

#include "core/reservation.h"

/* Puts or leaves its lease in the queue, or sets the reason why not. Needs the roster's lock. */
ballast_lease_status_t ballast_wait_or_refuse(ballast_reservation_t *reservation, apr_time_t now);

#endif
