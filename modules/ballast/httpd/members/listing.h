/* From a list of members to what one source wants of a balancer. */
#ifndef BALLAST_MEMBERS_LISTING_H
#define BALLAST_MEMBERS_LISTING_H

#include "core/snapshot.h"
#include "httpd/runtime.h"

typedef struct {
    const ballast_local_balancer_t *local;
    const ballast_balancer_snapshot_t *balancer; /* as it is now */
    const apr_array_header_t *listed;            /* of ballast_listed_t */
    const char *text;                            /* that they were read from, or NULL */
    bool untrusted;                              /* only growth= lets its author add members */
    request_rec *r;                              /* for ballast_validate(); may be NULL */
} ballast_listing_t;

/* Checks every member, drops duplicates, and fills in `members` and `count` of a membership that
 * has its `source` and `discovery`. */
ballast_problem_t *ballast_listing_plan(apr_pool_t *pool, const ballast_listing_t *listing,
                                        ballast_membership_t *membership);

#endif
