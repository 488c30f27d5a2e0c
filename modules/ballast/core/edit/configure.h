/* Bringing the scoreboard into line with a configuration, at start-up and at each reload.
 * This runs in the parent, while children of the last configuration go on using the same records.
 */
#ifndef BALLAST_CONFIGURE_H
#define BALLAST_CONFIGURE_H

#include "core/edit/reconcile.h"

typedef enum {
    BALLAST_KEEP_NOTHING,   /* an explicit BalancerPersist Off */
    BALLAST_KEEP_IN_MEMORY, /* edits survive reloads */
    BALLAST_KEEP_ON_DISK,   /* BalancerPersist On */
} ballast_keeping_t;

/* The who and a why of events in which the configuration undoes an edit. */
#define BALLAST_BY_CONFIGURATION "configuration"
#define BALLAST_NOT_CONFIGURED "it is no longer configured"

/* A BallastDiscover line. */
typedef struct {
    apr_uint64_t id;
    ballast_source_t source;
    const char *target;
} ballast_discovery_plan_t;

typedef struct ballast_balancer_plan {
    const char *vhost, *name;
    const char *nonce, *secret; /* used if it has none yet */
    ballast_balancer_settings_t settings;
    ballast_member_settings_t member_defaults;
    apr_uint32_t variants[BALLAST_MAX_FIELDS];
    ballast_keeping_t keeping;
    const char *fleet; /* the name of the one that shares its edits, or NULL */
    ballast_member_plan_t *members;
    int member_count;
    bool has_growth, has_priorities, has_group_rules;
    const ballast_discovery_plan_t *discoveries[BALLAST_MAX_DISCOVERIES];
    int discovery_count;

    /* Gives the settings of a member that has no line. NULL means `member_defaults` for all. */
    void (*settings_for)(const struct ballast_balancer_plan *balancer, ballast_source_t source,
                         apr_uint64_t discovery, const char *url,
                         ballast_member_settings_t *settings);

    ballast_ref_t ref; /* set by ballast_configure() */
    bool is_new;
} ballast_balancer_plan_t;

typedef struct {
    apr_pool_t *pool;
    ballast_balancer_plan_t **balancers;
    int count;
    ballast_validate_fn *validate; /* an override that it refuses is dropped; may be NULL */

    /* Is told of each edit that stays in force. Those that are dropped become events. */
    void (*on_kept)(const ballast_balancer_plan_t *balancer, const char *member, const char *what);
    bool is_upgrade; /* the configured members were serving under another release */
} ballast_plan_t;

/* What the configuration gives a member that has no line. */
ballast_member_settings_t ballast_plan_settings(const ballast_balancer_plan_t *plan,
                                                ballast_source_t source, apr_uint64_t discovery,
                                                const char *url);

/* The slots that a new scoreboard should have for the plan, beside what `old` holds, if not NULL.
 */
void ballast_plan_capacity(const ballast_plan_t *plan, const ballast_board_t *old,
                           ballast_capacity_t *capacity);

bool ballast_plan_fits(const ballast_plan_t *plan, const ballast_board_t *board);

/* Copies every record to the same slot of a new, larger scoreboard, and makes the old one refuse
 * edits. Requests in flight stay counted until their process exits. */
void ballast_board_move(ballast_board_t *to, ballast_board_t *from);

/* Takes the edit lock. Returns false if the plan does not fit after all. */
bool ballast_configure(ballast_board_t *board, const ballast_plan_t *plan);

#endif
