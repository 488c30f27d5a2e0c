/* Adding a cookie to a response so that no cache keeps it. */
#ifndef BALLAST_COOKIE_H
#define BALLAST_COOKIE_H

#include "httpd/mod_proxy/base.h"

/* `cookie` is the value of a Set-Cookie header for the cookie `name`. mod_headers can edit it,
 * mod_cache never sees it, and caches further on are told not to store it. Call this before the
 * response has passed any filter but the gate. */
void ballast_cookie_attach(request_rec *r, const char *name, const char *cookie);

#endif
