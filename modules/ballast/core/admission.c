#include "core/admission.h"

#include "core/lease_table.h"
#include "core/text.h"
#include "methods/methods.h"

#include <apr_siphash.h>

static bool is_at_limit(const ballast_roster_t *roster, const ballast_lease_t *own,
                        apr_int64_t limit)
{
    if (roster->balancer->clients[own->client % BALLAST_CLIENT_BUCKETS] < limit) {
        return false;
    }
    apr_int64_t admitted = 0;
    for (apr_uint32_t slot = 0, slots = ballast_lease_slots(roster->board); slot < slots; slot++) {
        const ballast_lease_t *lease = &roster->board->leases[slot];
        admitted += lease->state == BALLAST_LEASE_ADMITTED && lease->balancer == own->balancer &&
                    lease->client == own->client;
    }
    return admitted >= limit;
}

ballast_lease_t *ballast_admit(ballast_reservation_t *reservation, const char *client)
{
    ballast_roster_t *roster = reservation->roster;
    ballast_balancer_t *balancer = roster->balancer;
    ballast_lease_t *lease = ballast_lease_claim(roster);
    if (!lease) {
        reservation->decision.reason = BALLAST_OUT_OF_LEASES;
        return NULL;
    }
    apr_uint64_t hash = ballast_hash(client);
    ballast_balancer_lock(roster->board, balancer);
    lease->client = hash;
    if (is_at_limit(roster, lease, reservation->criteria.settings->clientlimit)) {
        reservation->decision.reason = BALLAST_CLIENT_LIMIT;
        balancer->counters.requests++;
        balancer->counters.clientlimited++;
        ballast_history_at(&balancer->history, roster->board->host.now())->limited++;
        ballast_lease_give_up(roster, lease);
        lease = NULL;
    } else {
        lease->state = BALLAST_LEASE_ADMITTED;
        balancer->clients[hash % BALLAST_CLIENT_BUCKETS]++;
    }
    ballast_roster_unlock(roster);
    return lease;
}

void ballast_dismiss(const ballast_reservation_t *reservation, ballast_lease_t *admission)
{
    ballast_roster_t *roster = reservation->roster;
    ballast_balancer_lock(roster->board, roster->balancer);
    ballast_lease_give_up(roster, admission);
    ballast_roster_unlock(roster);
}

/* The hash is secret, so that no client can aim at another's entry, or push out its own. It takes
 * in the limit, so what was used under an earlier one does not count. */
static apr_uint64_t hash_of(const ballast_balancer_t *balancer, ballast_rate_t rate,
                            const void *key, apr_size_t length)
{
    return apr_siphash24(key, length, (const unsigned char *)balancer->secret) ^
           ballast_mix(ballast_mix((apr_uint64_t)rate.interval) + (apr_uint64_t)rate.burst);
}

apr_interval_time_t ballast_charge_rate(ballast_reservation_t *reservation, const void *key,
                                        apr_size_t length)
{
    const ballast_balancer_settings_t *settings = reservation->criteria.settings;
    ballast_board_t *board = reservation->roster->board;
    ballast_balancer_t *balancer = reservation->roster->balancer;
    ballast_rate_t rate = ballast_rate_of(settings->ratelimit, settings->rateburst);
    apr_uint64_t hash = hash_of(balancer, rate, key, length);
    if (!board->header->has_rates) {
        board->header->has_rates = true;
    }
    ballast_balancer_lock(board, balancer);
    apr_time_t now = board->host.now();
    apr_interval_time_t wait = ballast_rates_charge(board->rates, hash, rate, now);
    if (wait && settings->ratedryrun) {
        balancer->counters.ratewouldlimit++;
    } else if (wait) {
        reservation->decision.reason = BALLAST_RATE_LIMIT;
        balancer->counters.requests++;
        balancer->counters.ratelimited++;
        ballast_history_at(&balancer->history, now)->limited++;
    }
    ballast_balancer_unlock(board, balancer);
    return wait;
}
