#include "httpd/request/gate.h"

#include "httpd/async/output.h"
#include "httpd/runtime.h"

/* Reading a dropped answer to its end keeps the connection, but is worth only so much. */
#define MOST_DROPPED 65536

static ap_filter_rec_t *gate_filter, *upgrade_filter;

static void inspect(ballast_gate_t *gate, apr_bucket_brigade *brigade)
{
    for (apr_bucket *bucket = APR_BRIGADE_FIRST(brigade); bucket != APR_BRIGADE_SENTINEL(brigade);
         bucket = APR_BUCKET_NEXT(bucket)) {
        if (!APR_BUCKET_IS_METADATA(bucket)) {
            gate->unbounded |= bucket->length == (apr_size_t)-1;
            gate->bytes += bucket->length == (apr_size_t)-1 ? 0 : (apr_off_t)bucket->length;
        } else {
            gate->cut_short |= AP_BUCKET_IS_ERROR(bucket);
            gate->ended |= APR_BUCKET_IS_EOS(bucket);
        }
    }
}

/* A copy, because the member's buckets last only as long as its connection. */
static void set_aside(ballast_gate_t *gate, apr_bucket_brigade *brigade)
{
    apr_bucket_alloc_t *buckets = gate->r->connection->bucket_alloc;
    char *bytes;
    apr_size_t length;
    if (gate->bytes > MOST_DROPPED || gate->unbounded ||
        apr_brigade_pflatten(brigade, &bytes, &length, gate->r->pool) != APR_SUCCESS) {
        gate->unbounded = true;
        gate->dropped = NULL;
        return;
    }
    gate->dropped = gate->dropped ? gate->dropped : apr_brigade_create(gate->r->pool, buckets);
    APR_BRIGADE_INSERT_TAIL(gate->dropped,
                            apr_bucket_pool_create(bytes, length, gate->r->pool, buckets));
}

static apr_status_t pass_on(ballast_gate_t *gate, const ap_filter_t *filter,
                            apr_bucket_brigade *brigade)
{
    bool has_more = !gate->ended && !gate->cut_short;
    apr_time_t start = has_more ? ballast_now() : 0;
    apr_status_t status = ballast_link_pass(filter->c, filter->next, brigade);
    gate->client_failed |= status != APR_SUCCESS;
    if (has_more) {
        gate->last_passed = ballast_now();
        gate->client_wait += gate->last_passed - start;
        if (gate->on_more) {
            gate->on_more(gate->context);
        }
    }
    return status;
}

static apr_status_t filter_output(ap_filter_t *filter, apr_bucket_brigade *brigade)
{
    ballast_gate_t *gate = filter->ctx;
    if (APR_BRIGADE_EMPTY(brigade)) {
        return APR_SUCCESS;
    }
    if (*gate->reads_client) {
        return ap_pass_brigade(filter->next, brigade);
    }
    if (*gate->is_closed && !gate->ended) {
        return apr_brigade_cleanup(brigade);
    }
    inspect(gate, brigade);
    if (gate->state == BALLAST_GATE_SHUT) {
        gate->last_passed = gate->cut_short ? ballast_now() : 0;
        if (AP_BUCKET_IS_ERROR(APR_BRIGADE_FIRST(brigade))) {
            gate->state = BALLAST_GATE_BROKEN;
        } else {
            gate->state = gate->on_answer(gate->context) ? BALLAST_GATE_DROPPED : BALLAST_GATE_OPEN;
        }
    }
    if (gate->state == BALLAST_GATE_OPEN) {
        return pass_on(gate, filter, brigade);
    }
    if (gate->state == BALLAST_GATE_DROPPED) {
        set_aside(gate, brigade);
    }
    apr_brigade_cleanup(brigade);
    bool enough = !gate->ended && (gate->may_cut || gate->bytes > MOST_DROPPED);
    return enough ? APR_ECONNABORTED : APR_SUCCESS;
}

/* The headers are bytes by now, and begin with the status line. */
static void add_cookie(const ballast_gate_t *gate, apr_bucket_brigade *head)
{
    apr_bucket_brigade *start = apr_brigade_create(gate->r->pool, head->bucket_alloc);
    const char *line = apr_pstrcat(gate->r->pool, "Set-Cookie: ", gate->upgrade_cookie, CRLF, NULL);
    if (apr_brigade_split_line(start, head, APR_BLOCK_READ, HUGE_STRING_LEN) == APR_SUCCESS) {
        APR_BRIGADE_INSERT_TAIL(
            start, apr_bucket_heap_create(line, strlen(line), NULL, head->bucket_alloc));
    }
    APR_BRIGADE_PREPEND(head, start);
}

/* "101 Switching Protocols" and the tunnel after it bypass the request's filters. */
static apr_status_t filter_upgrade(ap_filter_t *filter, apr_bucket_brigade *brigade)
{
    ballast_gate_t *gate = filter->ctx;
    if (gate && gate->state == BALLAST_GATE_SHUT && gate->r->status == HTTP_SWITCHING_PROTOCOLS) {
        gate->state = BALLAST_GATE_OPEN;
        gate->on_answer(gate->context);
        if (gate->upgrade_cookie) {
            add_cookie(gate, brigade);
        }
        gate->ended = gate->is_upgrading = true;
    }

    /* A long head comes in several parts, and the last is flushed. */
    if (!gate || !gate->is_upgrading || APR_BRIGADE_EMPTY(brigade) ||
        !APR_BUCKET_IS_FLUSH(APR_BRIGADE_LAST(brigade))) {
        return ap_pass_brigade(filter->next, brigade);
    }
    gate->upgrade_filter = NULL;
    filter->ctx = NULL;
    ap_remove_output_filter(filter);
    apr_status_t status = ap_pass_brigade(filter->next, brigade);
    apr_brigade_cleanup(brigade);
    if (status == APR_SUCCESS) {
        gate->on_upgraded(gate->context);
    }
    return status;
}

void ballast_gate_register(void)
{
    gate_filter =
        ap_register_output_filter("BALLAST_GATE", filter_output, NULL, BALLAST_FTYPE_FIRST);
    upgrade_filter =
        ap_register_output_filter("BALLAST_UPGRADE", filter_upgrade, NULL, AP_FTYPE_CONNECTION);
}

void ballast_gate_insert(ballast_gate_t *gate, request_rec *r)
{
    gate->r = r;
    gate->filter = ap_add_output_filter_handle(gate_filter, gate, r, r->connection);
    if (apr_table_get(r->headers_in, "Upgrade")) {
        /* Put in place by hand: httpd would sort it behind other connection filters, which requests
         * already point to, and allocate it for as long as the connection lives. */
        conn_rec *c = r->connection;
        gate->upgrade_filter = apr_pmemdup(
            r->pool,
            &(ap_filter_t){.frec = upgrade_filter, .ctx = gate, .next = c->output_filters, .c = c},
            sizeof(ap_filter_t));
        c->output_filters = gate->upgrade_filter;
    }
}

void ballast_gate_remove(ballast_gate_t *gate)
{
    ap_remove_output_filter(gate->filter);
    if (gate->upgrade_filter) {
        gate->upgrade_filter->ctx = NULL;
        ap_remove_output_filter(gate->upgrade_filter);
    }
}

void ballast_gate_abort(ballast_gate_t *gate)
{
    request_rec *r = gate->r;
    apr_bucket_brigade *brigade = apr_brigade_create(r->pool, r->connection->bucket_alloc);
    ap_proxy_backend_broke(r, brigade);
    ap_pass_brigade(r->output_filters, brigade);
    gate->cut_short = true;
}
