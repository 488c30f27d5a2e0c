/* Settling which balancers are async, and telling the operator what limits that. */
#ifndef BALLAST_CONFIG_ASYNC_PLAN_H
#define BALLAST_CONFIG_ASYNC_PLAN_H

#include "httpd/runtime.h"

/* When the plan is complete. */
void ballast_async_plan(apr_pool_t *scratch);

/* At start-up: what a child can hold, and which requests hold a thread all the same. */
void ballast_async_announce(apr_pool_t *scratch);

#endif
