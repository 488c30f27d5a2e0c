/* The value of the affinity cookie: which member a client had, in a form that only holders of the
 * key can read or make.
 *
 * It is a list of tokens separated by dots, so that balancers can share one cookie name. A token is
 * 36 hex digits: 4 that stand for the balancer's name, a 16-digit SipHash of the name and the
 * member's id, and that id encrypted with a SipHash of the first two parts.
 */
#ifndef BALLAST_AFFINITY_H
#define BALLAST_AFFINITY_H

#include <apr_pools.h>
#include <apr_siphash.h>

typedef struct {
    unsigned char key[APR_SIPHASH_KSIZE];
    apr_uint64_t balancer; /* a hash of its name */
} ballast_signer_t;

/* Derives a signer from any secret text. */
ballast_signer_t ballast_signer(const char *secret, apr_size_t length, const char *balancer);

/* The member's id in the Cookie header's cookie `name`, or 0 if there is no valid token. */
apr_uint64_t ballast_affinity_read(const ballast_signer_t *signer, const char *cookies,
                                   const char *name);

/* The cookie's next value: a token for the member, and the other balancers' tokens that it had. */
const char *ballast_affinity_write(apr_pool_t *pool, const ballast_signer_t *signer,
                                   const char *cookies, const char *name, apr_uint64_t member);

#endif
