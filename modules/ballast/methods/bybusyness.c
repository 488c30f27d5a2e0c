/* bybusyness: the member with the fewest requests in flight. Load factors settle ties. */
#include "methods.h"

#define ENOUGH_LOOKS 16

static double in_flight(const ballast_candidate_t *candidate, const void *context)
{
    (void)context;
    return candidate->busy;
}

/* Goes round until it meets an idle member, or has seen enough and one of them is at most average.
 */
static int walk(const ballast_choice_t *choice)
{
    apr_uint64_t average = choice->total_busy / (apr_uint64_t)choice->count;
    int best = ballast_next_in_turn(choice);
    for (int looks = 1; looks < choice->count; looks++) {
        if (choice->candidates[best]->busy <= (looks < ENOUGH_LOOKS ? 0 : average)) {
            break;
        }
        int next = ballast_next_in_turn(choice);
        best = choice->candidates[next]->busy < choice->candidates[best]->busy ? next : best;
    }
    return best;
}

static int choose(const ballast_choice_t *choice)
{
    return choice->count <= BALLAST_SMALL_POOL ? ballast_cheapest(choice, in_flight, NULL)
                                               : walk(choice);
}

const ballast_lbmethod_t ballast_bybusyness = {
    .version = BALLAST_LBMETHOD_VERSION, .name = "bybusyness", .choose = choose};
