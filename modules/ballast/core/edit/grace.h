/* When a member that its source no longer lists may go: after `hold`, once its replacements can
 * take over, and after `linger`. */
#ifndef BALLAST_GRACE_H
#define BALLAST_GRACE_H

#include "core/edit/drafter.h"

typedef struct {
    apr_interval_time_t hold, linger;

    /* Whether the answer says nothing about a member, as when only some queries failed. */
    bool (*is_in_doubt)(void *context, const char *url, const char *name);
    void *context;

    /* Set by ballast_grace_apply(): when some member may next move on; 0 if none is waiting. */
    apr_time_t next;

    /* Set by ballast_reconcile(): some new members must wait until others have left. */
    bool is_incomplete;
} ballast_grace_t;

/* Takes those members out of `unwanted`, a list of ballast_member_t *, that are to stay for now.
 * Call it when the wanted ones have been drafted. */
void ballast_grace_apply(const ballast_drafter_t *drafter, ballast_balancer_t *balancer,
                         ballast_grace_t *grace, apr_array_header_t *unwanted);

#endif
