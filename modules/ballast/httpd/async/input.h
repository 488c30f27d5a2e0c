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

/* Reads what has come, through the connection's filters, or returns APR_EAGAIN. */
apr_status_t ballast_link_read_arrived(ballast_link_t *link, apr_bucket_brigade *out,
                                       ap_input_mode_t mode, apr_off_t most);

/* ap_get_brigade() on the request's body. A patient errand waits without a thread. */
apr_status_t ballast_link_read_body(request_rec *r, ap_filter_t *next, apr_bucket_brigade *out,
                                    apr_read_type_e block, apr_off_t most);

#endif
