/* What a process knows of the configuration that it runs. The parent builds it and children
 * inherit it; it lives until the next reload. */
#ifndef BALLAST_RUNTIME_H
#define BALLAST_RUNTIME_H

#include "core/connection.h"
#include "core/edit/configure.h"
#include "core/roster.h"
#include "httpd/mod_proxy/base.h"

#include <apr_hash.h>

typedef struct ballast_local_member ballast_local_member_t;
typedef struct ballast_view ballast_view_t;

/* A member as mod_proxy parsed it. */
typedef struct {
    proxy_worker *worker;
    ballast_connection_t connection;
} ballast_parsed_t;

/* One balancer, as this process holds it. */
typedef struct {
    /* First, so that a plan leads back here. Its `members` last only until start-up is over. */
    ballast_balancer_plan_t plan;

    server_rec *server;          /* the one that defines it */
    apr_array_header_t *servers; /* all that have a view of it, that one first */
    ballast_view_t *own_view;    /* that server's */
    const char *tls_lacks;       /* what keeps its members from being reached over TLS, or NULL */
    bool is_async;               /* in some virtual host, and the MPM allows it */
    ballast_roster_t *roster;
    struct ballast_spawn_line *spawn; /* NULL unless it has a BallastSpawn line */

    /* For members that have no line; see members/defaults.h. */
    struct ballast_defaults *defaults;       /* BallastMemberDefaults, or NULL */
    apr_hash_t *inherited;                   /* without that: scheme to what its members agree on */
    ballast_member_settings_t line_defaults; /* what a line gets from BallastSet alone */
    bool sets_probefirst;                    /* by a BallastSet line */

    /* mod_proxy's list of workers, which every virtual host's copy of the balancer shares, and the
     * local member behind each entry. The roster's lock guards changes; other modules read without
     * it. */
    apr_array_header_t *workers;
    ballast_local_member_t **members;
    int vacant;             /* no entry before this one is */
    int adopted;            /* the roster's members before this one have been */
    apr_hash_t *configured; /* URL to ballast_parsed_t */

    ballast_word_t followed; /* the members_epoch that the local members match */
    atomic_bool has_checks, has_probes, has_ttl; /* of any member */
    _Atomic apr_time_t next_check_reading, next_refusal_log, next_dry_run_log;

    /* Only the tick thread touches these. */
    int probes_running;
    apr_time_t next_probe_look;
} ballast_local_balancer_t;

/* One balancer as one virtual host configures it. Overrides apply on top of every view. */
struct ballast_view {
    ballast_local_balancer_t *local;
    proxy_balancer *balancer;
    ballast_balancer_settings_t configured;
    const ballast_lbmethod_t *method; /* the configured one */
    apr_array_header_t *rules;        /* of ballast_rule_t, or NULL */
};

typedef struct {
    apr_pool_t *pool;
    server_rec *main_server;
    ballast_board_t *board;
    apr_array_header_t *locals;         /* of ballast_local_balancer_t * */
    apr_hash_t *views;                  /* by proxy_balancer address */
    apr_array_header_t *warnings;       /* about the configuration, for `httpd -t` and the log */
    apr_array_header_t *spawn_lines;    /* of ballast_spawn_line_t * */
    apr_array_header_t *discover_lines; /* of ballast_discover_line_t * */
    apr_array_header_t *resolvers;      /* BallastResolver's, as "address:port" */
    const struct ballast_fleet *fleet;  /* BallastFleet, or NULL */
    bool has_hcheck;
    bool is_async;        /* some balancer is */
    int most_connections; /* that the event MPM lets one child have */
    pid_t parent;
    apr_time_t started; /* when this child did */
} ballast_runtime_t;

extern ballast_runtime_t ballast;

/* A filter type that sorts before every one of httpd's. */
#define BALLAST_FTYPE_FIRST ((ap_filter_type)1)

/* What ap_mpm_query() says, or 0. */
int ballast_mpm_figure(int query);

/* True for at most one caller in each `interval`. */
bool ballast_is_due(_Atomic apr_time_t *next, apr_interval_time_t interval);

/* A pool with no parent, which any thread may create or destroy at any time. */
apr_pool_t *ballast_pool_create(void);

/* The same for one of many that live briefly. They share their memory, which saves system calls. */
apr_pool_t *ballast_brief_pool_create(void);

/* NULL for a balancer that some other module made after start-up. */
ballast_view_t *ballast_view_of(const proxy_balancer *balancer);

/* The view's settings with the overrides of this moment. Hold no lock. */
const ballast_balancer_settings_t *ballast_view_settings(apr_pool_t *pool,
                                                         const ballast_view_t *view);

/* The balancer in a scoreboard slot, or NULL if this configuration does not have it. */
ballast_local_balancer_t *ballast_local_at(ballast_ref_t ref);

/* "balancer://app", with its virtual host if that is not the main server. For messages. */
const char *ballast_label(char *buffer, apr_size_t size, const char *vhost, const char *name);

#define BALLAST_MAIN_VHOST "main"
#define BALLAST_LABEL(plan) ballast_label((char[512]){0}, 512, (plan)->vhost, (plan)->name)

void ballast_warn(const char *format, ...) __attribute__((format(printf, 1, 2)));

#endif
