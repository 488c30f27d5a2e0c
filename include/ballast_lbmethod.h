/* The interface between mod_ballast and a balancing method.
 *
 * mod_ballast decides which members may take a request: it applies lbsets, spares, standbys,
 * drains, health, limits and sticky routes. A method only ranks those that are left.
 *
 * Offer a method from the register_hooks function of an httpd module:
 *
 *     ap_register_provider(pool, BALLAST_LBMETHOD_GROUP, method.name, "0", &method);
 *
 * and select it with "ProxySet lbmethod=NAME". The structures that mod_ballast fills in only ever
 * grow at their end.
 */
#ifndef BALLAST_LBMETHOD_H
#define BALLAST_LBMETHOD_H

#include <apr.h>
#include <apr_time.h>

#define BALLAST_LBMETHOD_GROUP "ballast_lbmethod"
#define BALLAST_LBMETHOD_VERSION 1

/* What choose() returns to refuse every candidate. The client then gets 503. */
#define BALLAST_CHOOSE_NONE (-1)

/* One member, as all of httpd's processes see it. A method may write `credit` and nothing else. */
typedef struct ballast_candidate {
    apr_uint32_t weight; /* load factor in hundredths, lowered during slow start; at least 1 */
    apr_uint32_t busy;   /* requests in flight */
    apr_uint32_t limit;  /* maxbusy, or 0 for none */

    /* Those in flight that have no first byte yet, and the sum of the times at which they began. */
    apr_uint32_t unanswered;
    apr_uint64_t unanswered_since;

    apr_int64_t credit; /* the method's own; zeroed when members or load factors are edited */

    /* The typical time to the first byte: a moving geometric mean, which one dear request hardly
     * shifts. A failure or a 5xx counts as at least a second. 0 until there is one. */
    apr_interval_time_t latency;
    apr_time_t measured; /* when `latency` last changed, on the clock of `now` */

    /* Bytes both ways, halved every ten seconds. A member that joins starts level with the rest. */
    apr_uint64_t recent_bytes;        /* of requests that a method placed */
    apr_uint64_t recent_sticky_bytes; /* of requests that followed their session */

    apr_uint64_t id; /* a hash of the member's URL, the same on every server */
} ballast_candidate_t;

typedef struct ballast_choice {
    /* In the order of the configuration. In a large pool some may be at their `limit`; if such a
     * one is chosen, the method is asked again without them. */
    ballast_candidate_t *const *candidates;
    int count;                 /* at least 1 */
    apr_uint64_t total_weight; /* of the candidates */
    apr_uint64_t total_busy;   /* of the whole balancer */

    apr_time_t now;             /* microseconds on a monotonic clock */
    apr_uint64_t random;        /* fresh for each choice, but not secret */
    apr_uint64_t typical_bytes; /* smoothed size of one request and its response */
    apr_uint64_t key;           /* a hash of `hashkey` if the method wants it; 0 if that is empty */
    apr_uint32_t key_bound;     /* `hashbound` in hundredths */
    void *request;              /* httpd's request_rec */

    /* The method's own number, shared by all processes. */
    apr_uint64_t *turn;

    /* Room for one block from malloc(), private to this process and method: an index over the
     * candidates, say. It is freed and set to NULL whenever the candidates or their weights change.
     */
    void **cache;
} ballast_choice_t;

typedef struct ballast_lbmethod {
    int version;      /* BALLAST_LBMETHOD_VERSION */
    const char *name; /* at most 15 characters, which is mod_proxy's limit */

    /* Returns an index into choice->candidates. Runs under the balancer's lock, which excludes
     * every other thread and process, so it must not block. */
    int (*choose)(const ballast_choice_t *choice);

    int wants_key;
} ballast_lbmethod_t;

#endif
