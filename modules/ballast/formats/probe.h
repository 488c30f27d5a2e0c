/* What a probe says to a member in each protocol, and what it makes of the reply. No I/O. */
#ifndef BALLAST_PROBE_FORMAT_H
#define BALLAST_PROBE_FORMAT_H

#include "formats/probe_question.h"

/* One question and its reply, on a connection of their own. */
typedef struct ballast_dialog ballast_dialog_t;

/* Lasts as long as the pool. NULL for a scheme that can only be probed by connecting. */
ballast_dialog_t *ballast_dialog_create(apr_pool_t *pool, const ballast_probe_question_t *question);

/* The bytes that are to be sent. The caller drops from it what it has sent. */
ballast_buffer_t *ballast_dialog_output(ballast_dialog_t *dialog);

/* Takes the next bytes of the reply, which may be anything, and may add to the output. Returns an
 * HTTP status, BALLAST_PROBE_NEEDS_MORE or BALLAST_PROBE_NONSENSE. */
int ballast_dialog_read(ballast_dialog_t *dialog, const char *bytes, apr_size_t length);

#endif
