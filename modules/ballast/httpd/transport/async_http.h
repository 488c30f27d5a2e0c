/* What mod_proxy_http needs from us to run in an errand: a connect and a tunnel that do not block.
 * Its other waits go through the links. So it is httpd that builds the request and parses the
 * answer, with `async` as without. */
#ifndef BALLAST_TRANSPORT_ASYNC_HTTP_H
#define BALLAST_TRANSPORT_ASYNC_HTTP_H

#include "httpd/async/tunnel.h"
#include "httpd/mod_proxy/handler.h"

typedef struct {
    ballast_interposer_t interposer; /* first, so that it leads back here */
    ballast_errand_t *errand;
    ballast_sending_t *sending;
    const struct ap_logconf *log; /* the request's own */
    bool has_started;

    apr_interval_time_t connect_time; /* 0 unless it has made a connection */
    bool lacked_descriptor;

    bool has_tunnel_left; /* to be run with these two: */
    ballast_side_t member;
    apr_interval_time_t tunnel_timeout;
} ballast_async_http_t;

/* Around ballast_run_transport(), for a request that is an errand. */
void ballast_async_http_begin(ballast_async_http_t *http, ballast_sending_t *sending);
void ballast_async_http_end(ballast_async_http_t *http);

/* When the head of a 101 has been sent, if `has_started`. A `timeout` of 0 is the longer of the two
 * sockets', as in mod_proxy. It runs the tunnel, unless it `may_leave_lane` and needs nothing of
 * that. Then it sets `has_tunnel_left` for the next function, which needs no lane and leaves
 * the descriptor of `member` to its caller. */
void ballast_async_http_relay(ballast_async_http_t *http, apr_interval_time_t timeout,
                              bool may_leave_lane);
ballast_tunnel_bytes_t ballast_async_http_finish_tunnel(ballast_async_http_t *http);

#endif
