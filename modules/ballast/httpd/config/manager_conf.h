/* BallastManager, which is the module's only per-directory configuration. */
#ifndef BALLAST_MANAGER_CONF_H
#define BALLAST_MANAGER_CONF_H

#include "httpd/mod_proxy/base.h"

/* A setting is BALLAST_AUTO or NULL where it is not given. */
typedef struct {
    int all_vhosts, read_only;
    const char *origin;
} ballast_manager_conf_t;

void *ballast_manager_conf_create(apr_pool_t *pool, char *directory);
void *ballast_manager_conf_merge(apr_pool_t *pool, void *base, void *add);
const char *ballast_manager_conf_set(cmd_parms *cmd, void *config, const char *arguments);

#endif
