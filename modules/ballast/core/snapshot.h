/* Private copies of the scoreboard's records, for formats to write out at leisure. */
#ifndef BALLAST_SNAPSHOT_H
#define BALLAST_SNAPSHOT_H

#include "core/connection.h"
#include "core/glance.h"

/* What mod_proxy knows of a member and core does not. Only the classic formats show it; the httpd
 * layer fills it in. An option that the configuration does not set is BALLAST_AUTO. */
typedef struct {
    const char *name; /* the URL without a unix: prefix */
    const char *scheme, *hostname, *flushpackets;
    apr_int64_t port, min, smax, max, ttl, timeout, acquire, recv_buffer_size, io_buffer_size;
    apr_int64_t keepalive, flushwait, ping, disablereuse, connectiontimeout;
    int passed_checks, failed_checks; /* mod_proxy_hcheck's counts towards its next verdict */
} ballast_connection_params_t;

typedef struct {
    ballast_ref_t ref;
    const char *id, *url;
    ballast_source_t source;
    ballast_origin_t origin;
    bool removed;  /* or departed */
    bool drains;   /* for any reason */
    bool untested; /* or will be, by its draft */
    char reason[BALLAST_REASON_SIZE];
    ballast_state_t state;
    double share; /* of the new sessions that its load factor entitles it to; 0 out of rotation */
    apr_interval_time_t answer_time, connect_time;
    bool is_async; /* its balancer is, in some virtual host */
    apr_uint32_t streams;
    apr_uint32_t closed; /* those of its busy leases that wait only for their clients */
    ballast_local_edits_t local;
    const ballast_edit_note_t **notes; /* as ballast_notes_copy() gives them */
    ballast_found_set_t findings;
    apr_time_t last_sticky; /* calendar time of its last request of a session, or 0 */
    ballast_health_t health;
    ballast_candidate_t candidate;
    ballast_member_counters_t counters;
    ballast_member_settings_t live, configured;
    ballast_field_set_t overridden;
    apr_uint64_t position, revision;
    ballast_connection_params_t connection;
    const ballast_connection_t
        *parameters; /* as configured; the httpd layer fills it in, or NULL */
} ballast_member_snapshot_t;

typedef struct {
    ballast_ref_t ref;
    const char *vhost, *name, *nonce, *secret;
    ballast_balancer_settings_t live, configured;
    ballast_field_set_t overridden;
    apr_uint32_t variants[BALLAST_MAX_FIELDS];
    apr_uint32_t waiting;
    bool hedges; /* or has done so */
    apr_interval_time_t hedge_delay;
    apr_uint64_t revision;
    ballast_balancer_counters_t counters;
    struct {
        bool enabled, restarting;
        apr_uint32_t starting;
        const char *failure;
    } spawning;
    bool has_growth, has_priorities;

    /* Of a running rollout. */
    ballast_standing_t standing;
    apr_interval_time_t step_elapsed;
    bool is_halted;

    ballast_discovery_t *discoveries;
    int discovery_count;
    const ballast_edit_note_t **notes;
    apr_array_header_t *findings;       /* of ballast_finding_t, the gravest first */
    apr_interval_time_t recent_span;    /* that the glances' recent figures cover */
    int more_findings;                  /* of members, beyond those */
    ballast_glance_t *glances;          /* by position; NULL in a snapshot of edits */
    ballast_member_snapshot_t *members; /* the same; NULL if the depth leaves them out */
    int count;
    ballast_member_snapshot_t *removed; /* by an operator, while their sources still want them */
    int removed_count;
    ballast_field_set_t local;
    const char *fleet; /* its name, or NULL */
    apr_uint64_t serial;
    bool fleet_is_connected;

    /* The httpd layer fills these in for the classic formats. */
    const char *short_name, *path;
    int most_members;
} ballast_balancer_snapshot_t;

typedef struct {
    ballast_balancer_snapshot_t *balancers;
    int count;
} ballast_snapshot_t;

/* How much a snapshot has of each member. */
typedef enum {
    BALLAST_GLANCES,
    BALLAST_PARTICULARS,   /* glances with those */
    BALLAST_COPIES_IF_FEW, /* glances, and full copies unless they would take much memory */
    BALLAST_COPIES,
} ballast_depth_t;

/* Copies the listed balancers with their present members; those that are gone are left out. Takes
 * the edit lock, and each balancer's for a few members at a time, so requests are not held up. */
ballast_snapshot_t ballast_snapshot(apr_pool_t *pool, ballast_board_t *board,
                                    const ballast_ref_t *balancers, int count,
                                    ballast_depth_t depth);

/* The balancer with full copies of just the members at these indexes. If it had none, they are made
 * now, and those that have left since are missing. */
ballast_balancer_snapshot_t ballast_snapshot_some(apr_pool_t *pool, ballast_board_t *board,
                                                  const ballast_balancer_snapshot_t *balancer,
                                                  const int *indexes, int count);

/* NULL if the snapshot lacks it. */
const ballast_balancer_snapshot_t *ballast_snapshot_find(const ballast_snapshot_t *snapshot,
                                                         ballast_ref_t balancer);

/* Whether it has a `ratelimit`, or one has had an effect. */
bool ballast_limits_rates(const ballast_balancer_snapshot_t *balancer);

/* How many overrides, added members and removed members set it apart from the configuration; or,
 * with `only_local`, from its fleet. */
int ballast_drift(const ballast_balancer_snapshot_t *balancer, bool only_local);

/* How many of the balancer's members come from this line. */
int ballast_discovered_count(const ballast_balancer_snapshot_t *balancer,
                             const ballast_discovery_t *discovery);

/* Copies what must be remembered: balancers as their drafts will leave them, with the members that
 * are edited, added, discovered or removed. Needs the edit lock. Safe in the parent. */
ballast_snapshot_t ballast_snapshot_edits(apr_pool_t *pool, ballast_board_t *board,
                                          bool persistent_only);

#endif
