/* Taking a client's connection over from the event MPM.
 *
 * httpd 2.4 cannot resume a connection that a handler has suspended. So once an errand has paused,
 * the connection is ours until it closes, and we do for it what the MPM would: later requests,
 * write completion, keep-alive and the lingering close. The MPM goes on counting it. */
#ifndef BALLAST_ASYNC_CLIENT_H
#define BALLAST_ASYNC_CLIENT_H

#include "httpd/mod_proxy/base.h"

void ballast_client_register(void);

/* For a handler: runs `handle` as an errand, or directly if the request cannot be one. Returns its
 * status, or SUSPENDED, and then the request is finished with that status later. */
int ballast_client_serve(request_rec *r, int (*handle)(void *context), void *context);

#endif
