/* From what mod_proxy and our directives parsed to ballast.locals and ballast.views. */
#ifndef BALLAST_PLAN_H
#define BALLAST_PLAN_H

#include "httpd/runtime.h"

/* Touches no shared memory, so that `httpd -t` can run it. Returns an error message or NULL, and
 * adds to ballast.warnings. */
const char *ballast_plan_build(apr_pool_t *scratch);

/* The server's view of the balancer with this name, or NULL. */
ballast_view_t *ballast_view_named(apr_pool_t *pool, const server_rec *server, const char *name);

/* Puts what a worker's line says on top of `settings`. */
void ballast_read_member(apr_pool_t *scratch, const proxy_worker *worker,
                         ballast_member_settings_t *settings);

/* Whether one of ballast_lines_of() is a BallastSet with this key. */
bool ballast_sets(const server_rec *server, const char *balancer, const char *name);

#endif
