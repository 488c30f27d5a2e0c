/* Deciding which member a request should have. Changes nothing but a method's credit and the
 * split's round. */
#ifndef BALLAST_SELECT_H
#define BALLAST_SELECT_H

#include "core/roster.h"
#include "core/sticky.h"

/* A member's group, by its id, and its lbset there. */
typedef struct {
    apr_uint64_t group;
    apr_int64_t lbset;
} ballast_tier_t;

/* What a request brings to the decision. */
typedef struct {
    const ballast_balancer_settings_t *settings;
    const ballast_lbmethod_t *method;
    void *request;    /* passed on to the method */
    apr_uint64_t key; /* the same */
    ballast_session_t session;
    apr_uint64_t affinity; /* the id of the member that its cookie names, or 0 */
    ballast_exceptions_t exceptions;
    bool unrepeatable; /* it could not be sent again if its connection closed */

    bool is_error_page; /* so its request has been counted already */
    bool may_be_hedged;
    bool is_hedge; /* the next lease is charged to `hedge` */

    apr_uint64_t group;   /* the id of the one that BallastGroupIf has chosen, or 0 */
    ballast_scope_t part; /* what the split dealt it before it began to wait, or 0 */
    ballast_priority_t priority;

    /* The request has been sent before, to this tier. It goes only to an active member, and among
     * that group's members only to one of that lbset. */
    bool resent;
    ballast_tier_t tier;
} ballast_criteria_t;

typedef enum {
    /* `member` has room for the request. */
    BALLAST_BY_METHOD,
    BALLAST_BY_ROUTE,
    BALLAST_BY_REDIRECT, /* its own member is unusable and names this one */
    BALLAST_BY_AFFINITY,
    BALLAST_BY_SESSION_ID, /* its own member is gone */
    BALLAST_BY_QUEUE,      /* the first to have room */
    BALLAST_BY_OVERFLOW,   /* a standby, as the others are full */

    /* It cannot go now. */
    BALLAST_ALL_BUSY, /* `member` is the only one that it will take, or NULL for any */
    BALLAST_NONE_USABLE,
    BALLAST_ROUTE_UNUSABLE, /* under nofailover */
    BALLAST_METHOD_REFUSED,
    BALLAST_QUEUE_FULL,
    BALLAST_DISPLACED,
    BALLAST_QUEUE_TIMEOUT,
    BALLAST_CLIENT_LEFT,
    BALLAST_OVER_BUDGET,
    BALLAST_RETRY_FUTILE,
    BALLAST_CLIENT_LIMIT,
    BALLAST_RATE_LIMIT,
    BALLAST_OUT_OF_LEASES,
    BALLAST_REASONS,
} ballast_reason_t;

/* One word for each reason, for logs. */
extern const char *const ballast_reason_names[BALLAST_REASONS];

typedef struct {
    ballast_reason_t reason;
    ballast_member_t *member;
    const ballast_claim_t *claim; /* the route that the request has, usable or not; may be NULL */
    bool sticky;          /* `member` follows from a route or cookie, directly or by a redirect */
    ballast_scope_t part; /* what the split has dealt it, or 0 */
} ballast_decision_t;

/* Needs the roster's lock. */
ballast_decision_t ballast_select(ballast_roster_t *roster, const ballast_criteria_t *criteria,
                                  apr_time_t now);

/* The fewest failures in a row among the members that a retry may go to, or -1 if there is no such
 * member. Needs the roster's lock. */
apr_int64_t ballast_least_failing(ballast_roster_t *roster, const ballast_criteria_t *criteria,
                                  apr_time_t now);

static inline bool ballast_reason_is_refusal(ballast_reason_t reason)
{
    return reason >= BALLAST_ALL_BUSY;
}

#endif
