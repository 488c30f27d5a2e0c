/* The private mod_proxy worker inside a lane. */
#ifndef BALLAST_MOD_PROXY_LANE_WORKER_H
#define BALLAST_MOD_PROXY_LANE_WORKER_H

#include "httpd/mod_proxy/base.h"

/* Makes a worker with one reusable connection and a private `shared`, which lasts as long as the
 * pool. Neither mod_proxy's error marks nor its byte counts then touch anything shared. */
apr_status_t ballast_lane_worker_init(proxy_worker *worker, proxy_worker_shared *shared,
                                      server_rec *server, apr_pool_t *pool);

/* Readies a lane's worker for an attempt. `down_for` is only for mod_proxy's log line. */
void ballast_lane_worker_reset(proxy_worker *worker, apr_interval_time_t down_for);

/* Whether the member's transport leaves addresses and connections to mod_proxy. */
bool ballast_connects_plainly(const proxy_worker_shared *member);

/* The record that the worker's next request will use, whether or not it is connected; or NULL. */
proxy_conn_rec *ballast_lane_worker_connection(proxy_worker *worker, server_rec *server);

/* Closes the worker's connection, if it has one. */
void ballast_lane_worker_disconnect(proxy_worker *worker, server_rec *server);

/* Calls `before` and shuts the record's socket, if it has one. Another thread may be running a
 * handler with it, but the record's pool must not be cleared meanwhile. */
void ballast_shut_connection(const proxy_conn_rec *conn, void (*before)(void *data), void *data);

/* Whether its attempt has no socket, and has sent nothing. Any thread may ask. */
bool ballast_has_yet_to_connect(const proxy_conn_rec *conn);

#endif
