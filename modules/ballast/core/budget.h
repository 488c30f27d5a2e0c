/* The limits that a balancer as a whole puts on retries. Every function needs its lock. */
#ifndef BALLAST_BUDGET_H
#define BALLAST_BUDGET_H

#include "core/scoreboard.h"

/* Whether retrybudget allows one more retry. */
bool ballast_budget_has_room(ballast_balancer_t *balancer,
                             const ballast_balancer_settings_t *settings, apr_time_t now);

/* Whether half of it is spent, so that a request which fails now may find none left. */
bool ballast_budget_runs_low(ballast_balancer_t *balancer,
                             const ballast_balancer_settings_t *settings, apr_time_t now);

/* Whether so many recent retries were in vain that no more should be risked for now. */
bool ballast_retries_are_futile(ballast_balancer_t *balancer,
                                const ballast_balancer_settings_t *settings, apr_time_t now);

#endif
