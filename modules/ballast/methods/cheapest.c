#include "methods.h"

#include <float.h>

int ballast_cheapest(const ballast_choice_t *choice, ballast_cost_fn *cost, const void *context)
{
    double costs[BALLAST_SMALL_POOL];
    double lowest = DBL_MAX;
    int count = choice->count < BALLAST_SMALL_POOL ? choice->count : BALLAST_SMALL_POOL;
    for (int i = 0; i < count; i++) {
        costs[i] = cost ? cost(choice->candidates[i], context) : 0;
        lowest = costs[i] < lowest ? costs[i] : lowest;
    }

    /* Only the tied earn credit. Otherwise a member that was dear for a while would come back with
     * a hoard of it and win every tie. */
    int best = BALLAST_CHOOSE_NONE;
    apr_int64_t most = APR_INT64_MIN;
    apr_int64_t earned = 0;
    for (int i = 0; i < count; i++) {
        ballast_candidate_t *candidate = choice->candidates[i];
        if (costs[i] > lowest) {
            continue;
        }
        candidate->credit += candidate->weight;
        earned += candidate->weight;
        if (candidate->credit > most) {
            most = candidate->credit;
            best = i;
        }
    }
    if (best >= 0) {
        choice->candidates[best]->credit -= earned;
    }
    return best;
}

int ballast_cheapest_sample(const ballast_sample_set_t *samples, ballast_cost_fn *cost,
                            const void *context)
{
    int best = 0;
    double lowest = DBL_MAX;
    for (int i = 0; i < BALLAST_SAMPLES; i++) {
        double own = cost(samples->candidates[i], context);
        if (own < lowest) {
            lowest = own;
            best = i;
        }
    }
    return samples->indexes[best];
}
