/* least-load: the member expected to answer soonest, from its response time and from its requests
 * in flight for its load factor. */
#include "methods.h"

/* Response times up to NOISE_FACTOR times the fastest, plus NOISE_FLOOR, count as equal to it. */
#define NOISE_FACTOR 2
#define NOISE_FLOOR apr_time_from_msec(5)

/* An idle member whose response time is older than this is tried again, to see it recover. */
#define STALE_AFTER apr_time_from_sec(2)

typedef struct {
    apr_time_t now;
    apr_interval_time_t fastest;
    double mean_weight;
} yardstick_t;

static double slowness(const ballast_candidate_t *candidate, const yardstick_t *yardstick)
{
    int stale = !candidate->busy && yardstick->now - candidate->measured > STALE_AFTER;
    if (stale || candidate->latency <= NOISE_FACTOR * yardstick->fastest + NOISE_FLOOR) {
        return 1;
    }
    return (double)candidate->latency / (double)yardstick->fastest;
}

static double expected_wait(const ballast_candidate_t *candidate, const void *context)
{
    const yardstick_t *yardstick = context;
    double ahead = candidate->busy * yardstick->mean_weight / candidate->weight;
    return slowness(candidate, yardstick) * (ahead + 1);
}

static int choose(const ballast_choice_t *choice)
{
    yardstick_t yardstick = {.now = choice->now};
    for (int i = 0; i < choice->count; i++) {
        const ballast_candidate_t *candidate = choice->candidates[i];
        if (candidate->latency && (!yardstick.fastest || candidate->latency < yardstick.fastest)) {
            yardstick.fastest = candidate->latency;
        }
        yardstick.mean_weight += (double)candidate->weight / choice->count;
    }
    return ballast_cheapest(choice, expected_wait, &yardstick);
}

const ballast_lbmethod_t ballast_least_load = {BALLAST_LBMETHOD_VERSION, "least-load", choose};
