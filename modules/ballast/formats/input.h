/* Names and values as people type, paste and save them. The form and the API both read them here.
 */
#ifndef BALLAST_INPUT_H
#define BALLAST_INPUT_H

#include <apr_pools.h>

/* A copy that has been through ballast_unquote(). NULL for NULL. */
char *ballast_input_clean(apr_pool_t *pool, const char *text);

/* "app", from that or from "balancer://app/". */
const char *ballast_input_balancer(apr_pool_t *pool, const char *text);

#endif
