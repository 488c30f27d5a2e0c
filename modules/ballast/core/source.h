/* Where a member comes from. Each has one source, which alone decides whether it is wanted. */
#ifndef BALLAST_SOURCE_H
#define BALLAST_SOURCE_H

#include <apr.h>
#include <stdbool.h>

typedef enum {
    BALLAST_SOURCE_NONE, /* its source has let go of it, and it is finishing its requests */
    BALLAST_SOURCE_CONFIG,
    BALLAST_SOURCE_API, /* the manager, in any of its forms */
    BALLAST_SOURCE_SPAWN,
    BALLAST_SOURCE_DNS, /* these three are BallastDiscover lines */
    BALLAST_SOURCE_SRV,
    BALLAST_SOURCE_FILE,
    BALLAST_SOURCES,
} ballast_source_t;

typedef struct {
    const char *name;
    bool is_edit;         /* having the member is an edit, which is saved and can be dropped */
    bool keeps_removal;   /* an operator's removal is remembered, or the source would undo it */
    bool saves_overrides; /* its members will have the same URLs after a restart */
    bool takes_over;      /* it gets a member that another source has too */
    bool is_local;        /* its members are this server's own, so a fleet shares no edit of them */
    bool tells_of_joins, tells_of_leaves; /* as events */
} ballast_source_rules_t;

/* Takes any number, since it may come from shared memory. */
const ballast_source_rules_t *ballast_rules_of(apr_uint32_t source);

static inline bool ballast_is_discovered(apr_uint32_t source)
{
    return source >= BALLAST_SOURCE_DNS && source < BALLAST_SOURCES;
}

#endif
