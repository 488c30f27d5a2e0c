/* The checks of an edit that need httpd. */
#ifndef BALLAST_VALIDATE_H
#define BALLAST_VALIDATE_H

#include "core/problem.h"
#include "core/scoreboard.h"
#include "httpd/mod_proxy/base.h"

/* A ballast_validate_fn. The context is the manager's request_rec, or NULL at start-up. */
ballast_problem_t *ballast_validate(apr_pool_t *pool, void *context, ballast_ref_t balancer,
                                    const ballast_field_t *field, const char *value);

/* What `hcmethod` may be; ends with NULL. NULL without mod_proxy_hcheck. */
const char *const *ballast_check_methods(apr_pool_t *pool);

#endif
