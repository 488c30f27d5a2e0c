/* A probe's bytes in each protocol but HTTP/2. */
#ifndef BALLAST_PROBE_PROTOCOLS_H
#define BALLAST_PROBE_PROTOCOLS_H

#include "formats/probe/question.h"

typedef struct {
    const char *scheme;
    void (*ask)(const ballast_sink_t *sink, const ballast_probe_question_t *question);

    /* These are given all that has arrived so far. The first returns a status, or what stands for
     * one. The second fills an empty body, and is NULL where the question is only a ping. */
    int (*read)(const unsigned char *bytes, apr_size_t length);
    void (*take_body)(const unsigned char *bytes, apr_size_t length, ballast_probe_body_t *body);
} ballast_protocol_t;

/* NULL if the scheme has none. */
const ballast_protocol_t *ballast_protocol_of(const char *scheme);

#endif
