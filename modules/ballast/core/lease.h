/* Leases: taking a member for one attempt, waiting for one, and giving it back with the outcome.
 *
 * A lease is IDLE, WAITING or HELD, and changes state only under its balancer's lock. Invariants:
 *   - a member's `busy` is the number of HELD leases on it, and is never raised past `maxbusy`,
 *     not counting its open streams up to `maxstreams`;
 *   - a balancer's `waiting` is the number of its WAITING leases;
 *   - after any change under the lock, no waiter could be served. So a newcomer cannot overtake.
 *
 * The functions here take the balancer's lock themselves.
 */
#ifndef BALLAST_LEASE_H
#define BALLAST_LEASE_H

#include "core/outcome.h"
#include "core/reservation.h"

/* Asks for a member. GRANTED must be followed by ballast_release(). After WAIT, sleep with
 * ballast_await() and ask again, or leave with ballast_abandon(). `decision` gives the reason. */
ballast_lease_status_t ballast_acquire(ballast_reservation_t *reservation);

/* Sleeps until the lease is granted or its deadline comes, for at most `most`. Takes no lock. */
void ballast_await(const ballast_reservation_t *reservation, apr_interval_time_t most);

void ballast_abandon(ballast_reservation_t *reservation);

/* For an answer that may go on for hours: does at its first byte what should not wait for its end.
 * The member's latency is measured, and a good answer passes a trial. */
void ballast_answer_begins(ballast_reservation_t *reservation, const ballast_outcome_t *outcome);

/* Its body has kept coming for long, so a rollout need not await the end. */
void ballast_answer_flows(ballast_reservation_t *reservation);

void ballast_release(ballast_reservation_t *reservation, const ballast_outcome_t *outcome);

/* Count a hedge that has a lane to its member, and one that has been answered first. */
void ballast_hedge_begins(const ballast_reservation_t *reservation);
void ballast_hedge_wins(const ballast_reservation_t *reservation);

/* Counts a second attempt on the lease's member, which keeps the lease. */
void ballast_reconnect(const ballast_reservation_t *reservation);

/* Whether the member has only dropped connections since before the lease was granted. */
bool ballast_is_still_dropping(const ballast_reservation_t *reservation);

/* Gives a verdict that was held back when the reservation was released, until other members had
 * shown whose fault it was. */
void ballast_blame(const ballast_reservation_t *reservation, ballast_verdict_t verdict,
                   const char *reason);

/* Returns the leases of processes that have died. */
void ballast_reclaim_orphans(ballast_board_t *board);

#endif
