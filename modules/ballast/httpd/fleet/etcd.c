#include "httpd/fleet/etcd.h"

#include "core/text.h"
#include "httpd/config/fleet_line.h"
#include "httpd/runtime.h"

#include <apr_base64.h>
#include <pthread.h>

#define CALL_TIMEOUT apr_time_from_sec(2)
#define LOOK_FOR_STOP_EVERY apr_time_from_msec(50)

enum { INVALID_ARGUMENT = 3, PERMISSION_DENIED = 7, FAILED_PRECONDITION = 9, UNAUTHENTICATED = 16 };

/* Signing in costs etcd a password hash, so a process's clients share one token. */
static pthread_mutex_t token_mutex = PTHREAD_MUTEX_INITIALIZER;
typedef struct {
    bool is_known;
    char text[4096];
} token_t;
static token_t token;

/* The node that last answered this process, plus one; 0 before any has. */
static atomic_int good_node;

static apr_status_t release(void *data)
{
    ballast_etcd_t *etcd = data;
    ballast_transfer_close(&etcd->watch);
    ballast_curl()->multi_cleanup(etcd->multi);
    return APR_SUCCESS;
}

/* Servers begin at different nodes, to share out the load. */
ballast_etcd_t *ballast_etcd_open(apr_pool_t *pool, const atomic_bool *stop)
{
    int count = ballast.fleet->endpoints->nelts;
    int known = good_node;
    ballast_etcd_t *etcd = apr_palloc(pool, sizeof *etcd);
    *etcd = (ballast_etcd_t){
        ballast_curl()->multi_init(), stop,
        .node = known ? known - 1 : (int)(ballast_hash(ballast.fleet->server) % (unsigned)count)};
    apr_pool_cleanup_register(pool, etcd, release, apr_pool_cleanup_null);
    return etcd;
}

static const char *endpoint_of(const ballast_etcd_t *etcd)
{
    return APR_ARRAY_IDX(ballast.fleet->endpoints, etcd->node, const char *);
}

static void fail(ballast_etcd_t *etcd, const char *cause)
{
    apr_snprintf(etcd->error, sizeof etcd->error, "%s: %.300s", endpoint_of(etcd), cause);
}

static void move_on(ballast_etcd_t *etcd)
{
    etcd->node = (etcd->node + 1) % ballast.fleet->endpoints->nelts;
}

/* A stream's lines have their content in "result" or "error". Returns a borrowed reference. */
static json_t *content_of(ballast_etcd_t *etcd, json_t *line)
{
    const json_t *error = json_object_get(line, "error");
    const json_t *status = json_is_object(error) ? error : line;
    const char *message = json_string_value(json_object_get(status, "message"));
    if (message) {
        const json_t *code = json_object_get(status, "grpc_code");
        etcd->code = (int)json_integer_value(code ? code : json_object_get(status, "code"));
        fail(etcd, message);
        return NULL;
    }
    json_t *content = json_object_get(line, "result") ? json_object_get(line, "result") : line;
    if (!json_object_get(content, "header")) {
        fail(etcd, "its answer is not that of etcd's JSON gateway. With authentication on, that "
                   "refuses a client certificate that has a CN");
        return NULL;
    }
    return content;
}

static json_t *post(ballast_etcd_t *etcd, const char *path, const json_t *body, const char *secret)
{
    ballast_transfer_t transfer;
    ballast_transfer_open(
        &transfer,
        &(ballast_transfer_plan_t){etcd->multi, endpoint_of(etcd), path, secret, CALL_TIMEOUT},
        body);
    while (!transfer.has_ended && !(etcd->stop && *etcd->stop)) {
        ballast_transfers_run(etcd->multi, LOOK_FOR_STOP_EVERY);
    }
    json_auto_t *line = ballast_transfer_take(&transfer);
    etcd->code = 0;
    json_t *reply = line ? json_incref(content_of(etcd, line)) : NULL;
    if (!line) {
        fail(etcd, *transfer.error ? transfer.error : "it gave no answer");
    }
    etcd->may_have_acted = ballast_transfer_was_sent(&transfer) && etcd->code != INVALID_ARGUMENT &&
                           etcd->code != PERMISSION_DENIED && etcd->code != UNAUTHENTICATED;
    ballast_transfer_close(&transfer);
    return reply;
}

static token_t swap_token(const token_t *next)
{
    pthread_mutex_lock(&token_mutex);
    token = next ? *next : token;
    token_t current = token;
    pthread_mutex_unlock(&token_mutex);
    return current;
}

/* While etcd has authentication off, there is no token, and none is needed. */
static token_t sign_in(ballast_etcd_t *etcd)
{
    const ballast_fleet_t *fleet = ballast.fleet;
    json_auto_t *body = json_pack("{ss ss}", "name", fleet->user, "password", fleet->password);
    json_auto_t *reply = post(etcd, "auth/authenticate", body, "");
    const char *text = json_string_value(json_object_get(reply, "token"));
    token_t next = {.is_known = text || (!reply && etcd->code == FAILED_PRECONDITION)};
    BALLAST_COPY(next.text, text && ballast_text_is_printable(text) ? text : "");
    etcd->may_have_acted = false;
    return swap_token(&next);
}

static bool needs_new_token(const ballast_etcd_t *etcd)
{
    return ballast.fleet->user &&
           (etcd->code == UNAUTHENTICATED || strstr(etcd->error, "user name is empty") ||
            strstr(etcd->error, "auth token") || strstr(etcd->error, "revision in header is old") ||
            strstr(etcd->error, "revision of auth store is old"));
}

