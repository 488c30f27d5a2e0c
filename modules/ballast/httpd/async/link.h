/* Links: what lets an errand wait for a client's or a member's connection where httpd would block.
 *
 * Reads wait in our own socket bucket, or above mod_ssl, since a fiber must not move while it is
 * inside OpenSSL. Writes are held back just above httpd's core filter, and wait when the other
 * filters have returned. Outside a patient errand a link changes nothing. */
#ifndef BALLAST_ASYNC_LINK_H
#define BALLAST_ASYNC_LINK_H

#include "httpd/async/errand.h"

typedef struct {
    conn_rec *c;
    apr_socket_t *apr_socket;
    ballast_socket_t socket;
    struct ballast_client *client; /* once a client's connection has had an errand */
    bool has_tls;
    bool trusts_events; /* a read that would not block takes `is_drained` at its word */
    bool has_read;      /* since ballast_link_begin_read() */

    ap_filter_t *bottom;
    apr_pool_t *deferring;    /* while writes must not block: what keeps their buckets valid */
    apr_bucket_brigade *held; /* what the core filter would block on */
    apr_bucket_brigade *slice;
    apr_off_t unsent; /* the most that the core filter has */
    bool wants_flush;
} ballast_link_t;

void ballast_link_register(void);

/* NULL unless some balancer is async and the connection has a socket. */
ballast_link_t *ballast_link_of(const conn_rec *c);

apr_interval_time_t ballast_link_timeout(const ballast_link_t *link);

/* Around a read through the filters that does not block. A filter may give nothing though it holds
 * more, as mod_ssl does after a session ticket. So wait only if the read has starved. */
void ballast_link_begin_read(ballast_link_t *link);
bool ballast_link_has_starved(const ballast_link_t *link);

/* Whether a client without TLS has sent what may be a request. Unlike a look through the filters,
 * this one is not counted by mod_logio. */
bool ballast_link_has_request(const ballast_link_t *link, apr_bucket_brigade *scratch);

/* Writes what it can of all that is due. APR_EAGAIN if the rest needs POLLOUT. */
apr_status_t ballast_link_push(ballast_link_t *link);

/* ap_pass_brigade() on the way to this connection. A patient errand waits without a thread. */
apr_status_t ballast_link_pass(conn_rec *c, ap_filter_t *next, apr_bucket_brigade *brigade);

/* The same for ap_get_brigade() on the request's body. */
apr_status_t ballast_link_read_body(request_rec *r, ap_filter_t *next, apr_bucket_brigade *out,
                                    apr_read_type_e block, apr_off_t most);

#endif
