/* One change of a balancer or a member, and how it is drafted. */
#ifndef BALLAST_CHANGE_H
#define BALLAST_CHANGE_H

#include "core/edit/follow.h"

typedef enum {
    BALLAST_SET,       /* `field` of the member, or of the balancer if `member` is NULL */
    BALLAST_ADD,       /* later changes in the list may already name the new member */
    BALLAST_REMOVE,    /* it takes no more requests, and goes when the last has ended */
    BALLAST_DECLARE,   /* `membership` gives all the members that one source wants */
    BALLAST_SET_CHECK, /* overrules mod_proxy_hcheck until its next verdict: "On" means failed */
    BALLAST_EXPECT,    /* refuses the edit unless `field` still has `value`, or else the revision is
                          still `revision` */
    BALLAST_CLOSE,     /* the member's requests in flight, within `span` */
    BALLAST_RESET,     /* undoes every edit of the balancer and its members */
    BALLAST_FOLLOW,    /* `desired` gives all the edits that a fleet wants */
} ballast_action_t;

/* It names what it changes, and so means the same on any server. */
typedef struct {
    ballast_action_t action;
    ballast_balancer_name_t balancer;
    const char *member; /* its URL, exactly */
    const ballast_field_t *field;
    const char *value; /* NULL drops the override */

    /* The text as it was sent, if `value` has lost spaces or quotes; may be NULL. It counts instead
     * if the setting has it already, so that what was read can be sent back. */
    const char *verbatim;

    bool binds_fleet; /* it is an override even here, since other servers may be configured apart */

    apr_uint64_t revision;
    const ballast_edit_note_t *note; /* of an override that is restored, or NULL */

    /* For ADD: the members that the balancer may then have, or 0 for any number; and what the
     * member is to be, or NULL for the balancer's `member_defaults`. */
    apr_uint32_t most;
    const ballast_member_plan_t *plan;

    const ballast_membership_t *membership;
    ballast_desired_t *desired;
    apr_interval_time_t span; /* may be BALLAST_AUTO */

    /* In a fleet. A change that is left to it only ends the local edit of the same thing, unless it
     * is one that no fleet shares. A FOLLOW must come after it. */
    enum {
        BALLAST_AS_USUAL,
        BALLAST_LOCALLY,
        BALLAST_AS_THE_FLEET_HAD_IT, /* an override stays one even if it has the configured value */
        BALLAST_LEFT_TO_THE_FLEET,
    } manner;

    /* ballast_edit_submit() sets these two from the edit. */
    ballast_source_t source;
    bool is_proven;
} ballast_change_t;

/* Needs the edit lock. */
ballast_problem_t *ballast_change_draft(ballast_drafter_t *drafter, const ballast_change_t *change);

#endif
