/* When a request may be sent to a second member while the first is silent. Every function needs the
 * balancer's lock. */
#ifndef BALLAST_HEDGING_H
#define BALLAST_HEDGING_H

#include "core/fields.h"
#include "core/history.h"

/* Eight to each doubling, from 1 microsecond to over an hour. */
#define BALLAST_HEDGE_BUCKETS 256

/* Recent times to the first byte, of the requests that could have been hedged. */
typedef struct {
    apr_uint32_t counts[BALLAST_HEDGE_BUCKETS];
    apr_uint32_t total, fresh;
    apr_interval_time_t delay; /* that `hedge` percent of them exceed at most; 0 until known */
    apr_interval_time_t quick; /* that a quarter of them stay below; the same */

    /* Moving moments of two figures: the requests in flight when one began, and whether it was
     * quick. */
    struct {
        apr_uint32_t samples;
        float load, quick, load_variance, covariance;
    } crowding;
} ballast_hedging_t;

/* A request that lost to its hedge counts with the time that it had waited, which is enough to
 * place it beyond the delay. `load` is the balancer's requests in flight when it began. */
void ballast_hedging_note(ballast_hedging_t *hedging, const ballast_balancer_settings_t *settings,
                          apr_interval_time_t latency, apr_uint32_t load);

/* Whether quick answers become rare when more requests are in flight. Then requests wait inside the
 * members, and a hedge would cost the others more than it saves. */
bool ballast_members_are_crowded(const ballast_hedging_t *hedging);

/* How long a first attempt may be silent; 0 if none is to be hedged. */
apr_interval_time_t ballast_hedging_delay(const ballast_hedging_t *hedging,
                                          const ballast_balancer_settings_t *settings);

/* Counts a request that has been silent for that long, and says whether it may be hedged. */
bool ballast_hedging_allows(ballast_history_t *history, const ballast_balancer_settings_t *settings,
                            apr_time_t now);

#endif
