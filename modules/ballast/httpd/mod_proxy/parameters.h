/* A worker's connection parameters: reading them, giving them to another, and having mod_proxy
 * parse them for a directive of ours. */
#ifndef BALLAST_MOD_PROXY_PARAMETERS_H
#define BALLAST_MOD_PROXY_PARAMETERS_H

#include "core/connection.h"
#include "httpd/mod_proxy/base.h"

/* The worker must be as it was parsed, before mod_proxy has filled in its defaults. */
ballast_connection_t ballast_read_connection(const proxy_worker_shared *from);
void ballast_write_connection(const ballast_connection_t *from, proxy_worker_shared *to);

/* Makes a worker, in no real balancer, as a BalancerMember line with these keys and values would.
 * Returns mod_proxy's error, or NULL. */
const char *ballast_parse_parameters(cmd_parms *cmd, const apr_table_t *parameters,
                                     proxy_worker **worker);

#endif
