/* The tables of settings and counters.
 *
 * Each is declared once, in fields.c. Directives, the classic form, the API, the state file,
 * metrics and the reference page are loops over these tables.
 */
#ifndef BALLAST_FIELDS_H
#define BALLAST_FIELDS_H

#include "core/split.h"

#include <apr_pools.h>
#include <apr_tables.h>
#include <apr_time.h>
#include <stdbool.h>

/* The value of a number that was left for mod_ballast to work out. It is spelled "auto". */
#define BALLAST_AUTO (-1)

#define BALLAST_MAX_FIELDS 64

/* Some of a table's fields, one bit for each. */
typedef apr_uint64_t ballast_field_set_t;

/* Text sizes are mod_proxy's, terminator included, wherever mod_proxy has the same setting. */
#define BALLAST_ROUTE_SIZE 64
#define BALLAST_METHOD_SIZE 16
#define BALLAST_URL_SIZE 488
#define BALLAST_HOST_SIZE 256

typedef struct {
    apr_int64_t loadfactor, lbset, retry, maxbusy, slowstart, maxstreams, streamtimeout;
    apr_int64_t draining, disabled, stopped, standby, spare, ignoreerrors;
    apr_int64_t probeinterval, probetimeout, probepasses, probefails, probeport, probefirst;
    apr_int64_t hcinterval, hcpasses, hcfails;
    char route[BALLAST_ROUTE_SIZE], redirect[BALLAST_ROUTE_SIZE], group[BALLAST_GROUP_SIZE];
    char probe[128], probescheme[8], probehost[BALLAST_HOST_SIZE];
    char probestatus[64], probedrain[32], probebody[128];
    char hcmethod[16], hcuri[64], hcexpr[16];
} ballast_member_settings_t;

typedef struct {
    apr_int64_t nofailover, scolonpathdelim, timeout, maxattempts, forcerecovery, failontimeout;
    apr_int64_t retrymax, retrybudget, replaylimit, ejectafter, ejecttime, ejectmax;
    apr_int64_t maxqueue, queuetimeout, clientlimit, hashbound, overflow, async, hedge, hedgeafter;
    apr_int64_t rateburst, ratedryrun, keeprequests;
    char lbmethod[BALLAST_METHOD_SIZE], stickysession[128], stickysessionsep[4];
    char failonstatus[512], retryon[128];
    char affinitycookie[64], affinitysamesite[8], affinitykeyfile[256], hashkey[256];
    char split[BALLAST_SPLIT_SIZE], closedgroups[BALLAST_MOST_PARTS * BALLAST_GROUP_SIZE];
    char ratelimit[16], ratekey[256];
    char rolling[24], rollout[1024];
} ballast_balancer_settings_t;

typedef enum {
    BALLAST_FLAG,     /* 0 or 1 */
    BALLAST_COUNT,    /* a whole number */
    BALLAST_FACTOR,   /* hundredths */
    BALLAST_DURATION, /* microseconds; a bare number means seconds */
    BALLAST_SIZE,     /* bytes */
    BALLAST_PERCENT,
    BALLAST_TEXT, /* a char array; the other types are an apr_int64_t */
} ballast_type_t;

typedef struct ballast_field {
    const char *name;
    ballast_type_t type;
    apr_size_t offset, size;
    bool or_zero;         /* 0 is allowed beside the range, and turns the setting off */
    apr_int64_t min, max; /* BALLAST_AUTO is allowed too where it is the default */
    const char *initial;  /* the default, as text */
    bool fixed;           /* by the configuration: no edit can change it */
    bool transient;       /* only an edit can set it */
    bool internal;        /* only the server itself sets it, and it is shown as no setting */
    bool uniform;         /* no virtual host may give it a value of its own */
    bool personal;        /* a member without a line never takes it from its siblings */
    bool ours;            /* set with BallastSet; the rest are parsed by mod_proxy */

    /* For text with a syntax: checks it and may rewrite it in place to its usual spelling. */
    bool (*tidy)(char *text);
    const char *syntax; /* what `tidy` allows, for messages */
    const char *(*explain)(apr_pool_t *pool, const char *text); /* what is wrong; may be NULL */

    struct {
        const char *name;  /* in the classic form, or NULL */
        const char *empty; /* what an empty input stands for; NULL leaves the setting alone */
        const char *unit;  /* of a bare number, where that is not the type's own */
        apr_int64_t min;   /* where the form allows less than the API */
    } form;

    const char *metric; /* the name of its gauge, or NULL */
    const char *help;
} ballast_field_t;

typedef struct {
    const ballast_field_t *fields;
    int count;
    apr_size_t size; /* of the settings structure */
} ballast_fields_t;

extern const ballast_fields_t ballast_member_fields;
extern const ballast_fields_t ballast_balancer_fields;

/* Finds a field by its name, ignoring case. NULL if there is none. */
const ballast_field_t *ballast_field_named(const ballast_fields_t *table, const char *name);

/* The same for a field that people may set. */
const ballast_field_t *ballast_setting_named(const ballast_fields_t *table, const char *name);

/* The field's bit in a set of fields, such as those that are overridden. */
ballast_field_set_t ballast_field_bit(const ballast_fields_t *table, const ballast_field_t *field);

/* The balancer settings that are `internal`. */
ballast_field_set_t ballast_internal_fields(void);

/* The member settings that are `personal`. */
ballast_field_set_t ballast_personal_fields(void);

/* Upper bounds of the response-time histogram; one more bucket holds the rest. */
#define BALLAST_BUCKETS 14
extern const apr_interval_time_t ballast_bucket_bounds[BALLAST_BUCKETS];
int ballast_bucket_of(apr_interval_time_t time);

typedef struct {
    apr_uint64_t elected, sticky, failed, ejections, sent, received, probespassed, probesfailed;
    apr_uint64_t responses[5]; /* by status class, 1xx first */
    apr_uint64_t buckets[BALLAST_BUCKETS + 1];
    apr_uint64_t latency_sum;           /* microseconds */
    apr_uint64_t connects, connect_sum; /* the same; known only under `async` */
} ballast_member_counters_t;

/* The classes of BallastPriorityIf. */
typedef enum { BALLAST_LOW = -1, BALLAST_NORMAL, BALLAST_HIGH } ballast_priority_t;

#define BALLAST_PRIORITIES 3
extern const char *const ballast_priority_names[BALLAST_PRIORITIES]; /* the lowest first */

typedef struct {
    apr_uint64_t requests, failovers, retries, retriesdenied, queued, refused, clientlimited;
    apr_uint64_t reconnects, retriesfutile, hedges, hedgeswon, ratelimited, ratewouldlimit;
    apr_uint64_t failed, waits[BALLAST_BUCKETS + 1], wait_sum; /* as clients saw them */
    apr_uint64_t refused_by_class[BALLAST_PRIORITIES];
} ballast_balancer_counters_t;

typedef struct {
    const char *name;
    apr_size_t offset;
    const char *metric;
    const char *help;
} ballast_counter_t;

/* The plain counters of each structure. Each list ends with a NULL name. */
extern const ballast_counter_t ballast_member_counters[];
extern const ballast_counter_t ballast_balancer_counters[];
extern const ballast_counter_t ballast_hedge_counters[]; /* of a balancer that hedges */
extern const ballast_counter_t ballast_rate_counters[];  /* of one with a ratelimit */

apr_uint64_t ballast_counter_value(const ballast_counter_t *counter, const void *counters);

#endif
