/* The BallastFleet directive. */
#ifndef BALLAST_CONFIG_FLEET_LINE_H
#define BALLAST_CONFIG_FLEET_LINE_H

#include "httpd/mod_proxy/base.h"

/* Texts are NULL if not given. The parent has read the secrets, so their files may be root's. */
typedef struct ballast_fleet {
    apr_array_header_t *endpoints; /* of const char *, with no slash at the end */
    const char *name, *server;
    const char *prefix; /* of its keys in etcd */
    const char *user, *password;
    const char *ca; /* a path */
    const char *cert, *key;
} ballast_fleet_t;

/* Sets `ballast.fleet`. */
const char *ballast_fleet_line_read(cmd_parms *cmd, void *config, const char *arguments);

/* Puts every balancer into the fleet, if there is one. Returns an error or NULL. */
const char *ballast_fleet_line_resolve(apr_pool_t *scratch);

#endif
