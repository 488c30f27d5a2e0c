/* What a probe says to a member in each protocol, and what it makes of the reply. No I/O. */
#ifndef BALLAST_PROBE_FORMAT_H
#define BALLAST_PROBE_FORMAT_H

#include "core/health.h"
#include "formats/probe/question.h"

/* The protocol in which a member of this scheme is probed. */
const char *ballast_probe_scheme(const ballast_member_settings_t *settings, const char *own);

/* One question and its reply, on a connection of their own. */
typedef struct ballast_dialog ballast_dialog_t;

/* Lasts as long as the pool. NULL for a scheme that can only be probed by connecting. */
ballast_dialog_t *ballast_dialog_create(apr_pool_t *pool, const ballast_probe_question_t *question);

/* The bytes that are to be sent. The caller drops from it what it has sent. */
ballast_buffer_t *ballast_dialog_output(ballast_dialog_t *dialog);

/* Takes the next bytes of the reply, which may be anything, and may add to the output. No bytes
 * means that the connection has closed. Sets `*why` for a result that is neither pending nor a
 * pass. */
ballast_probe_result_t ballast_dialog_read(ballast_dialog_t *dialog, const char *bytes,
                                           apr_size_t length, const char **why);

/* Why a probe that is still pending at its deadline has failed. */
const char *ballast_dialog_lateness(const ballast_dialog_t *dialog);

#endif
