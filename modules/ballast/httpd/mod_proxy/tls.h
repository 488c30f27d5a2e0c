/* What mod_ssl needs from mod_proxy for a connection that we make ourselves. */
#ifndef BALLAST_MOD_PROXY_TLS_H
#define BALLAST_MOD_PROXY_TLS_H

#include "httpd/mod_proxy/base.h"

/* The server's configuration merged with the <Proxy> sections that a request to the named balancer
 * would pass through. */
ap_conf_vector_t *ballast_section_config(apr_pool_t *pool, const server_rec *server,
                                         const char *name);

bool ballast_preserves_host(const ap_conf_vector_t *config);

/* Tells mod_ssl the name to send and to check, and the protocol to ask for. */
void ballast_set_tls_name(conn_rec *c, const char *name, bool is_http2);

#endif
