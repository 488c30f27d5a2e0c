/* Giving members to leases. All functions need the roster's lock.
 *
 * The queue is no list: it is the WAITING leases in the order of their priorities and tickets.
 * Whoever frees a place turns the first waiter that will take it into its holder, and wakes it.
 */
#ifndef BALLAST_QUEUE_H
#define BALLAST_QUEUE_H

#include "core/roster.h"

/* Makes an idle or waiting lease hold the member. */
void ballast_grant(ballast_roster_t *roster, ballast_lease_t *lease, ballast_member_t *member,
                   apr_time_t now);

/* Hands places to waiters after a change. */
void ballast_queue_serve(ballast_roster_t *roster, apr_time_t now);

/* Makes room in a full queue by turning out the last waiter, if its class is below the newcomer's.
 * With `of_its_kind`, only one that holds a thread makes room for one that does, and the reverse.
 */
bool ballast_queue_displace(ballast_roster_t *roster, const ballast_lease_t *newcomer,
                            bool of_its_kind);

#endif
