/* Reading from a link. A patient errand waits in our own socket bucket, or above mod_ssl, since a
 * fiber must not move while it is inside OpenSSL. */
#ifndef BALLAST_ASYNC_INPUT_H
#define BALLAST_ASYNC_INPUT_H

#include "httpd/async/link.h"

void ballast_input_register(void);

/* Around a read through the filters that does not block. A filter may give nothing though it holds
 * more, as mod_ssl does after a session ticket. So wait only if the read has starved. */
void ballast_link_begin_read(ballast_link_t *link);
bool ballast_link_has_starved(const ballast_link_t *link);

/* Whether a client without TLS has sent what may be a request. Unlike a look through the filters,
 * this one is not counted by mod_logio. */
bool ballast_link_has_request(const ballast_link_t *link, apr_bucket_brigade *scratch);

#define BALLAST_PEEK_NOTHING 0
#define BALLAST_PEEK_CLOSED (-1)
#define BALLAST_PEEK_GARBLED (-2)

/* The status with which a member's answer begins, or one of those. It takes nothing and does not
 * block. An answer whose status has not come whole counts as 200. */
int ballast_link_peek_status(ballast_link_t *link);

/* ap_get_brigade() on the request's body. A patient errand waits without a thread. */
apr_status_t ballast_link_read_body(request_rec *r, ap_filter_t *next, apr_bucket_brigade *out,
                                    apr_read_type_e block, apr_off_t most);

#endif
