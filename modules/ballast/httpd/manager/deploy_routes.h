/* The API's routes for deploys: closing requests, and undoing or exporting edits. */
#ifndef BALLAST_MANAGER_DEPLOY_ROUTES_H
#define BALLAST_MANAGER_DEPLOY_ROUTES_H

#include "httpd/manager/api_call.h"

/* These two add their changes to the call's edit. */
ballast_problem_t *ballast_push_closing(ballast_api_call_t *call);
ballast_problem_t *ballast_push_reset(ballast_api_call_t *call);

ballast_problem_t *ballast_get_export(ballast_api_call_t *call);

#endif
