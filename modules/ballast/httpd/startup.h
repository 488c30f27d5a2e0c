/* The scoreboard's life across start-ups and reloads, in the parent. */
#ifndef BALLAST_STARTUP_H
#define BALLAST_STARTUP_H

#include "httpd/mod_proxy/base.h"

/* Finds or makes the scoreboard, brings it into line with the plan and sets ballast.board.
 * Returns an error message or NULL. */
const char *ballast_startup(apr_pool_t *scratch);

#endif
