/* byrequests: members take turns in proportion to their load factors. */
#include "methods.h"

static double alike(const ballast_candidate_t *candidate, const void *context)
{
    (void)candidate;
    (void)context;
    return 0;
}

static int choose(const ballast_choice_t *choice)
{
    return ballast_cheapest(choice, alike, NULL);
}

const ballast_lbmethod_t ballast_byrequests = {BALLAST_LBMETHOD_VERSION, "byrequests", choose};
