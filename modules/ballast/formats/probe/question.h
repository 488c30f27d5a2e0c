/* What a probe asks, in any protocol. */
#ifndef BALLAST_PROBE_QUESTION_H
#define BALLAST_PROBE_QUESTION_H

#include "formats/sink.h"

#include <stdbool.h>
#include <string.h>

#define BALLAST_PROBE_AGENT "mod_ballast-probe"

typedef struct {
    const char *scheme;
    const char *authority; /* host[:port] */
    const char *root;      /* the path in the member's URL, where FastCGI finds its scripts */
    const char *target;    /* the `probe` setting: a path, with or without a query; or gRPC's */
    const char *statuses, *drain, *text; /* `probestatus`, `probedrain` and `probebody` */
} ballast_probe_question_t;

#define BALLAST_PROBE_HEAD_SIZE 16384
#define BALLAST_PROBE_BODY_SIZE 16384

/* The start of a reply's body, without its framing. */
typedef struct {
    char bytes[BALLAST_PROBE_BODY_SIZE];
    apr_size_t length;
    bool ended;
} ballast_probe_body_t;

/* Takes as much as fits. */
static inline void ballast_probe_body_add(ballast_probe_body_t *body, const void *bytes,
                                          apr_size_t length)
{
    apr_size_t room = sizeof body->bytes - body->length;
    length = length < room ? length : room;
    memcpy(body->bytes + body->length, bytes, length);
    body->length += length;
}

/* In place of a status. */
#define BALLAST_PROBE_NEEDS_MORE 0
#define BALLAST_PROBE_NONSENSE (-1)

#endif