json_t *ballast_etcd_call(ballast_etcd_t *etcd, const char *path, json_t *body)
{
    token_t current = swap_token(NULL);
    bool must_sign_in = ballast.fleet->user && !current.is_known;
    json_t *reply = must_sign_in ? NULL : post(etcd, path, body, current.text);
    if (must_sign_in || (!reply && needs_new_token(etcd))) {
        current = sign_in(etcd);
        reply = current.is_known ? post(etcd, path, body, current.text) : NULL;
    }
    json_decref(body);
    if (!reply) {
        move_on(etcd);
    }
    good_node = etcd->node + 1;
    return reply;
}

json_t *ballast_etcd_transact(ballast_etcd_t *etcd, json_t *conditions, json_t *operations)
{
    return ballast_etcd_call(etcd, "kv/txn",
                             json_pack("{so* so}", "compare", conditions, "success", operations));
}

bool ballast_etcd_succeeded(const json_t *reply)
{
    return json_is_true(json_object_get(reply, "succeeded"));
}

static json_t *encoded(const char *text)
{
    int length = (int)strlen(text);
    char *code = ap_malloc((size_t)apr_base64_encode_len(length));
    apr_base64_encode(code, text, length);
    json_t *string = json_string_nocheck(code);
    free(code);
    return string;
}

static json_t *range_of(const char *key)
{
    char full[HUGE_STRING_LEN];
    int length = apr_snprintf(full, sizeof full, "%s%s", ballast.fleet->prefix, key);
    json_t *range = json_pack("{so}", "key", encoded(full));
    if (full[length - 1] == '/') {
        full[length - 1]++;
        json_object_set_new(range, "range_end", encoded(full));
    }
    return range;
}

json_t *ballast_etcd_get(const char *key, bool keys_only)
{
    json_t *range = range_of(key);
    json_object_set_new(range, "keys_only", json_boolean(keys_only));
    return json_pack("{so}", "request_range", range);
}

json_t *ballast_etcd_put(const char *key, const char *value, apr_uint64_t lease)
{
    json_t *put = range_of(key);
    json_object_set_new(put, "value", encoded(value));
    json_object_set_new(put, "lease", json_integer((json_int_t)lease));
    return json_pack("{so}", "request_put", put);
}

json_t *ballast_etcd_delete(const char *key)
{
    return json_pack("{so}", "request_delete_range", range_of(key));
}

json_t *ballast_etcd_unchanged(const char *key, apr_int64_t revision)
{
    json_t *condition = range_of(key);
    json_object_set_new(condition, "target", json_string("MOD"));
    json_object_set_new(condition, "mod_revision", json_integer(revision));
    return condition;
}

json_t *ballast_etcd_found(const json_t *reply, size_t index)
{
    const json_t *response = json_array_get(json_object_get(reply, "responses"), index);
    return json_object_get(json_object_get(response, "response_range"), "kvs");
}

void ballast_etcd_keep_leased(json_t *pairs)
{
    for (size_t i = json_array_size(pairs); i--;) {
        if (!ballast_etcd_number(json_array_get(pairs, i), "lease")) {
            json_array_remove(pairs, i);
        }
    }
}

static const char *decoded(apr_pool_t *pool, const json_t *string)
{
    const char *code = json_is_string(string) ? json_string_value(string) : "";
    char *text = apr_pcalloc(pool, (apr_size_t)apr_base64_decode_len(code) + 1);
    apr_base64_decode(text, code);
    return text;
}

const char *ballast_etcd_key(apr_pool_t *pool, const json_t *pair)
{
    const char *key = decoded(pool, json_object_get(pair, "key"));
    return key + strnlen(key, strlen(ballast.fleet->prefix));
}

const char *ballast_etcd_value(apr_pool_t *pool, const json_t *pair)
{
    return decoded(pool, json_object_get(pair, "value"));
}

apr_int64_t ballast_etcd_number(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));
    return text ? apr_atoi64(text) : 0;
}

void ballast_etcd_watch(ballast_etcd_t *etcd, const char *key, apr_int64_t revision)
{
    json_t *range = range_of(key);
    json_object_set_new(range, "start_revision", json_integer(revision));
    json_auto_t *body = json_pack("{so}", "create_request", range);
    token_t current = swap_token(NULL);
    ballast_transfer_close(&etcd->watch);
    ballast_transfer_open(
        &etcd->watch,
        &(ballast_transfer_plan_t){etcd->multi, endpoint_of(etcd), "watch", current.text, 0}, body);
}

static bool take_events(ballast_etcd_t *etcd, json_t *line, json_t *events)
{
    const json_t *content = content_of(etcd, line);
    if (json_is_true(json_object_get(content, "canceled"))) {
        const char *reason = json_string_value(json_object_get(content, "cancel_reason"));
        fail(etcd, reason ? reason : "it has compacted edits that this server had yet to see");
        return false;
    }
    json_array_extend(events, json_object_get(content, "events"));
    return content != NULL;
}

bool ballast_etcd_await(ballast_etcd_t *etcd, apr_interval_time_t pause, json_t *events)
{
    ballast_transfer_t *watch = &etcd->watch;
    ballast_transfers_run(etcd->multi, watch->length > watch->searched ? 0 : pause);
    bool goes_on = true;
    for (json_t *line; goes_on && (line = ballast_transfer_take(watch)); json_decref(line)) {
        goes_on = take_events(etcd, line, events);
    }
    if (goes_on && watch->has_ended) {
        fail(etcd, *watch->error ? watch->error : "it ended the watch");
        goes_on = false;
    }
    if (!goes_on) {
        ballast_transfer_close(watch);
        move_on(etcd);
    }
    return goes_on;
}

const char *ballast_report_key(apr_pool_t *pool)
{
    return apr_psprintf(pool, BALLAST_REPORTS "%s/%" APR_UINT64_T_HEX_FMT, ballast.fleet->server,
                        (apr_uint64_t)ballast.board->header->fleet.lease);
}
