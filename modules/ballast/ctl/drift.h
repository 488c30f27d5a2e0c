/* How running balancers differ from their configuration. */
#ifndef BALLAST_CTL_DRIFT_H
#define BALLAST_CTL_DRIFT_H

#include <jansson.h>

/* A new array with an object for each override, added member and removed member. */
json_t *drift_of(const json_t *balancers);

/* One of those, on one line. */
void drift_say(const json_t *difference);

#endif
