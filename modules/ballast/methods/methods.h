/* The built-in methods, and the ranking that they share. */
#ifndef BALLAST_METHODS_H
#define BALLAST_METHODS_H

#include "ballast_lbmethod.h"

extern const ballast_lbmethod_t ballast_byrequests;
extern const ballast_lbmethod_t ballast_bytraffic;
extern const ballast_lbmethod_t ballast_bybusyness;
extern const ballast_lbmethod_t ballast_least_load;

typedef double ballast_cost_fn(const ballast_candidate_t *candidate, const void *context);

/* Returns the index of the cheapest candidate. Equally cheap ones take turns in proportion to
 * their weights, interleaved rather than in runs: 5:2:1 gives a b a a c a b a. */
int ballast_cheapest(const ballast_choice_t *choice, ballast_cost_fn *cost, const void *context);

#endif
