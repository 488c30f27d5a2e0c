/* Writing to a link. In a patient errand, what would block is held back just above httpd's core
 * filter, and the wait comes when the other filters have returned. */
#ifndef BALLAST_ASYNC_OUTPUT_H
#define BALLAST_ASYNC_OUTPUT_H

#include "httpd/async/link.h"

void ballast_output_register(void);

/* Writes what it can of all that is due. APR_EAGAIN if the rest needs POLLOUT. */
apr_status_t ballast_link_push(ballast_link_t *link);

/* ap_pass_brigade() on the way to this connection. A patient errand waits without a thread. */
apr_status_t ballast_link_pass(conn_rec *c, ap_filter_t *next, apr_bucket_brigade *brigade);

#endif
