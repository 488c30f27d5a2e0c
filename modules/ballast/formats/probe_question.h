/* What a probe asks, in any protocol. */
#ifndef BALLAST_PROBE_QUESTION_H
#define BALLAST_PROBE_QUESTION_H

#include "formats/sink.h"

#define BALLAST_PROBE_AGENT "mod_ballast-probe"

typedef struct {
    const char *scheme;
    const char *authority; /* host[:port] */
    const char *root;      /* the path in the member's URL, where FastCGI finds its scripts */
    const char *target;    /* the `probe` setting: a path, with or without a query */
} ballast_probe_question_t;

/* In place of a status. */
#define BALLAST_PROBE_NEEDS_MORE 0
#define BALLAST_PROBE_NONSENSE (-1)

#endif
