/* Names and values as people type, paste and save them. The form and the API both read them here.
 */
#ifndef BALLAST_INPUT_H
#define BALLAST_INPUT_H

#include <apr_pools.h>

/* A copy without the spaces, line breaks and byte-order marks at its ends, and without a pair of
 * quotes around all of it. NULL for NULL. */
char *ballast_input_clean(apr_pool_t *pool, const char *text);

/* "app", from that or from "balancer://app/". */
const char *ballast_input_balancer(apr_pool_t *pool, const char *text);

/* A sentence to add to a refusal if the bytes look like UTF-16, or else "". */
const char *ballast_encoding_hint(const char *bytes, apr_size_t length);

#endif
