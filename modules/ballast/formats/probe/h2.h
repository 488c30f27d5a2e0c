/* A probe over HTTP/2, through nghttp2. */
#ifndef BALLAST_PROBE_H2_H
#define BALLAST_PROBE_H2_H

#include "formats/probe/question.h"

typedef struct ballast_h2_probe ballast_h2_probe_t;

/* Writes the request to the sink, and later whatever the protocol wants sent. The reply's body goes
 * to `body`, unless that is NULL. */
ballast_h2_probe_t *ballast_h2_probe_ask(const ballast_sink_t *sink,
                                         const ballast_probe_question_t *question,
                                         ballast_probe_body_t *body);

/* Takes the next bytes. Returns the status, or what stands for one. */
int ballast_h2_probe_read(ballast_h2_probe_t *probe, const char *bytes, apr_size_t length);

/* ballast_grpc_failure() of a reply that has ended. */
const char *ballast_h2_probe_grpc_failure(const ballast_h2_probe_t *probe);

#endif
