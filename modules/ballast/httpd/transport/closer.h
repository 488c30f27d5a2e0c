/* Closing this process's attempts when their leases say so.
 *
 * The background thread shuts the socket to the member, which ends any handler's wait for it. If
 * the attempt is still there a second later, it waits for its client, whose socket is then shut
 * too. An HTTP/2 client's is not, since that carries other requests. */
#ifndef BALLAST_TRANSPORT_CLOSER_H
#define BALLAST_TRANSPORT_CLOSER_H

#include "httpd/runtime.h"

/* One attempt. The owner sets the first two fields, zeroes the rest, and reads only `is_closed`. */
typedef struct {
    request_rec *r;
    ballast_lease_t *lease;
    atomic_bool is_closed;

    bool is_listed;
    proxy_conn_rec *conn; /* or NULL */
    int descriptor;       /* in place of that, or -1 */
    const struct ap_logconf *log;
    apr_time_t begun; /* when the closer first found it due */
} ballast_closable_t;

/* Before this child serves a request. */
void ballast_closer_init(void);

/* Between these two it can be closed, and must keep its lease. `conn` may be NULL. */
void ballast_closable_begin(ballast_closable_t *closable, proxy_conn_rec *conn);
void ballast_closable_end(ballast_closable_t *closable);

/* The member's socket is from now on this descriptor, and the lane may be returned. */
void ballast_closable_move(ballast_closable_t *closable, int descriptor);

/* Closes what is due. Returns whether more is to come. */
bool ballast_closer_step(void);

#endif
