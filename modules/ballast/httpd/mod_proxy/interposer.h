/* Getting between mod_proxy_http and its connect, which blocks and has no hook.
 *
 * Just before it would connect, mod_proxy_http reads from the connection that it has, to see
 * whether that is still open. So it is given a stand-in, and that read calls us. */
#ifndef BALLAST_MOD_PROXY_INTERPOSER_H
#define BALLAST_MOD_PROXY_INTERPOSER_H

#include "httpd/mod_proxy/base.h"

typedef struct ballast_interposer ballast_interposer_t;

struct ballast_interposer {
    proxy_conn_rec *conn; /* the lane's */

    /* Is called when mod_proxy_http has taken the request, and no other handler has. */
    void (*on_start)(ballast_interposer_t *interposer);

    /* Leaves `conn` with a connection to reuse, or else with only a new socket. With neither,
     * mod_proxy_http takes the connect to have failed. */
    void (*connect)(ballast_interposer_t *interposer);

    conn_rec *real;
    apr_bucket_brigade *real_brigade;
    apr_pool_t *request_pool; /* while the request has another */
};

void ballast_interposer_register(void);

/* From mod_proxy's fixups hook. */
void ballast_interpose(ballast_interposer_t *interposer, request_rec *r);

/* Whether mod_proxy_http waits for "100 Continue" before it sends the body. */
bool ballast_awaits_continue(const request_rec *r);

/* After a 101: takes the member's descriptor from mod_proxy_http, which then cannot make its own
 * tunnel, logs that, and returns 500. Call the second function when it has. */
int ballast_preempt_tunnel(ballast_interposer_t *interposer, request_rec *r);
void ballast_interposer_end(const ballast_interposer_t *interposer, request_rec *r);

#endif
