/* Carrying bytes both ways after "101 Switching Protocols", within an errand. */
#ifndef BALLAST_ASYNC_TUNNEL_H
#define BALLAST_ASYNC_TUNNEL_H

#include "httpd/async/link.h"

/* One side of a tunnel. A bare socket takes far less memory than a connection with its pools. */
typedef struct {
    ballast_link_t *link; /* NULL for a bare socket */
    ballast_socket_t bare;
    apr_bucket_brigade *early; /* what has been read from that already */
} ballast_side_t;

typedef struct {
    apr_off_t sent, received; /* to and from the member */
} ballast_tunnel_bytes_t;

/* The side for a member's link that has no TLS. It no longer needs the link, only its descriptor.
 */
ballast_side_t ballast_bare_side(request_rec *r, ballast_link_t *link);

/* Returns when both sides have closed, one has failed, or nothing has moved for `timeout`. */
ballast_tunnel_bytes_t ballast_tunnel_run(ballast_errand_t *errand, ballast_side_t *member,
                                          apr_interval_time_t timeout);

#endif
