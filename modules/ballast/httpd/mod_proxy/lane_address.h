/* Where a lane's worker connects to. */
#ifndef BALLAST_MOD_PROXY_LANE_ADDRESS_H
#define BALLAST_MOD_PROXY_LANE_ADDRESS_H

#include "httpd/mod_proxy/base.h"

/* How long mod_proxy would keep the member's address: 0 for one request, or -1 for good. */
apr_interval_time_t ballast_address_lifetime(const proxy_worker_shared *member);

/* Has a new lane's worker connect to these addresses, given as strings, instead of looking up the
 * host that the request is aimed at. Returns a mark for the next function. */
const void *ballast_lane_worker_direct(proxy_worker *worker, request_rec *r,
                                       const apr_array_header_t *addresses);

/* After a failed connect, mod_proxy looks the host up by itself. If it has found other addresses
 * since `*mark` was set, this returns them and moves the mark. Otherwise NULL. */
apr_sockaddr_t *ballast_lane_worker_moved(const proxy_worker *worker, const void **mark);

/* Where a connect begins, and after all addresses have failed, whether DNS now has others. */
apr_sockaddr_t *ballast_first_address(proxy_conn_rec *conn);
bool ballast_address_has_moved(proxy_conn_rec *conn, server_rec *server);

#endif
