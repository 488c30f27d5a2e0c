/* bybusyness: the member with the fewest requests in flight. Load factors settle ties. */
#include "methods.h"

static double in_flight(const ballast_candidate_t *candidate, const void *context)
{
    (void)context;
    return candidate->busy;
}

static int choose(const ballast_choice_t *choice)
{
    return ballast_cheapest(choice, in_flight, NULL);
}

const ballast_lbmethod_t ballast_bybusyness = {BALLAST_LBMETHOD_VERSION, "bybusyness", choose};
