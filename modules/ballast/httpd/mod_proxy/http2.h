/* Keeps mod_proxy_http2 from sending a request a second time by itself. */
#ifndef BALLAST_MOD_PROXY_HTTP2_H
#define BALLAST_MOD_PROXY_HTTP2_H

#include "httpd/mod_proxy/base.h"

/* From here on, this thread's request goes to the worker at most once; with NULL, any number of
 * times. Attempts can nest, so give the result to ballast_http2_resume() after the transport. */
proxy_worker *ballast_http2_send_once(proxy_worker *worker, server_rec *server);
void ballast_http2_resume(proxy_worker *outer);

/* Must be told of each connection that a transport makes. */
void ballast_http2_watch(conn_rec *c);

#endif
