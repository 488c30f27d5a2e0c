/* A probe over HTTP/2, through nghttp2. probe.h has the meaning of each step. */
#ifndef BALLAST_PROBE_H2_H
#define BALLAST_PROBE_H2_H

#include "formats/probe_question.h"

typedef struct ballast_h2_probe ballast_h2_probe_t;

/* Writes the request to the sink, and later whatever the protocol wants sent. */
ballast_h2_probe_t *ballast_h2_probe_ask(const ballast_sink_t *sink,
                                         const ballast_probe_question_t *question);

int ballast_h2_probe_read(ballast_h2_probe_t *probe, const char *bytes, apr_size_t length);

#endif
