/* least-load: the member expected to answer soonest.
 *
 * A member's cost is the requests that it has not begun to answer, for its load factor, plus the
 * new one, times how much slower it is than the fastest. Open WebSockets and downloads have their
 * first byte, and so cost nothing.
 */
#include "methods.h"

#include <math.h>
#include <stdbool.h>

/* Up to NOISE_FACTOR times the fastest, plus NOISE_FLOOR, a member counts as no slower. Equal
 * members' averages differ by that much, and chasing the difference would make queues. */
#define NOISE_FACTOR 2.5
#define NOISE_FLOOR 2000

/* A slow member is tried when it has been idle this long, so that its recovery is seen. */
#define TRY_AGAIN_AFTER apr_time_from_sec(1)
#define TRY_AGAIN_LATENCIES 5

/* Unanswered requests weigh as one more for each time that their ages add up to this many typical
 * answers. So a member that hangs soon loses to any other, and one with a dear request hardly does.
 */
#define OVERDUE_LATENCIES 100

typedef struct {
    apr_time_t now;
    double fastest, noise, mean_weight;
} yardstick_t;

static double slowness(const ballast_candidate_t *candidate, const yardstick_t *yardstick)
{
    double latency = (double)candidate->latency;
    bool due_a_try =
        !candidate->unanswered && yardstick->now - candidate->measured >
                                      TRY_AGAIN_AFTER + TRY_AGAIN_LATENCIES * candidate->latency;
    return due_a_try || latency <= yardstick->noise ? 1 : latency / yardstick->fastest;
}

static double expected_wait(const ballast_candidate_t *candidate, const void *context)
{
    const yardstick_t *yardstick = context;
    double ahead = candidate->unanswered;
    if (candidate->unanswered) {
        apr_int64_t ages = (apr_int64_t)(candidate->unanswered * (apr_uint64_t)yardstick->now -
                                         candidate->unanswered_since);
        double typical = (double)candidate->latency > yardstick->fastest
                             ? (double)candidate->latency
                             : yardstick->fastest;
        ahead += floor(fmax(0, (double)ages) / (OVERDUE_LATENCIES * (typical + NOISE_FLOOR)));
        ahead *= yardstick->mean_weight / candidate->weight;
    }
    return slowness(candidate, yardstick) * (ahead + 1);
}

static yardstick_t measure(const ballast_choice_t *choice, ballast_candidate_t *const *candidates,
                           int count)
{
    apr_interval_time_t fastest = 0;
    for (int i = 0; i < count; i++) {
        apr_interval_time_t latency = candidates[i]->latency;
        fastest = latency && (!fastest || latency < fastest) ? latency : fastest;
    }
    double best = fastest ? (double)fastest : NOISE_FLOOR;
    return (yardstick_t){choice->now, best, NOISE_FACTOR * best + NOISE_FLOOR,
                         (double)choice->total_weight / choice->count};
}

static int choose(const ballast_choice_t *choice)
{
    if (choice->count <= BALLAST_SMALL_POOL) {
        yardstick_t yardstick = measure(choice, choice->candidates, choice->count);
        return ballast_cheapest(choice, expected_wait, &yardstick);
    }
    ballast_sample_set_t samples;
    ballast_draw_samples(choice, &samples);
    yardstick_t yardstick = measure(choice, samples.candidates, BALLAST_SAMPLES);
    return ballast_cheapest_sample(&samples, expected_wait, &yardstick);
}

const ballast_lbmethod_t ballast_least_load = {
    .version = BALLAST_LBMETHOD_VERSION, .name = "least-load", .choose = choose};
