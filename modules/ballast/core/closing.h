/* Closing a member's requests in flight. An edit gives each of its leases a time, and the process
 * that holds the lease does the rest. The times are spread out, so that the clients do not all come
 * back at once. */
#ifndef BALLAST_CLOSING_H
#define BALLAST_CLOSING_H

#include "core/scoreboard.h"

#define BALLAST_LONGEST_CLOSING apr_time_from_sec(3600)

/* Plans the closings within `span`, which may be BALLAST_AUTO. Needs the balancer's lock. */
void ballast_plan_closings(ballast_board_t *board, const ballast_member_t *member,
                           apr_interval_time_t span);

/* Whether a lease may have been given a time since this process last looked. */
bool ballast_closings_may_be_new(const ballast_board_t *board, apr_time_t now);

bool ballast_closing_is_due(const ballast_lease_t *lease, apr_time_t now);

/* For each member slot, the leases that are closed and wait only for their clients. NULL if nothing
 * was ever closed. Takes the balancer's lock. */
const apr_uint32_t *ballast_count_closed(apr_pool_t *pool, ballast_board_t *board,
                                         ballast_balancer_t *balancer);

#endif
