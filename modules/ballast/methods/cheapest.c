#include "methods.h"

#include <float.h>

int ballast_cheapest(const ballast_choice_t *choice, ballast_cost_fn *cost, const void *context)
{
    double lowest = DBL_MAX;
    for (int i = 0; i < choice->count; i++) {
        double own = cost(choice->candidates[i], context);
        lowest = own < lowest ? own : lowest;
    }

    /* Only the tied earn credit. Otherwise a member that was dear for a while would come back with
     * a hoard of it and win every tie. */
    int best = BALLAST_CHOOSE_NONE;
    apr_int64_t earned = 0;
    for (int i = 0; i < choice->count; i++) {
        ballast_candidate_t *candidate = choice->candidates[i];
        if (cost(candidate, context) > lowest) {
            continue;
        }
        candidate->credit += candidate->weight;
        earned += candidate->weight;
        if (best < 0 || candidate->credit > choice->candidates[best]->credit) {
            best = i;
        }
    }
    if (best >= 0) {
        choice->candidates[best]->credit -= earned;
    }
    return best;
}
