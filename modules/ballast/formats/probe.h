/* What a probe says to a member in each protocol, and what it makes of the reply. */
#ifndef BALLAST_PROBE_FORMAT_H
#define BALLAST_PROBE_FORMAT_H

#include "formats/sink.h"

typedef struct {
    const char *scheme;
    const char *authority; /* host[:port] */
    const char *root;      /* the path in the member's URL, where FastCGI finds its scripts */
    const char *target;    /* the `probe` setting: a path, with or without a query */
} ballast_probe_question_t;

#define BALLAST_PROBE_NEEDS_MORE 0
#define BALLAST_PROBE_NONSENSE (-1)

typedef struct {
    void (*ask)(const ballast_sink_t *sink, const ballast_probe_question_t *question);

    /* Given all that has arrived so far, which may be anything: an HTTP status, or one of the
     * above. */
    int (*read)(const unsigned char *bytes, apr_size_t length);
} ballast_probe_protocol_t;

/* NULL for a scheme that can only be probed by connecting. */
const ballast_probe_protocol_t *ballast_probe_protocol(const char *scheme);

#endif
