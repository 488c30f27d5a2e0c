/* Keeps mod_proxy_http2 from dealing with a failure by itself. Only for compat_attempt.c. */
#ifndef BALLAST_COMPAT_HTTP2_H
#define BALLAST_COMPAT_HTTP2_H

#include "httpd/compat.h"

/* From here on, this thread's request goes to the worker at most once; with NULL, any number of
 * times. Attempts can nest, so give the result to ballast_http2_resume() after the transport. */
proxy_worker *ballast_http2_send_once(proxy_worker *worker, server_rec *server);
void ballast_http2_resume(proxy_worker *outer);

#endif
