/* Carrying bytes both ways after "101 Switching Protocols", within an errand. */
#ifndef BALLAST_ASYNC_TUNNEL_H
#define BALLAST_ASYNC_TUNNEL_H

#include "httpd/async/link.h"

typedef struct {
    apr_off_t sent, received; /* to and from the member */
} ballast_tunnel_bytes_t;

/* Returns when both sides have closed, one has failed, or nothing has moved for `timeout`. With 0,
 * that is the longer of the two sockets' timeouts, as in mod_proxy. */
ballast_tunnel_bytes_t ballast_tunnel_run(ballast_errand_t *errand, ballast_link_t *member,
                                          apr_interval_time_t timeout);

#endif
