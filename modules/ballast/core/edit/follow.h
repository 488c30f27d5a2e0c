/* Bringing a balancer's edits into line with a complete list of them, such as a fleet's. It writes
 * drafts only, and needs the edit lock. */
#ifndef BALLAST_FOLLOW_H
#define BALLAST_FOLLOW_H

#include "core/edit/reconcile.h"

typedef struct {
    const ballast_field_t *field;
    const char *value; /* NULL if it cannot be read, and so is left as it is */
} ballast_desired_value_t;

typedef struct {
    const char *key; /* its URL as the list spells it */
    const char *url; /* and as this server does */
    enum {
        BALLAST_AS_ITS_SOURCE_SAYS,
        BALLAST_DESIRED_ADDED,
        BALLAST_DESIRED_REMOVED,
        BALLAST_DESIRED_UNREADABLE, /* the member is left as it is */
    } membership;
    bool untrusted;
    apr_array_header_t *declared, *overrides; /* of ballast_desired_value_t */
    apr_uint64_t closed;                      /* the serial that last asked for closings, or 0 */
    apr_interval_time_t close_over;

    ballast_member_plan_t *plan; /* the caller makes this for an added one */

    /* Set by ballast_follow(). */
    bool is_unknown;    /* there is no such member here, and no source may yet bring one */
    bool is_configured; /* it was added, and has a line here by now */
} ballast_desired_member_t;

/* All that the operator wants of one balancer, beyond its configuration. */
typedef struct {
    apr_uint64_t serial; /* rises with each edit */
    const char *secret;  /* the affinity key, which also tells one history of edits from another */
    const char *who, *why;
    apr_array_header_t *overrides; /* of ballast_desired_value_t */
    apr_array_header_t *members;   /* of ballast_desired_member_t */
    apr_array_header_t *problems;  /* of const char *: the parts that cannot be applied */
    bool adds_nothing;             /* for a server that has no room for the added members */

    bool is_outdated; /* set by ballast_follow(): the balancer has applied a later serial */
} ballast_desired_t;

/* Applies what it can, and leaves local edits and spawned members alone. When a balancer begins to
 * follow a history, those of its edits that the list lacks become local ones. */
ballast_problem_t *ballast_follow(ballast_drafter_t *drafter, ballast_balancer_t *balancer,
                                  ballast_desired_t *desired);

/* Undoes every edit of the balancer and its members. */
ballast_problem_t *ballast_reset(ballast_drafter_t *drafter, ballast_balancer_t *balancer);

/* Makes no edit a local one any more, and drops the overrides of spawned members. */
void ballast_forget_local_edits(ballast_drafter_t *drafter, ballast_balancer_t *balancer);

#endif
