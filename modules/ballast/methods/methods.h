/* The built-in methods, and the ranking that they share. */
#ifndef BALLAST_METHODS_H
#define BALLAST_METHODS_H

#include "ballast_lbmethod.h"

extern const ballast_lbmethod_t ballast_byrequests;
extern const ballast_lbmethod_t ballast_bytraffic;
extern const ballast_lbmethod_t ballast_bybusyness;
extern const ballast_lbmethod_t ballast_least_load;
extern const ballast_lbmethod_t ballast_byhash;

/* A pool up to this size is scanned whole. In a larger one a choice looks at only a few members. */
#define BALLAST_SMALL_POOL 64

typedef double ballast_cost_fn(const ballast_candidate_t *candidate, const void *context);

/* Scans a small pool for the cheapest candidate. Equally cheap ones take turns in proportion to
 * their weights, interleaved rather than in runs: 5:2:1 gives a b a a c a b a. With no `cost`, all
 * are equal. */
int ballast_cheapest(const ballast_choice_t *choice, ballast_cost_fn *cost, const void *context);

/* The next candidate of a rotation in which each has exactly its weight's share of every round.
 * It takes constant time, and uses the choice's `turn` and `cache`. */
int ballast_next_in_turn(const ballast_choice_t *choice);

#define BALLAST_SAMPLES 4

/* A large pool's stand-in for a scan: the next in turn, and a few more drawn by weight. */
typedef struct {
    int indexes[BALLAST_SAMPLES];
    ballast_candidate_t *candidates[BALLAST_SAMPLES];
} ballast_sample_set_t;

void ballast_draw_samples(const ballast_choice_t *choice, ballast_sample_set_t *samples);

/* The index of the cheapest sample; of equal ones the first, so that they rotate. */
int ballast_cheapest_sample(const ballast_sample_set_t *samples, ballast_cost_fn *cost,
                            const void *context);

/* Scatters the bits of a number. Servers that share keys rely on its never changing. */
static inline apr_uint64_t ballast_mix(apr_uint64_t value)
{
    for (int round = 0; round < 3; round++) {
        value = (value ^ value >> 32) * APR_UINT64_C(0x9e3779b97f4a7c15);
    }
    return value ^ value >> 32;
}

#endif
