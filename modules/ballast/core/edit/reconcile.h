/* Bringing a balancer's members into line with what one source wants. A reload, the manager,
 * discovery and the supervisor all do that here. It writes drafts only, and needs the edit lock. */
#ifndef BALLAST_RECONCILE_H
#define BALLAST_RECONCILE_H

#include "core/edit/grace.h"
#include "core/edit/rebase.h"

/* A member as its source wants it. */
typedef struct {
    const char *url;
    ballast_member_settings_t settings; /* become its configured ones */
    bool starts_failed;                 /* status=+C */
    ballast_field_set_t declared;       /* see ballast_origin_t, as for the next two */
    const char *name;                   /* may be NULL */
    bool untrusted;                     /* counts only if it is new */
    bool is_untested;                   /* an exception to `are_proven` */

    /* Set by ballast_reconcile(), unless the member is left to another source. */
    ballast_ref_t ref;
    bool is_new;
} ballast_member_plan_t;

typedef enum {
    BALLAST_WANT_ONLY, /* these are all of the source's members */
    BALLAST_WANT_ALSO, /* none of them may be a member yet */
    BALLAST_WANT_GONE, /* each must be a member, of whichever source */
} ballast_want_t;

typedef struct {
    ballast_source_t source;
    ballast_want_t want;
    ballast_member_plan_t *members;
    int count;
    apr_uint32_t most;      /* the members that the balancer may then have, or 0 for any number */
    const char *why;        /* for the events of members that leave; NULL for the drafter's */
    bool starts_anew;       /* nothing of the members' earlier records counts */
    bool are_proven;        /* they served before this scoreboard was made */
    apr_uint64_t discovery; /* the id of the source's BallastDiscover line, or 0 */

    /* The source speaks at run time, so each change of a member's settings is an event. */
    bool is_live;
    ballast_grace_t *grace; /* for the members that it no longer wants; NULL for none */
} ballast_membership_t;

/* A member that stays keeps its id, health and counters, and its overrides by the rules of
 * ballast_rebase(). One that leaves takes no more requests, and goes when the last has ended.
 * A discovered member's overrides and its removal last even through an absence. One that a
 * BallastDiscover line lists too passes to that line instead of leaving. */
ballast_problem_t *ballast_reconcile(ballast_drafter_t *drafter, ballast_balancer_t *balancer,
                                     const ballast_membership_t *membership);

/* Drafts the member as the line's, with the settings that it has, until the line has its say. */
void ballast_pass_to_line(ballast_member_t *member, const ballast_discovery_t *line);

/* The balancer's line that lists the member beside its own source, or NULL. */
const ballast_discovery_t *ballast_other_line(const ballast_balancer_t *balancer,
                                              const ballast_member_t *member);

/* Whether an operator has removed it, while its source still wants it. */
bool ballast_is_removed(const ballast_member_t *member);

/* Whether the source still wants the member, though an operator may have removed it. */
bool ballast_is_wanted(const ballast_member_t *member);

/* The member with this URL, if it will be present once the drafts are committed. Otherwise it sets
 * `*problem`. */
ballast_member_t *ballast_present_member(const ballast_drafter_t *drafter,
                                         const ballast_balancer_t *balancer, const char *url,
                                         ballast_problem_t **problem);

#endif
