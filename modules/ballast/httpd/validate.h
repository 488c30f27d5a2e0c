/* The checks of an edit that need httpd. */
#ifndef BALLAST_VALIDATE_H
#define BALLAST_VALIDATE_H

#include "httpd/runtime.h"

/* A ballast_validate_fn. The context is the manager's request_rec, or NULL at start-up. */
ballast_problem_t *ballast_validate(apr_pool_t *pool, void *context, ballast_ref_t balancer,
                                    const ballast_field_t *field, const char *value);

/* Checks the URL of a new member, and sets `*url` to mod_proxy's spelling of it. */
ballast_problem_t *ballast_validate_url(apr_pool_t *pool, const ballast_local_balancer_t *local,
                                        const char **url);

/* What `hcmethod` may be; ends with NULL. NULL without mod_proxy_hcheck. */
const char *const *ballast_check_methods(apr_pool_t *pool);

#endif
