/* Running one of mod_proxy's scheme handlers, such as mod_proxy_http's, for one attempt. */
#ifndef BALLAST_MOD_PROXY_HANDLER_H
#define BALLAST_MOD_PROXY_HANDLER_H

#include "httpd/mod_proxy/interposer.h"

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

/* One run of a handler. The caller sets the first seven fields and zeroes the rest. */
typedef struct {
    request_rec *r;
    proxy_server_conf *conf;
    proxy_worker *worker;
    bool needs_new_connection;
    bool plain_script_name;           /* FastCGI is to act as under ProxyFCGIBackendType GENERIC */
    const char *name;                 /* the member's, if its URL has only an address; or empty */
    ballast_interposer_t *interposer; /* for mod_proxy_http; may be NULL */

    apr_interval_time_t stream_timeout; /* what has replaced the member's timeout, or 0 */
    int status;                         /* what it returned */
    bool had_connection;                /* there was an open one for it to reuse */
    bool connected;                     /* it made a new one */
    bool handshake_failed;
    bool
        left_unread; /* bytes from the member, when it gave up sending a body on a new connection */
    apr_time_t ready; /* when its new connection was ready, with the TLS handshake; or 0 */
    const conn_rec *connection; /* the newest that it made, if it uses httpd's filters */
    const char *content_type;   /* the request's, before it ran */
} ballast_sending_t;

/* Registers the hooks through which a handler is watched and steered. */
void ballast_handler_register(void);

/* Closes the worker's connection if the request must have a new one. */
void ballast_prepare_transport(const ballast_sending_t *sending);

/* Then this runs the transport, through a ProxyRemote if one applies. It sends the request at most
 * once. */
void ballast_run_transport(ballast_sending_t *sending);

/* Whether the transport stops quietly when an output filter refuses the response. */
bool ballast_transport_stops_quietly(const proxy_worker *worker);

/* Whether mod_proxy_http, waiting for "100 Continue", has a body to hold back. If that is empty,
 * however it came, the member has had the whole request. */
bool ballast_holds_body_back(request_rec *r);

/* Makes the transports forget the part of the body that they read ahead, and returns it or NULL. */
apr_bucket_brigade *ballast_take_prefetched(request_rec *r);

#endif
