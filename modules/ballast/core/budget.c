#include "core/budget.h"

#define BUDGET_SECONDS 10

/* On top of retrybudget, so that a quiet site can retry. */
#define FREE_RETRIES 100

/* Retries in vain may add a fifth to the load. One request can always use all of its retrymax. */
#define REQUESTS_PER_WASTED_RETRY 5
#define FREE_WASTED_RETRIES 2

static apr_int64_t allowance(ballast_sample_t recent, const ballast_balancer_settings_t *settings)
{
    return FREE_RETRIES + recent.requests * settings->retrybudget / 100;
}

bool ballast_budget_has_room(ballast_balancer_t *balancer,
                             const ballast_balancer_settings_t *settings, apr_time_t now)
{
    ballast_sample_t recent = ballast_history_sum(&balancer->history, BUDGET_SECONDS, now);
    return recent.retries < allowance(recent, settings);
}

bool ballast_budget_runs_low(ballast_balancer_t *balancer,
                             const ballast_balancer_settings_t *settings, apr_time_t now)
{
    ballast_sample_t recent = ballast_history_sum(&balancer->history, BUDGET_SECONDS, now);
    return recent.retries >= allowance(recent, settings) / 2;
}

bool ballast_retries_are_futile(ballast_balancer_t *balancer,
                                const ballast_balancer_settings_t *settings, apr_time_t now)
{
    ballast_sample_t recent = ballast_history_sum(&balancer->history, BUDGET_SECONDS, now);
    return recent.wasted >=
           FREE_WASTED_RETRIES + settings->retrymax + recent.requests / REQUESTS_PER_WASTED_RETRY;
}
