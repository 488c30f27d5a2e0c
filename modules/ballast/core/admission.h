/* The limits on one client, which come before any member is chosen. The functions take the
 * balancer's lock themselves. */
#ifndef BALLAST_ADMISSION_H
#define BALLAST_ADMISSION_H

#include "core/reservation.h"

/* Counts a request against `clientlimit`. Returns NULL, with the reason in `decision`, if it is
 * refused; and otherwise a lease for ballast_dismiss(). */
ballast_lease_t *ballast_admit(ballast_reservation_t *reservation, const char *client);
void ballast_dismiss(const ballast_reservation_t *reservation, ballast_lease_t *admission);

/* Counts a request against `ratelimit`. Returns 0, or how long its key must wait; then, but for a
 * dry run, it is refused with the reason in `decision`. */
apr_interval_time_t ballast_charge_rate(ballast_reservation_t *reservation, const void *key,
                                        apr_size_t length);

#endif
