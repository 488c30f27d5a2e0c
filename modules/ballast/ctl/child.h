/* Running the operator's commands, with the target's member in their environment. */
#ifndef BALLAST_CTL_CHILD_H
#define BALLAST_CTL_CHILD_H

#include "target.h"

/* Runs `argv` with no shell and no time limit. A signal to ballastctl is passed on, and the command
 * is still waited for. Under --json its output goes to standard error. */
outcome_t child_run(const target_t *target, char *const *argv);

/* Runs `script` with /bin/sh, without input or standard output, and says whether it succeeded. At
 * the deadline or on a signal it is killed with all that it started, and has not succeeded. */
outcome_t child_test(const target_t *target, const char *script, double deadline, bool *passed);

#endif
