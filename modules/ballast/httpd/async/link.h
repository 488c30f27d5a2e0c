/* Links: what we keep of each connection, a client's or a member's, so that an errand can wait for
 * it where httpd would block. Outside a patient errand a link changes nothing. */
#ifndef BALLAST_ASYNC_LINK_H
#define BALLAST_ASYNC_LINK_H

#include "httpd/async/errand.h"

typedef struct ballast_link {
    conn_rec *c;
    apr_socket_t *apr_socket;
    ballast_socket_t socket;
    struct ballast_client *client; /* once a client's connection has had an errand */
    bool has_tls;
    bool trusts_events; /* a read that would not block takes `is_drained` at its word */
    bool has_read;      /* since ballast_link_begin_read() */
    apr_bucket_brigade *peeked;
    struct {
        apr_uint32_t bytes;     /* skipped so far */
        bool is_open, has_text; /* in its current line */
    } interim;                  /* the answer that peek.c is skipping */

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

#endif
