/* A member's address, whichever way it is spelled. The case of scheme and host, the scheme's usual
 * port, slashes at the end and the notation of an IPv6 address make no difference. */
#ifndef BALLAST_ADDRESS_H
#define BALLAST_ADDRESS_H

#include <apr_pools.h>
#include <stdbool.h>

/* Each part in one spelling. One that is missing is empty, or 0. */
typedef struct {
    const char *socket, *scheme, *host, *path;
    int port;
} ballast_address_t;

/* Reads a URL or host[:port]. Any other text gives an address with no host, which names no member.
 */
ballast_address_t ballast_address_of(apr_pool_t *pool, const char *text);

/* Whether it names the member with that URL. Without a scheme, host and port are enough. */
bool ballast_address_names(apr_pool_t *pool, const ballast_address_t *address, const char *url);

/* A text that all spellings of the URL share. */
const char *ballast_address_key(apr_pool_t *pool, const char *url);

/* A sentence to add to a refusal if the text has IPv6 without brackets, or else "". */
const char *ballast_address_hint(const char *text);

#endif
