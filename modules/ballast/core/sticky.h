/* Finding a session's route in a request's URL and cookies. Needs no lock and no scoreboard. */
#ifndef BALLAST_STICKY_H
#define BALLAST_STICKY_H

#include "core/fields.h"

/* Further readings are ignored, which bounds the work done under a balancer's lock. */
#define BALLAST_MAX_CLAIMS 64

/* One way to read the request as "I belong to this route". */
typedef struct {
    const char *route;
    const char *name; /* of the cookie or parameter */
    const char *id;   /* what precedes the first separator; may be empty */

    /* The route is what follows the first separator. Other claims are guesses, such as the whole
     * value, which mean something only if a member has that route. */
    bool stated;
} ballast_claim_t;

typedef struct {
    ballast_claim_t *claims; /* most credible first */
    int count;
} ballast_session_t;

/* Lists the claims in `path`, `query` and the Cookie header `cookies`; the last two may be NULL.
 *
 * Proper parameters come first, then proper cookies. Last come places that only look like one,
 * such as "?notjsessionid=", because sites may depend on mod_proxy_balancer's sticking to them.
 * Within each place the first claim is the one that mod_proxy_balancer would make. */
ballast_session_t ballast_session_parse(apr_pool_t *pool,
                                        const ballast_balancer_settings_t *settings,
                                        const char *path, const char *query, const char *cookies);

#endif
