/* The lines of the configuration that concern us. Balancers move in memory while it is parsed, so
 * lines are only recorded here; plan.c resolves them. */
#ifndef BALLAST_CONFIG_LINES_H
#define BALLAST_CONFIG_LINES_H

#include "core/fields.h"
#include "httpd/mod_proxy/base.h"

typedef enum {
    BALLAST_LINE_SET,    /* one key of a BallastSet */
    BALLAST_LINE_MEMBER, /* BalancerMember; `value` is the URL as written */
    BALLAST_LINE_METHOD, /* any line with lbmethod= */
    BALLAST_LINE_PROXYSET,
    BALLAST_LINE_PERSIST,  /* `value` is "On" or "Off" */
    BALLAST_LINE_DEFAULTS, /* `data` is a ballast_defaults_t */
    BALLAST_LINE_DISCOVER, /* `data` is a ballast_discover_line_t */
    BALLAST_LINE_RULE,     /* `data` is a ballast_rule_t, and `value` the directive */
} ballast_line_kind_t;

typedef struct {
    ballast_line_kind_t kind;
    server_rec *server;
    const char *balancer; /* its name; NULL at server level */
    const char *where;    /* "line 12 of /etc/..." */
    const ballast_fields_t *table;
    const ballast_field_t *field;
    const char *value;
    void *data;
} ballast_line_t;

/* Starts a new configuration. The lines last as long as `scratch`, httpd's temporary pool, which is
 * until start-up is over. */
void ballast_lines_begin(apr_pool_t *scratch);

/* These three record what a directive has read. The first fills in `server` and `where`. */
void ballast_line_record(const cmd_parms *cmd, ballast_line_t line);
void ballast_member_key_record(const proxy_worker *worker, const char *key, const char *value);
void ballast_state_dir_record(const char *path);

/* All lines, in the order in which they were read. */
const apr_array_header_t *ballast_lines(void);

/* The lines of one server that name a balancer, or with a NULL name those that name none. */
const apr_array_header_t *ballast_lines_of(const server_rec *server, const char *balancer);

/* Our keys on the worker's BalancerMember line; they are valid. May be NULL. */
const apr_table_t *ballast_member_keys(const proxy_worker *worker);

/* BallastStateDir, or its default. */
const char *ballast_state_dir(void);

/* Where a directive of any module stands with this argument: each <VirtualHost>'s node, or NULL for
 * the main server. Until start-up is over. */
const apr_array_header_t *ballast_config_places(apr_pool_t *pool, const char *directive,
                                                const char *argument);

/* Whether one of those places applies to one of the servers. */
bool ballast_places_cover(const apr_array_header_t *places, const apr_array_header_t *servers);

/* "line 3 of /etc/httpd.conf", until start-up is over. */
const char *ballast_where(const cmd_parms *cmd);

#endif
