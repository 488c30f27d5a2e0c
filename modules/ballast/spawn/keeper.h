/* A keeper: the process that keeps one place's program running, passes on its output, and leaves
 * nothing behind. It ends when it is dismissed, or when httpd's parent or this module is gone. */
#ifndef BALLAST_KEEPER_H
#define BALLAST_KEEPER_H

#include "spawn/program.h"

/* Time from SIGTERM to SIGKILL. */
#define BALLAST_STOP_DEADLINE apr_time_from_sec(5)

/* Forks the keeper of a place that has its address. All signals must be blocked. Returns false,
 * with errno set, and leaves the place vacant if it cannot. */
bool ballast_keeper_start(const ballast_spawn_context_t *context, ballast_place_t *place,
                          const ballast_program_t *program);

#endif
