/* A member whose URL has an address, and which must be called by a name.
 *
 * mod_proxy is given only the address. Given the name, it would look that up after a failed
 * connect, make the request wait, and go on to some other member. So the name is put in at each
 * place where the member would see the address.
 */
#ifndef BALLAST_MOD_PROXY_NAMING_H
#define BALLAST_MOD_PROXY_NAMING_H

#include "httpd/mod_proxy/base.h"

typedef struct {
    request_rec *r;
    const proxy_worker_shared *member;
    const char *name;
    const char *url; /* the very string that the scheme handler is given */
} ballast_naming_t;

void ballast_naming_register(void);

/* Has the handler that this thread runs next use the name; or with NULL, none. The name gives way
 * to ProxyPreserveHost. Returns the naming to go back to afterwards. */
const ballast_naming_t *ballast_naming_begin(const ballast_naming_t *naming);
void ballast_naming_resume(const ballast_naming_t *outer);

/* Applies ProxyPassReverse to the headers in which the member has called itself by its name. */
void ballast_naming_reverse(request_rec *r, const proxy_worker_shared *member, const char *name);

/* The URL to give the handler, unless the request goes through a ProxyRemote. */
char *ballast_naming_url(proxy_worker *worker, char *url);

#endif
