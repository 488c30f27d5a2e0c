/* POST /batch: from a list of changes in JSON to one edit. */
#ifndef BALLAST_MANAGER_BATCH_H
#define BALLAST_MANAGER_BATCH_H

#include "httpd/manager/api_call.h"

/* Pushes every change that the body lists. */
ballast_problem_t *ballast_batch_push(ballast_api_call_t *call);

#endif
