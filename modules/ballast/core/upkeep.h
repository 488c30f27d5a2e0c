/* Work on the scoreboard that time alone makes due. */
#ifndef BALLAST_UPKEEP_H
#define BALLAST_UPKEEP_H

#include "core/scoreboard.h"

#define BALLAST_UPKEEP_EVERY apr_time_from_msec(200)

/* Any child calls this every BALLAST_UPKEEP_EVERY. The first to find the work due does it, and gets
 * true: it returns dead processes' leases, finishes their edits, frees the slots of members that
 * have left, ejects those that hang, and ages the recent figures. Hold no lock. */
bool ballast_upkeep(ballast_board_t *board);

#endif
