/* bytraffic: the member with the fewest recent bytes for its load factor. */
#include "methods.h"

static double traffic(const ballast_candidate_t *candidate, const void *context)
{
    const ballast_choice_t *choice = context;
    apr_uint64_t placed = candidate->recent_bytes;

    /* Sticky traffic counts, but at most halves a member's share of the new sessions. */
    apr_uint64_t sticky = candidate->recent_sticky_bytes;
    sticky = sticky < placed ? sticky : placed;

    /* Bytes are known only when a request ends. Without an advance, a burst would all go to the
     * member that happened to be lowest. */
    apr_uint64_t advance = candidate->busy * (choice->typical_bytes + 1);

    return (double)(placed + sticky + advance) / candidate->weight;
}

static int choose(const ballast_choice_t *choice)
{
    if (choice->count <= BALLAST_SMALL_POOL) {
        return ballast_cheapest(choice, traffic, choice);
    }
    ballast_sample_set_t samples;
    ballast_draw_samples(choice, &samples);
    return ballast_cheapest_sample(&samples, traffic, choice);
}

const ballast_lbmethod_t ballast_bytraffic = {
    .version = BALLAST_LBMETHOD_VERSION, .name = "bytraffic", .choose = choose};
