/* What the fuzzers share. Each defines fuzz(), and aborts through CHECK when a promise is broken.
 */
#ifndef BALLAST_TEST_FUZZ_H
#define BALLAST_TEST_FUZZ_H

#include "../unit/rig.h"

#include "core/snapshot.h"
#include "core/text.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(condition)                                                                           \
    ((condition)                                                                                   \
         ? (void)0                                                                                 \
         : (fprintf(stderr, "%s:%d: not true: %s\n", __FILE__, __LINE__, #condition), abort()))

/* Gets a fresh rig with the members http://m0 to http://m2. */
void fuzz(const char *bytes, apr_size_t length);

/* Takes the next line off the input, as text. */
const char *fuzz_line(const char **bytes, apr_size_t *length);

/* The rig's balancer as the manager sees it. */
ballast_balancer_snapshot_t *fuzz_balancer(void);

/* Submits the edit, unless it has a `problem` already. A refusal must be printable and change
 * nothing. */
void fuzz_submit(const ballast_edit_t *edit, const ballast_problem_t *problem);

/* Whatever state the rig is in must give well-formed documents, and come back whole from the state
 * file. Leaves the rig on another scoreboard. */
void fuzz_check_state(void);

#endif
