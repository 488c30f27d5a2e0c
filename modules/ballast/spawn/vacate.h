/* Clearing away what a place has left behind. */
#ifndef BALLAST_VACATE_H
#define BALLAST_VACATE_H

#include "spawn/yard.h"

/* Frees the place if its keeper has ended, and clears up after one that was killed. Returns whether
 * it is vacant. */
bool ballast_place_vacate(ballast_place_t *place);

/* Dismisses every keeper, and waits for at most `patience` until all have ended. */
void ballast_yard_close(ballast_yard_t *yard, apr_interval_time_t patience);

#endif
