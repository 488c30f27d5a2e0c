/* Waiting for a member, or a group, that has been taken out to fall quiet, on every server. */
#ifndef BALLAST_CTL_DRAIN_H
#define BALLAST_CTL_DRAIN_H

#include "site.h"

/* For a wait on each target's balancer's `members`, in place of its one member. */
typedef struct {
    outcome_t (*refresh)(site_t *site, bool *has_edited);
    outcome_t (*shut)(site_t *site); /* disables them, and closes what is open */
} drain_group_t;

typedef struct {
    double idle; /* seconds without a sticky request, counted from the start of the wait at most */
    double deadline;
    double grace_end; /* the wait then ends well, though the member is not quiet */
    bool yields; /* also end if sessions keep the member busy; for a caller that disables it next */
    const drain_group_t *group; /* may be NULL */
} drain_t;

/* When a wait that starts now has had its --grace; never, without that option. */
double drain_grace_end(const options_t *options);

/* Returns once nothing is in flight and the member has been idle, showing progress meanwhile.
 * Fails if the member is put back in service. */
outcome_t drain_wait(site_t *site, drain_t drain, bool *is_quiet);

/* Waits as above. At the end of the grace it disables the member, since sessions would come
 * straight back; closes what is still open; and waits for that. */
outcome_t drain_to_the_end(site_t *site, drain_t drain);

#endif
