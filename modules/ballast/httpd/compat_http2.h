/* Keeps mod_proxy_http2 from dealing with a failure by itself. Only for compat_attempt.c. */
#ifndef BALLAST_COMPAT_HTTP2_H
#define BALLAST_COMPAT_HTTP2_H

#include "httpd/compat.h"

/* From here on, this thread's request goes to the worker at most once; with NULL, any number of
 * times. Attempts can nest, so give the result to ballast_http2_resume() after the transport. */
proxy_worker *ballast_http2_send_once(proxy_worker *worker, server_rec *server);
void ballast_http2_resume(proxy_worker *outer);

/* Must be told of each connection that a transport makes. */
void ballast_http2_watch(conn_rec *c);

/* Before 2.4.64, mod_proxy_http2 answers a failure with httpd's error page, which goes around the
 * gate. Between these two calls such a page, if nothing precedes it, has no effect. */
typedef struct ballast_error_trap ballast_error_trap_t;
ballast_error_trap_t *ballast_error_trap_insert(request_rec *r);
void ballast_error_trap_remove(ballast_error_trap_t *trap);

#endif
