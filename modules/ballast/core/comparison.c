#include "core/comparison.h"

#include <math.h>

#define LEAST_LATENCY 2000.0
#define BINS_PER_DOUBLING 4

/* How sure a verdict must be: a log-likelihood ratio for rates, standard errors for latency. The
 * figures are looked at again and again, so the bars are higher than for a single test. */
#define SURE_TO_PASS 5.0
#define SURE_TO_FAIL 8.0
#define GLARING 14.0
#define DEVIATIONS_TO_PASS 2.5
#define DEVIATIONS_TO_FAIL 4.0

/* It fails if it is surely beyond the tolerance, and passes if it is surely within the margin. The
 * margin is the wider, so enough traffic settles any case. */
#define ERROR_TOLERANCE 0.01
#define ERROR_MARGIN 0.04
#define REFUSAL_TOLERANCE 0.2
#define TOLERANCE_OF_RATE 0.25 /* of the rest's own, on top */
#define LATENCY_TOLERANCE 2    /* bins: 1.41 times */
#define LATENCY_MARGIN 3       /* 1.68 times */

#define FEWEST_HITS 3
#define FEWEST_TO_FAIL 20 /* answers on each side, for the tests of latency */
#define FEWEST_TO_PASS 100

int ballast_latency_bin(apr_interval_time_t latency)
{
    double bin = ceil(BINS_PER_DOUBLING * log2(fmax((double)latency / LEAST_LATENCY, 1)));
    return (int)fmin(bin, BALLAST_LATENCY_BINS - 1);
}

static apr_uint64_t answers_from(const ballast_tallies_t *side, int first_bin)
{
    apr_uint64_t count = 0;
    for (int bin = first_bin; bin < BALLAST_LATENCY_BINS; bin++) {
        count += side->bins[bin];
    }
    return count;
}

static int percentile_bin(const ballast_tallies_t *side, int percentage)
{
    double wanted = (double)answers_from(side, 0) * percentage / 100;
    apr_uint64_t seen = 0;
    int bin = 0;
    while (bin < BALLAST_LATENCY_BINS - 1 && (double)(seen += side->bins[bin]) < wanted) {
        bin++;
    }
    return bin;
}

apr_interval_time_t ballast_side_percentile(const ballast_tallies_t *side, int percentage)
{
    double middle = fmax(percentile_bin(side, percentage) - 0.5, 0);
    return answers_from(side, 0) ? lrint(LEAST_LATENCY * exp2(middle / BINS_PER_DOUBLING)) : 0;
}

apr_interval_time_t ballast_very_slow(const ballast_comparison_t *figures)
{
    return 4 * ballast_side_percentile(&figures->rest, 95);
}

static void add_side(ballast_tallies_t *sum, const ballast_tallies_t *more)
{
    sum->requests += more->requests;
    sum->errors += more->errors;
    sum->refusals += more->refusals;
    sum->overdue += more->overdue;
    for (int bin = 0; bin < BALLAST_LATENCY_BINS; bin++) {
        sum->bins[bin] += more->bins[bin];
    }
}

void ballast_comparison_add(ballast_comparison_t *sum, const ballast_comparison_t *more)
{
    add_side(&sum->canary, &more->canary);
    add_side(&sum->rest, &more->rest);
}

static double rate_of(ballast_ratio_t ratio)
{
    return fmin((double)ratio.hits / (double)ratio.of, 1);
}

/* How far the true rate may be from the one seen, towards `end`, which is 0 or 1: as far as the
 * log-likelihood ratio stays below `sureness`. Unlike a normal bound, it holds for a few hits. */
static double leeway(ballast_ratio_t ratio, double end, double sureness)
{
    enum { HALVINGS = 16 };
    double seen = rate_of(ratio);
    double near = seen;
    double far = end;
    for (int i = 0; i < HALVINGS; i++) {
        double rate = (near + far) / 2;
        double divergence = (seen > 0 ? seen * log(seen / rate) : 0) +
                            (seen < 1 ? (1 - seen) * log((1 - seen) / (1 - rate)) : 0);
        *(divergence * (double)ratio.of < sureness ? &near : &far) = rate;
    }
    return fabs(far - seen);
}

/* The least, or with `end` 1 the most, by which the canary's rate may exceed the rest's. The two
 * bounds are combined as in Newcombe's interval. */
