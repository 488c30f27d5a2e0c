/* How a BallastDiscover line fares, as its balancer's record has it. Both take the edit lock. */
#ifndef BALLAST_EDIT_DISCOVERY_H
#define BALLAST_EDIT_DISCOVERY_H

#include "core/scoreboard.h"

typedef struct {
    bool answered;     /* it gave members that could be used, or a believable lack of them */
    bool is_empty;     /* it listed no one */
    const char *error; /* may be NULL */
    const char *who;   /* for the event */
} ballast_discovery_report_t;

/* Records a refresh. That a line begins or ceases to fail is an event. Does nothing in a process
 * whose configuration is no longer the newest. */
void ballast_discovery_report(ballast_board_t *board, ballast_ref_t balancer, int index,
                              ballast_discovery_report_t report);

/* For how long its answers have been empty, or -1 if it has no members to lose. */
apr_interval_time_t ballast_discovery_empty_for(ballast_board_t *board, ballast_ref_t balancer,
                                                int index);

#endif
