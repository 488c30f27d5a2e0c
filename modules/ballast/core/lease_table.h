/* Taking a lease from the scoreboard's table, and undoing all that it counts towards. All but the
 * first need the balancer's lock. */
#ifndef BALLAST_LEASE_TABLE_H
#define BALLAST_LEASE_TABLE_H

#include "core/roster.h"

/* An idle lease of the roster's balancer, or NULL if all are taken. */
ballast_lease_t *ballast_lease_claim(const ballast_roster_t *roster);

/* These three change what a held lease counts as on its member. */
void ballast_lease_set_stream(ballast_lease_t *lease, ballast_member_t *member,
                              ballast_stream_t stream);
void ballast_lease_end_trial(ballast_roster_t *roster, ballast_lease_t *lease,
                             ballast_member_t *member);
void ballast_lease_stop_awaiting(ballast_lease_t *lease, ballast_member_t *member);

/* Counts those that a rollout awaits on one side, and that were granted within these times. */
apr_uint32_t ballast_leases_on_side(const ballast_roster_t *roster, ballast_rollout_side_t side,
                                    apr_time_t from, apr_time_t until);

/* Frees it, whatever its state. The caller serves the queue. */
void ballast_lease_give_up(ballast_roster_t *roster, ballast_lease_t *lease);

#endif