static double excess(ballast_ratio_t canary, ballast_ratio_t rest, double end, double sureness)
{
    double doubt = hypot(leeway(canary, end, sureness), leeway(rest, 1 - end, sureness));
    return rate_of(canary) - rate_of(rest) + (end > 0 ? doubt : -doubt);
}

static bool exceeds(ballast_ratio_t canary, ballast_ratio_t rest, double tolerance, double sureness)
{
    if (canary.hits < FEWEST_HITS || !canary.of || !rest.of) {
        return false;
    }
    tolerance += TOLERANCE_OF_RATE * rate_of(rest);
    return rate_of(canary) - rate_of(rest) > tolerance &&
           excess(canary, rest, 0, sureness) > tolerance;
}

bool ballast_errors_are_glaring(ballast_ratio_t canary, ballast_ratio_t rest)
{
    return exceeds(canary, rest, ERROR_TOLERANCE, GLARING);
}

/* The Mann-Whitney test, in standard errors: how much more often than not the canary's answer is
 * slower than the rest's would be, `shift` bins further up. */
static double slowness(const ballast_comparison_t *figures, int shift)
{
    double canary = (double)answers_from(&figures->canary, 0);
    double rest = (double)answers_from(&figures->rest, 0);
    double faster = 0;
    double wins = 0;
    for (int bin = shift; bin < BALLAST_LATENCY_BINS; bin++) {
        double tied = (double)figures->rest.bins[bin - shift];
        wins += (double)figures->canary.bins[bin] * (faster + tied / 2);
        faster += tied;
    }
    return (wins / (canary * rest) - 0.5) / sqrt((canary + rest + 1) / (12 * canary * rest));
}

/* That test misses a version that is much slower for one request in ten. */
static bool has_slower_tail(const ballast_comparison_t *figures)
{
    const ballast_tallies_t *canary = &figures->canary;
    const ballast_tallies_t *rest = &figures->rest;
    int slow = percentile_bin(rest, 95) + 2 * BINS_PER_DOUBLING;
    return exceeds((ballast_ratio_t){answers_from(canary, slow), answers_from(canary, 0)},
                   (ballast_ratio_t){answers_from(rest, slow), answers_from(rest, 0)}, ERROR_MARGIN,
                   SURE_TO_FAIL);
}

/* What the errors would be if all that is overdue were to time out, perhaps minutes from now. */
static ballast_ratio_t errors_at_worst(const ballast_tallies_t *side)
{
    return (ballast_ratio_t){side->errors + side->overdue, side->requests + side->overdue};
}

ballast_judgement_t ballast_compare(const ballast_comparison_t *figures)
{
    const ballast_tallies_t *canary = &figures->canary;
    const ballast_tallies_t *rest = &figures->rest;
    ballast_ratio_t errors = {canary->errors, canary->requests};
    ballast_ratio_t usual_errors = {rest->errors, rest->requests};
    if (exceeds(errors, usual_errors, ERROR_TOLERANCE, SURE_TO_FAIL)) {
        return BALLAST_MORE_ERRORS;
    }
    if (exceeds((ballast_ratio_t){canary->refusals, canary->requests},
                (ballast_ratio_t){rest->refusals, rest->requests}, REFUSAL_TOLERANCE,
                SURE_TO_FAIL)) {
        return BALLAST_MORE_REFUSALS;
    }
    double answers = fmin((double)answers_from(canary, 0), (double)answers_from(rest, 0));
    if (answers < FEWEST_TO_FAIL || !canary->requests || !rest->requests) {
        return BALLAST_TOO_FEW;
    }
    if (slowness(figures, LATENCY_TOLERANCE) > DEVIATIONS_TO_FAIL) {
        return BALLAST_SLOWER;
    }
    if (has_slower_tail(figures)) {
        return BALLAST_SLOWER_TAIL;
    }
    if (answers < FEWEST_TO_PASS) {
        return BALLAST_TOO_FEW;
    }
    return excess(errors, usual_errors, 1, SURE_TO_PASS) < ERROR_MARGIN &&
                   excess(errors_at_worst(canary), errors_at_worst(rest), 1, SURE_TO_PASS) <
                       ERROR_MARGIN &&
                   slowness(figures, LATENCY_MARGIN) < -DEVIATIONS_TO_PASS
               ? BALLAST_AS_GOOD
               : BALLAST_UNCLEAR;
}
