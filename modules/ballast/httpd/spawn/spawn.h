/* Spawning, as httpd's parent and its children see it. spawn/yard.h explains the whole. */
#ifndef BALLAST_SPAWN_H
#define BALLAST_SPAWN_H

#include "core/edit/edit.h"
#include "httpd/runtime.h"

void ballast_spawn_register(void);

/* Starts this configuration's supervisor, if there is work for one, once the scoreboard is ready.
 * Returns an error or NULL. */
const char *ballast_spawn_startup(apr_pool_t *scratch);

/* For a request that has joined the queue: wakes the supervisor if it could start a process. */
void ballast_spawn_demand(const ballast_local_balancer_t *local);

/* Has all of the balancer's processes replaced, new before old. Refuses if it spawns none. */
ballast_problem_t *ballast_spawn_restart(const ballast_local_balancer_t *local,
                                         const ballast_edit_t *edit);

#endif
