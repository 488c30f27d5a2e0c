/* The lines about members that have none of their own: BallastMemberDefaults, BallastDiscover and
 * BallastResolver. Each function returns an error or NULL. */
#ifndef BALLAST_MEMBER_LINES_H
#define BALLAST_MEMBER_LINES_H

#include "httpd/mod_proxy/base.h"

/* These two define the balancer if need be. */
const char *ballast_defaults_line_read(cmd_parms *cmd, const char *balancer, const char *arguments);
const char *ballast_discover_line_read(cmd_parms *cmd, const char *balancer, const char *arguments);

const char *ballast_resolver_read(cmd_parms *cmd, void *config, const char *address);

/* Ties the lines to their balancers, once the plan is built. */
const char *ballast_member_lines_resolve(apr_pool_t *scratch);

#endif
