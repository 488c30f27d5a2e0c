/* Everything that mod_ballast assumes about mod_proxy beyond its documented hooks.
 * Include this instead of mod_proxy.h. The compat*.c files implement it. */
#ifndef BALLAST_COMPAT_H
#define BALLAST_COMPAT_H

#include "core/ruling.h"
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
#pragma weak ap_proxy_acquire_connection
#pragma weak ap_proxy_backend_broke
#pragma weak ap_proxy_canon_netloc
#pragma weak ap_proxy_canon_url
#pragma weak ap_proxy_check_connection
#pragma weak ap_proxy_define_balancer
#pragma weak ap_proxy_define_worker_ex
#pragma weak ap_proxy_determine_address
#pragma weak ap_proxy_get_balancer
#pragma weak ap_proxy_initialize_worker
#pragma weak ap_proxy_port_of_scheme
#pragma weak ap_proxy_release_connection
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

void ballast_describe_connection(apr_pool_t *pool, const proxy_worker_shared *from,
                                 ballast_connection_params_t *to);

/* ---- Probes ---- */

/* The server's configuration merged with the <Proxy> sections that a request to the named balancer
 * would pass through. */
ap_conf_vector_t *ballast_section_config(apr_pool_t *pool, const server_rec *server,
                                         const char *name);

/* Tells mod_ssl the name to send and to check, and the protocol to ask for. */
void ballast_set_tls_name(conn_rec *c, const proxy_worker_shared *member);

/* ---- Lanes ---- */

/* Makes a worker with one reusable connection and a private `shared`, which lasts as long as the
 * pool. Neither mod_proxy's error marks nor its byte counts then touch anything shared. */
apr_status_t ballast_lane_worker_init(proxy_worker *worker, proxy_worker_shared *shared,
                                      server_rec *server, apr_pool_t *pool);

/* Readies a lane's worker for an attempt. `down_for` is only for mod_proxy's log line. */
void ballast_lane_worker_reset(proxy_worker *worker, apr_interval_time_t down_for);

/* Whether the member's transport leaves addresses and connections to mod_proxy. */
bool ballast_connects_plainly(const proxy_worker_shared *member);

/* How long mod_proxy would keep the member's address: 0 for one request, or -1 for good. */
apr_interval_time_t ballast_address_lifetime(const proxy_worker_shared *member);

/* Has a new lane's worker connect to these addresses, given as strings, instead of looking up the
 * host that the request is aimed at. Returns a mark for the next function. */
const void *ballast_lane_worker_direct(proxy_worker *worker, request_rec *r,
                                       const apr_array_header_t *addresses);

/* After a failed connect, mod_proxy looks the host up by itself. If it has found other addresses
 * since `*mark` was set, this returns them and moves the mark. Otherwise NULL. */
apr_sockaddr_t *ballast_lane_worker_moved(const proxy_worker *worker, const void **mark);

/* Closes the worker's connection, if it has one. */
void ballast_lane_worker_disconnect(proxy_worker *worker, server_rec *server);

/* ---- One attempt ---- */

/* Points the request at `path` on the member, and lets the member's transport encode it. */
int ballast_aim_request(request_rec *r, const proxy_worker_shared *member, const char *path);

/* Whether a ProxyRemote applies to the request as it is aimed. */
bool ballast_goes_through_remote(request_rec *r, const proxy_server_conf *conf);

/* Whether the worker's transport is this module, such as "mod_proxy_http.c". */
bool ballast_speaks(const proxy_worker *worker, const char *module_name);

/* Whether ProxyErrorOverride replaces an answer with this status. */
bool ballast_overrides(const ap_conf_vector_t *config, int status);

/* mod_proxy_fcgi applies ProxyErrorOverride by sending the error page itself, which leaves no
 * chance of a retry. mod_proxy_ajp applies it to an ErrorDocument's inherited status, again and
 * again. If either would, this hides the directive from it, and returns the real `per_dir_config`
 * for the caller to apply and to put back. Otherwise NULL. */
ap_conf_vector_t *ballast_take_over_override(request_rec *r, const proxy_worker *worker);

/* One run of a transport. The caller sets the first four fields and zeroes the rest. */
typedef struct {
    request_rec *r;
    proxy_server_conf *conf;
    proxy_worker *worker;
    bool needs_new_connection;

    int status;          /* what it returned */
    bool had_connection; /* there was an open one for it to reuse */
    bool connected;      /* it made a new one */
    bool handshake_failed;
    const conn_rec *connection; /* the newest that it made, if it uses httpd's filters */
    const char *content_type;   /* the request's, before it ran */
} ballast_sending_t;

/* Registers the hook through which a transport's connections are watched. */
void ballast_transport_register(void);

/* Runs the transport, through a ProxyRemote if one applies. It sends the request at most once. */
void ballast_run_transport(ballast_sending_t *sending);

/* The status that the member gave to an answer which has just begun. An ErrorDocument inherits the
 * status of the error, and the transports pass that on instead. */
int ballast_status_of_answer(const request_rec *r, int inherited, const char *inherited_line);

/* Whether the transport's status stands for the member's answer, as under ProxyErrorOverride. */
bool ballast_returned_status_of_answer(const ballast_sending_t *sending);

/* Whether a silence this long ends in the member's timeout. */
bool ballast_reaches_timeout(const ballast_sending_t *sending, apr_interval_time_t silence);

/* The result of a transport that gave no answer after `waited`. `broken` says that it reported a
 * failure through the output filters. */
ballast_result_t ballast_failure_of(const ballast_sending_t *sending, bool broken,
                                    apr_interval_time_t waited);

/* Whether the transport stops quietly when an output filter refuses the response. */
bool ballast_transport_stops_quietly(const proxy_worker *worker);

/* Whether mod_proxy_http, waiting for "100 Continue", has a body to hold back. If that is empty,
 * however it came, the member has had the whole request. */
bool ballast_holds_body_back(request_rec *r);

/* Makes the transports forget the part of the body that they read ahead, and returns it or NULL. */
apr_bucket_brigade *ballast_take_prefetched(request_rec *r);

/* Defines the balancer as a BalancerMember line would, unless the server has it. Returns an error
 * or NULL. */
const char *ballast_balancer_define(apr_pool_t *pool, server_rec *server, const char *name);

/* Has the transport, if it is FastCGI, act as under ProxyFCGIBackendType GENERIC. */
void ballast_name_script_plainly(request_rec *r, const proxy_worker *worker);

#endif
