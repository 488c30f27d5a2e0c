/* The JSON API's routes. docs/openapi.json describes them. */
#ifndef BALLAST_MANAGER_API_H
#define BALLAST_MANAGER_API_H

#include "httpd/manager/context.h"

#define BALLAST_API_VERSION "/v1"

/* `route` is what follows "/api". */
int ballast_api_handle(ballast_manager_t *manager, const char *route);

/* Answers with the problem as JSON. Returns OK. */
int ballast_api_refuse(const ballast_manager_t *manager, const ballast_problem_t *problem);

#endif
