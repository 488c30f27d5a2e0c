#include "core/canary.h"

#include "core/text.h"

#include <string.h>

#define FIRST_ALLOWANCE 16
#define TRUSTED_AFTER 256

void ballast_canary_follow(ballast_canary_t *canary, const char *record, apr_time_t now)
{
    char group[BALLAST_GROUP_SIZE];
    ballast_rollout_state_t state = ballast_rollout_head(record, group);
    apr_uint64_t step = state ? ballast_hash(record) : 0;
    if (step == canary->step) {
        return;
    }
    bool goes_on = state == BALLAST_RUNNING && canary->state == BALLAST_RUNNING &&
                   canary->group == ballast_hash(group);
    canary->is_halted = goes_on && canary->is_halted;
    canary->served = goes_on ? canary->served : 0;
    canary->first_began = goes_on ? canary->first_began : now;
    canary->state = state;
    canary->group = state ? ballast_hash(group) : 0;
    canary->step = step;
    canary->began = now;
    canary->run = canary->beside_run = (ballast_ratio_t){0};
    canary->figures = canary->reported = (ballast_comparison_t){0};
    canary->standing = (ballast_standing_t){0};
}

static ballast_ratio_t errors_of(const ballast_tallies_t *side)
{
    return (ballast_ratio_t){side->errors, side->requests};
}

static bool brake(ballast_canary_t *canary)
{
    ballast_comparison_t *figures = &canary->figures;
    canary->is_halted =
        ballast_errors_are_glaring(errors_of(&figures->canary), errors_of(&figures->rest)) ||
        ballast_errors_are_glaring(canary->run, canary->beside_run);
    return canary->is_halted;
}

static void note_run(ballast_canary_t *canary, const ballast_observation_t *seen)
{
    ballast_ratio_t *ratio = seen->is_canary ? &canary->run : &canary->beside_run;
    if (seen->is_canary && !seen->is_error && seen->status) {
        canary->run = canary->beside_run = (ballast_ratio_t){0};
    } else if (seen->is_canary ? seen->is_error : canary->run.of > 0) {
        ratio->hits += seen->is_error;
        ratio->of++;
    }
}

bool ballast_canary_observe(ballast_canary_t *canary, const ballast_observation_t *seen)
{
    if (canary->state != BALLAST_RUNNING || canary->is_halted) {
        return false;
    }
    ballast_tallies_t *side = seen->is_canary ? &canary->figures.canary : &canary->figures.rest;
    note_run(canary, seen);
    if (seen->is_comparable) {
        side->requests++;
        side->errors += seen->is_error;
        side->refusals += !seen->is_error && seen->status / 100 == 4;
        side->bins[ballast_latency_bin(seen->latency)] += !seen->is_error;
    }
    return seen->is_canary && seen->is_error && brake(canary);
}

bool ballast_canary_recant(ballast_canary_t *canary, const ballast_observation_t *seen)
{
    ballast_tallies_t *side = seen->is_canary ? &canary->figures.canary : &canary->figures.rest;
    apr_uint64_t *bin = &side->bins[ballast_latency_bin(seen->latency)];
    if (canary->state != BALLAST_RUNNING || canary->is_halted || !seen->is_comparable || !*bin) {
        return false;
    }
    --*bin;
    side->errors++;
    return seen->is_canary && brake(canary);
}

apr_uint32_t ballast_canary_allowance(const ballast_canary_t *canary)
{
    return canary->served < TRUSTED_AFTER ? FIRST_ALLOWANCE + 2 * (apr_uint32_t)canary->served : 0;
}
