/* Waiting for a member that has been taken out to fall quiet. */
#ifndef BALLAST_CTL_DRAIN_H
#define BALLAST_CTL_DRAIN_H

#include "target.h"

typedef struct {
    double idle; /* seconds without a sticky request, counted from the start of the wait at most */
    double deadline;
    bool yields; /* also end if sessions keep the member busy; for a caller that disables it next */
} drain_t;

/* Returns once nothing is in flight and the member has been idle, showing progress meanwhile.
 * Fails if the member is put back in service. */
outcome_t drain_wait(target_t *target, drain_t drain);

#endif
