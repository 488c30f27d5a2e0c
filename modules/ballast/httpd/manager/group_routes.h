/* The API's routes for groups and rollouts. */
#ifndef BALLAST_MANAGER_GROUP_ROUTES_H
#define BALLAST_MANAGER_GROUP_ROUTES_H

#include "httpd/manager/api_call.h"

ballast_problem_t *ballast_get_rollout(ballast_api_call_t *call);
ballast_problem_t *ballast_post_rollout(ballast_api_call_t *call);
ballast_problem_t *ballast_delete_rollout(ballast_api_call_t *call);

/* These two are for the group that the route has named. */
ballast_problem_t *ballast_get_group(ballast_api_call_t *call);
ballast_problem_t *ballast_patch_group(ballast_api_call_t *call);

#endif
