/* Before 2.4.64, mod_proxy_http2 answers a failure with httpd's error page, which goes around the
 * gate. While a trap is in place such a page has no effect, unless an answer precedes it. */
#ifndef BALLAST_MOD_PROXY_ERROR_TRAP_H
#define BALLAST_MOD_PROXY_ERROR_TRAP_H

#include "httpd/mod_proxy/base.h"

typedef struct ballast_error_trap ballast_error_trap_t;
ballast_error_trap_t *ballast_error_trap_insert(request_rec *r);
void ballast_error_trap_remove(ballast_error_trap_t *trap);

#endif
