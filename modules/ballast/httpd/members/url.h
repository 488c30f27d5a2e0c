/* Checking the URL of a new member, wherever it comes from. Core knows a member by its exact URL,
 * so this is also where another spelling is kept from becoming a second member. */
#ifndef BALLAST_MEMBERS_URL_H
#define BALLAST_MEMBERS_URL_H

#include "core/snapshot.h"
#include "httpd/runtime.h"

/* What the server lacks to reach members of this scheme, such as "mod_ssl, which is not loaded".
 * NULL if nothing, or if httpd has no module for the scheme. */
const char *ballast_scheme_lacks(apr_pool_t *pool, const ballast_local_balancer_t *local,
                                 const char *scheme);

/* How one balancer's members spell their URLs. */
typedef struct ballast_spellings ballast_spellings_t;

/* `members` are those that the balancer has now, or NULL to know only the configured ones. */
ballast_spellings_t *ballast_spellings_create(apr_pool_t *pool,
                                              const ballast_local_balancer_t *local,
                                              const ballast_balancer_snapshot_t *members);

/* Refuses a URL that cannot be a member. Otherwise it sets `*url` to the spelling that the balancer
 * has for it, and remembers that for later calls. */
ballast_problem_t *ballast_url_check(apr_pool_t *pool, ballast_spellings_t *spellings,
                                     const char **url);

#endif
