/* Everything that mod_ballast assumes about mod_proxy beyond its documented hooks.
 * Include this instead of mod_proxy.h. compat.c and compat_attempt.c implement it. */
#ifndef BALLAST_COMPAT_H
#define BALLAST_COMPAT_H

#include "core/snapshot.h"

#include <mod_proxy.h>

/* Exported since 2.4.62, but declared in no installed header. */
int ap_proxy_canon_url(request_rec *r);

/* Weak, so that the module loads without mod_proxy and can say what is missing. */
#pragma weak proxy_module
#pragma weak proxy_hcmethods
#pragma weak proxy_hook_canon_handler
#pragma weak proxy_hook_pre_request
#pragma weak proxy_hook_scheme_handler
#pragma weak proxy_run_scheme_handler
#pragma weak ap_proxy_backend_broke
#pragma weak ap_proxy_canon_netloc
#pragma weak ap_proxy_canon_url
#pragma weak ap_proxy_check_connection
#pragma weak ap_proxy_define_balancer
#pragma weak ap_proxy_define_worker_ex
#pragma weak ap_proxy_get_balancer
#pragma weak ap_proxy_initialize_worker
#pragma weak ap_proxy_share_worker
#pragma weak ap_proxy_should_override
#pragma weak ap_proxy_show_hcmethod
#pragma weak ap_proxy_worker_name

APLOG_USE_MODULE(ballast);

bool ballast_proxy_is_loaded(void);

/* Why mod_ballast cannot work in this httpd, and the cure; NULL if it can. */
const char *ballast_compat_obstacle(apr_pool_t *pool);

proxy_server_conf *ballast_proxy_conf(const server_rec *server);

/* ---- Configuration ---- */

/* Gives a virtual host its own copies of the balancers, as any directive of mod_proxy's would. */
void ballast_proxy_conf_make(apr_pool_t *pool, server_rec *server);

/* Copy the settings that mod_proxy parsed. The first returns false if one does not fit. */
bool ballast_read_balancer(apr_pool_t *pool, const proxy_balancer *from,
                           ballast_balancer_settings_t *to);
void ballast_read_worker(const proxy_worker_shared *from, ballast_member_settings_t *to);

/* The nonce that `nonce=` gives, which is empty for None; NULL if there is no such parameter. */
const char *ballast_configured_nonce(const proxy_balancer *balancer);

/* Makes a worker from a URL, as BalancerMember would, or says what is wrong with the URL. */
const char *ballast_worker_define(apr_pool_t *pool, const char *url, const proxy_server_conf *conf,
                                  proxy_worker **worker);

/* Fills in mod_proxy's defaults without making a connection pool. */
void ballast_worker_complete(apr_pool_t *pool, proxy_worker_shared *shared, server_rec *server);

/* The module that must be loaded for a scheme, or NULL if httpd ships none for it. */
const char *ballast_scheme_module(const char *scheme);

/* ---- What other modules see ---- */

/* mod_status prints these structures unescaped, so markup in a text is replaced. */
void ballast_show_balancer(const ballast_balancer_settings_t *from, proxy_balancer_shared *to);
void ballast_show_member(const ballast_member_settings_t *from, proxy_worker_shared *to);
unsigned ballast_status_bits(const ballast_member_t *member);

void ballast_describe_transport(apr_pool_t *pool, const proxy_worker_shared *from,
                                ballast_transport_t *to);

/* ---- Probes ---- */

/* The server's configuration merged with the <Proxy> sections that a request to the named balancer
 * would pass through. */
ap_conf_vector_t *ballast_section_config(apr_pool_t *pool, const server_rec *server,
                                         const char *name);

/* Tells mod_ssl the name to send and to check, and the protocol to ask for. */
void ballast_name_tls_peer(conn_rec *c, const proxy_worker_shared *member);

/* ---- One attempt ---- */

/* Makes a worker with one reusable connection and a private `shared`, which lasts as long as the
 * pool. Neither mod_proxy's error marks nor its byte counts then touch anything shared. */
apr_status_t ballast_lane_worker_init(proxy_worker *worker, proxy_worker_shared *shared,
                                      server_rec *server, apr_pool_t *pool);

/* Readies a lane's worker for an attempt. `down_for` is only for mod_proxy's log line. */
void ballast_lane_worker_reset(proxy_worker *worker, apr_interval_time_t down_for);

/* Points the request at `path` on the worker, and lets the worker's transport encode it. */
int ballast_aim_request(request_rec *r, const proxy_worker *worker, const char *path);

/* Whether ProxyErrorOverride replaces an answer with this status. */
bool ballast_overrides(const ap_conf_vector_t *config, int status);

/* mod_proxy_fcgi applies ProxyErrorOverride by sending the error page itself, which leaves no
 * chance of a retry. If it would, this hides the directive from it, and returns the real
 * `per_dir_config` for the caller to apply and to put back. Otherwise NULL. */
ap_conf_vector_t *ballast_take_over_override(request_rec *r, const proxy_worker *worker);

/* Runs the transport, through a ProxyRemote if one applies. With `once`, the transport may not
 * send the request again by itself, as mod_proxy_http2 would after a silent failure. */
int ballast_run_transport(request_rec *r, proxy_worker *worker, proxy_server_conf *conf, bool once);

/* The pre_connection hook that `once` needs. */
int ballast_watch_backend_connection(conn_rec *c, void *socket);

/* How a transport that returned `status` failed to get through. */
typedef struct {
    const char *unreachable; /* the cause, or NULL if the member was reached */
    bool unsent;             /* so the member cannot have acted on the request */
    bool timed_out;
    bool overridden; /* `status` stands for the member's answer, as under ProxyErrorOverride */
} ballast_transport_end_t;

ballast_transport_end_t ballast_transport_end(request_rec *r, const proxy_worker *worker,
                                              int status, apr_interval_time_t waited);

/* Whether the transport stops quietly when an output filter refuses the response. */
bool ballast_transport_stops_quietly(const proxy_worker *worker);

/* Makes the transports forget the part of the body that they read ahead, and returns it or NULL. */
apr_bucket_brigade *ballast_take_prefetched(request_rec *r);

/* Defines the balancer as a BalancerMember line would, unless the server has it. Returns an error
 * or NULL. */
const char *ballast_balancer_define(apr_pool_t *pool, server_rec *server, const char *name);

/* Has the transport, if it is FastCGI, act as under ProxyFCGIBackendType GENERIC. */
void ballast_name_script_plainly(request_rec *r, const proxy_worker *worker);

#endif
