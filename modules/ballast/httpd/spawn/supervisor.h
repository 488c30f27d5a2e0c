/* The supervisor's own process: its loop, and its lines in the error log. See spawn/yard.h. */
#ifndef BALLAST_SUPERVISOR_H
#define BALLAST_SUPERVISOR_H

#include "httpd/mod_proxy/base.h"
#include "spawn/yard.h"

/* Runs in a process that httpd's parent has just forked with all signals blocked, and exits on
 * SIGTERM, when the yard closes or when that parent is gone. `inbox` receives the notes. */
_Noreturn void ballast_supervise(const ballast_spawn_context_t *context, int inbox);

#endif
