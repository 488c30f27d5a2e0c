/* The API's routes for the servers of a fleet. */
#ifndef BALLAST_MANAGER_FLEET_ROUTES_H
#define BALLAST_MANAGER_FLEET_ROUTES_H

#include "httpd/manager/api_call.h"

ballast_problem_t *ballast_get_fleet(ballast_api_call_t *call);
ballast_problem_t *ballast_delete_server(ballast_api_call_t *call);

#endif
