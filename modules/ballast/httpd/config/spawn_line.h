/* BallastSpawn lines: reading and checking them, and tying each to its balancer. */
#ifndef BALLAST_SPAWN_LINE_H
#define BALLAST_SPAWN_LINE_H

#include "httpd/runtime.h"
#include "spawn/crew.h"

typedef struct ballast_spawn_line {
    ballast_crew_t crew; /* first, so that a crew leads back here */
    server_rec *server;
    const char *balancer, *where;
    bool has_user, has_group;
    ballast_local_balancer_t *local;
} ballast_spawn_line_t;

/* Begins a line with its command, and defines the balancer if need be. Returns an error or NULL. */
const char *ballast_spawn_line_begin(cmd_parms *cmd, const char *balancer, const char *command,
                                     ballast_spawn_line_t **line);

/* Takes one key=value of the line. */
const char *ballast_spawn_line_take(cmd_parms *cmd, void *line, const char *key, const char *value);

/* Completes and checks all lines, once the plan is built. Returns an error or NULL. */
const char *ballast_spawn_lines_resolve(apr_pool_t *scratch);

/* What the path of every spawned member's socket begins with. */
const char *ballast_socket_prefix(apr_pool_t *pool);

#endif
