/* The one way to change a running balancer. The classic form, the API and the state file all submit
 * a list of changes, which is checked whole and applied whole or not at all. */
#ifndef BALLAST_EDIT_H
#define BALLAST_EDIT_H

#include "core/edit/reconcile.h"

typedef enum {
    BALLAST_SET,       /* `field` of the member, or of the balancer if `member` is NULL */
    BALLAST_ADD,       /* later changes in the list may already name the new member */
    BALLAST_REMOVE,    /* it takes no more requests, and goes when the last has ended */
    BALLAST_DECLARE,   /* `membership` gives all the members that one source wants */
    BALLAST_SET_CHECK, /* overrules mod_proxy_hcheck until its next verdict: "On" means failed */
    BALLAST_EXPECT,    /* refuses the edit unless the revision is still `revision` */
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

    apr_uint64_t revision;

    /* For ADD: the members that the balancer may then have, or 0 for any number; and what the
     * member is to be, or NULL for the balancer's `member_defaults`. */
    apr_uint32_t most;
    const ballast_member_plan_t *plan;

    const ballast_membership_t *membership;
} ballast_change_t;

/* Where the edits of persistent balancers are saved before they take effect. */
typedef struct {
    /* What is to be saved, drafts included; NULL if memory ran out. Runs under the edit lock. */
    const char *(*render)(apr_pool_t *pool, ballast_board_t *board);

    /* These may wait for the disk, and run with no lock. From open to close, no one else writes. */
    ballast_problem_t *(*open)(apr_pool_t *pool, int *handle);
    ballast_problem_t *(*write)(apr_pool_t *pool, int handle, const char *text);
    void (*close)(int handle);
} ballast_store_t;

typedef struct {
    apr_pool_t *pool;
    apr_array_header_t *changes;   /* of ballast_change_t */
    const char *who, *why;         /* for the events */
    ballast_source_t source;       /* of the members that it adds; at first the API */
    bool keep_one_usable;          /* refuse to take out a balancer's last usable member */
    bool are_proven;               /* the members that it adds have served before */
    bool is_from_configuration;    /* refuse it if this process's is no longer the newest */
    ballast_validate_fn *validate; /* may be NULL */
    void *context;
    const ballast_store_t *store; /* may be NULL */
} ballast_edit_t;

/* An edit with no changes yet. */
ballast_edit_t *ballast_edit_create(apr_pool_t *pool, const char *who, const char *why);
void ballast_edit_push(ballast_edit_t *edit, ballast_change_t change);

/* Takes the edit lock, but not while it waits for the store. When it returns NULL, every process
 * sees the edit on its next request. */
ballast_problem_t *ballast_edit_submit(ballast_board_t *board, const ballast_edit_t *edit);

#endif
