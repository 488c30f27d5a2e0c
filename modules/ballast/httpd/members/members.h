/* A local member is one member as this process holds it: its lanes, and its public worker.
 *
 * The public worker carries no traffic. It stands in mod_proxy's list for ProxyPassReverse,
 * mod_status and mod_proxy_hcheck, and its shared part lies in the member's extension in the
 * scoreboard. mod_proxy writes that part without atomics, so it is only ever a mirror of our own
 * record; all that is read back from it is mod_proxy_hcheck's verdict.
 */
#ifndef BALLAST_MEMBERS_H
#define BALLAST_MEMBERS_H

#include "core/snapshot.h"
#include "httpd/members/lanes.h"
#include "httpd/runtime.h"

/* In the parent, once the plan is in the scoreboard: readies the configured members' mirrors.
 * Each child makes its own local members from them. */
void ballast_members_prepare(apr_pool_t *scratch);

/* Core's on_members: lets go of the members that have left, and begins to adopt the new ones. */
void ballast_members_follow(ballast_roster_t *roster);

/* Hold a lease on the member, and no lock. NULL if no local member can be made for it. */
ballast_lanes_t *ballast_member_lanes(ballast_local_balancer_t *local, ballast_member_t *member);

/* Where the member is. Hold its roster's lock. NULL if it has no local member yet. */
const proxy_worker_shared *ballast_member_pattern(const ballast_member_t *member);

/* A stand-in worker for a foreign method to rank, and the saving of what the method wrote in it.
 * Hold the roster's lock from one to the other. */
proxy_worker *ballast_member_lend(ballast_member_t *member);
void ballast_member_take_back(ballast_member_t *member);

/* Reads mod_proxy_hcheck's verdicts and brings the mirrors' states up to date; with `counters`,
 * their counters too. Takes the roster's lock. */
void ballast_members_exchange(ballast_local_balancer_t *local, bool counters);

/* Takes the roster's lock again and again, and pauses in between, until all members are adopted. */
void ballast_members_adopt_all(ballast_local_balancer_t *local);

/* Follows the roster, reads verdicts if there are checks, and sets aside the lanes that are past
 * their ttl. Takes the roster's lock. */
void ballast_members_refresh(ballast_local_balancer_t *local);

/* Fills in `connection`. Call ballast_members_adopt_all() after taking the snapshot and before
 * this.
 */
void ballast_member_describe(apr_pool_t *pool, ballast_member_snapshot_t *member);

/* Fills in each member's `parameters`. */
void ballast_members_show_parameters(apr_pool_t *pool, ballast_balancer_snapshot_t *balancer);

#endif
