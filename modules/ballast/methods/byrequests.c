/* byrequests: members take turns in proportion to their load factors. */
#include "methods.h"

static int choose(const ballast_choice_t *choice)
{
    return choice->count <= BALLAST_SMALL_POOL ? ballast_cheapest(choice, NULL, NULL)
                                               : ballast_next_in_turn(choice);
}

const ballast_lbmethod_t ballast_byrequests = {
    .version = BALLAST_LBMETHOD_VERSION, .name = "byrequests", .choose = choose};
