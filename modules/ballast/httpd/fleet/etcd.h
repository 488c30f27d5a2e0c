/* A client of etcd, for one thread. It signs in, and moves to the next node when one fails. Keys
 * here are those below the fleet's prefix. Root must never use it. */
#ifndef BALLAST_FLEET_ETCD_H
#define BALLAST_FLEET_ETCD_H

#include "httpd/fleet/transfer.h"

#include <stdatomic.h>

#define BALLAST_SERVERS "servers/"
#define BALLAST_REPORTS "reports/"

typedef struct {
    CURLM *multi;
    const atomic_bool *stop; /* cuts any wait short; may be NULL */
    int node;
    ballast_transfer_t watch;

    /* Of the last call that failed. */
    char error[512];
    int code; /* gRPC's status, or 0 if etcd gave none */
    bool may_have_acted;
} ballast_etcd_t;

/* The key of this server's report. Two servers with one name do not overwrite each other's. */
const char *ballast_report_key(apr_pool_t *pool);

/* It lasts as long as the pool. */
ballast_etcd_t *ballast_etcd_open(apr_pool_t *pool, const atomic_bool *stop);

/* One try, at one node, for at most two seconds. It releases `body`. The reply is a new reference,
 * or NULL on a failure. */
json_t *ballast_etcd_call(ballast_etcd_t *etcd, const char *path, json_t *body);

/* Runs operations, which it releases, as one transaction, if the `conditions` hold. It releases
 * those too; they may be NULL. */
json_t *ballast_etcd_transact(ballast_etcd_t *etcd, json_t *conditions, json_t *operations);
bool ballast_etcd_succeeded(const json_t *reply);

/* The parts of a transaction. A key that ends in a slash stands for all below it. */
json_t *ballast_etcd_get(const char *key, bool keys_only);
json_t *ballast_etcd_put(const char *key, const char *value, apr_uint64_t lease);
json_t *ballast_etcd_delete(const char *key);
json_t *ballast_etcd_unchanged(const char *key, apr_int64_t revision);

/* The pairs that the operation with this index has found. */
json_t *ballast_etcd_found(const json_t *reply, size_t index);

/* Drops the pairs that have no lease. No server wrote such a report, and it would never expire. */
void ballast_etcd_keep_leased(json_t *pairs);

/* Of a pair. The value may hold any bytes, and so ends at its first NUL. */
const char *ballast_etcd_key(apr_pool_t *pool, const json_t *pair);
const char *ballast_etcd_value(apr_pool_t *pool, const json_t *pair);

/* A 64-bit number, which the gateway writes as a string; 0 if it is missing. */
apr_int64_t ballast_etcd_number(const json_t *object, const char *key);

/* Begins to watch the keys below `key` on the present node, in place of any earlier watch. */
void ballast_etcd_watch(ballast_etcd_t *etcd, const char *key, apr_int64_t revision);

/* Waits up to `pause`, and adds the events that have come to the array. False if the watch has
 * ended, for whatever reason; then events may have been missed. */
bool ballast_etcd_await(ballast_etcd_t *etcd, apr_interval_time_t pause, json_t *events);

#endif
