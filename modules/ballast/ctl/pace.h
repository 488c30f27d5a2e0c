/* Time, and the signals that cut a wait short. Times are seconds on a clock that never jumps. */
#ifndef BALLAST_CTL_PACE_H
#define BALLAST_CTL_PACE_H

#include "outcome.h"

#include <stdbool.h>

/* From now on SIGINT, SIGTERM and SIGHUP are only noted, and SIGPIPE is ignored, so that the
 * program always gets to say what it leaves behind. */
void pace_catch_signals(void);

/* The last signal that was noted, or 0. */
int pace_signal(void);

/* Whether the terminal sent it, and so to the whole process group. */
bool pace_signal_is_from_terminal(void);

/* CTL_INTERRUPTED once a signal has come. */
outcome_t pace_check(void);

double pace_now(void);

/* Sleeps, but not beyond a signal. Returns as pace_check() does. */
outcome_t pace_sleep(double seconds);

/* The pause between two looks at the manager. CTL_TIMED_OUT if the deadline has passed, with a
 * sentence that ends in `awaited`. */
outcome_t pace_poll(double deadline, const char *awaited);

#endif
