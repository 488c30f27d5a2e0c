/* Asking DNS servers, through c-ares. It blocks, so it runs in a thread of its own. */
#ifndef BALLAST_DISCOVERY_RESOLVER_H
#define BALLAST_DISCOVERY_RESOLVER_H

#include "formats/dns_reply.h"
#include "httpd/runtime.h"

/* What one source's lookups have learned of the servers. It starts as zeroes. */
typedef struct {
    int server;              /* the one that last gave the list */
    apr_time_t tcp_answered; /* when it last did over TCP, or 0 */
    int tcp_timeouts;        /* in a row */
    apr_time_t tcp_paused;   /* until when TCP is not tried, after those */
} ballast_resolver_memory_t;

typedef struct {
    apr_pool_t *pool;
    ballast_resolver_memory_t *memory;
    const apr_array_header_t *servers; /* as "address:port" */
    apr_array_header_t *domains;       /* the search list */
    int ndots;
    int passed_over; /* servers that have failed this lookup, counted from the usual one */
} ballast_resolver_t;

typedef struct {
    const char *name;
    int type;

    const char *error; /* NULL if there is a reply, and it is NOERROR or NXDOMAIN */
    ballast_dns_reply_t reply;
    const char *first_error; /* of the usual server, if another had to be asked; or NULL */
    bool may_be_cut;         /* it came over UDP from a server that should have used TCP */
} ballast_query_t;

/* Once in a process, before any thread uses the rest. */
void ballast_resolver_init(void);

/* With BallastResolver's servers, or else those that the system has now. Returns an error or NULL.
 */
const char *ballast_resolver_open(apr_pool_t *pool, ballast_resolver_memory_t *memory,
                                  ballast_resolver_t *resolver);

/* The full names that the search list makes of a name, in the order in which they are tried. */
apr_array_header_t *ballast_resolver_names(const ballast_resolver_t *resolver, const char *name);

/* Asks one server after another what the last has failed to answer. Consul cuts a list short over
 * UDP and does not say so, so with `are_lists` the queries go over TCP where they can. */
void ballast_resolver_ask(ballast_resolver_t *resolver, ballast_query_t *queries, int count,
                          bool are_lists);

#endif
