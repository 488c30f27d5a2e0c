#include "httpd/transport/scheme_handlers.h"

#include "core/text.h"
#include "httpd/members/addresses.h"
#include "httpd/mod_proxy/handler.h"
#include "httpd/mod_proxy/lane_address.h"
#include "httpd/mod_proxy/lane_worker.h"
#include "httpd/mod_proxy/naming.h"
#include "httpd/mod_proxy/result.h"
#include "httpd/mod_proxy/settings.h"
#include "httpd/transport/async_http.h"

#include <unistd.h>

typedef struct {
    ballast_sending_t sending;
    ballast_name_t name;
    bool by_name; /* we give the lane its addresses */
    ballast_lane_t *lane;
    bool has_answered;
    bool is_withdrawn;             /* so the lane is no longer its member's */
    proxy_conn_rec *conn;          /* the lane's, if it may need a stream's timeout */
    ballast_async_http_t http;     /* zeroes unless the request is an errand */
    ap_conf_vector_t *real_config; /* from ballast_take_over_override() */

    /* As they were before the handler ran. An ErrorDocument has those of its error. */
    int inherited_status;
    const char *inherited_line;
} state_t;

static bool take_lane(ballast_delivery_t *delivery, state_t *state, ballast_result_t *failure)
{
    request_rec *r = delivery->r;
    apr_uint32_t version = state->by_name ? ballast_addresses_version(&state->name, true) : 0;
    if (state->by_name && !version) {
        *failure = BALLAST_RESULT_NO_ADDRESS;
        return false;
    }
    ballast_lane_t *lane = state->lane =
        ballast_lane_borrow(delivery->lanes, r, version, delivery->is_hedge);
    if (!lane) {
        *failure = BALLAST_RESULT_NO_LANE;
        return false;
    }
    ballast_lane_worker_reset(lane->worker, delivery->down_for);
    if (lane->address_version != version) {
        lane->address_version = version;
        lane->address =
            ballast_lane_worker_direct(lane->worker, r, ballast_addresses(r->pool, &state->name));
    }
    return true;
}

static bool open_delivery(ballast_delivery_t *delivery, ballast_result_t *failure)
{
    request_rec *r = delivery->r;
    const ballast_lanes_t *lanes = delivery->lanes;
    if ((delivery->status = ballast_aim_request(r, lanes->pattern, delivery->path)) != OK) {
        *failure = BALLAST_RESULT_LOCAL;
        return false;
    }
    const char *module_name = ballast_scheme_module(lanes->pattern->scheme);
    if (delivery->is_hedge && (!module_name || strcmp(module_name, "mod_proxy_http.c") != 0 ||
                               ballast_goes_through_remote(r, delivery->conf))) {
        *failure = BALLAST_RESULT_LOCAL;
        return false;
    }
    state_t *state = delivery->state = apr_palloc(r->pool, sizeof *state);
    *state = (state_t){
        .name = {delivery->local, delivery->member, lanes->pattern},
        .by_name = lanes->has_name && !ballast_goes_through_remote(r, delivery->conf),
        .inherited_status = r->status,
        .inherited_line = r->status_line,
    };
    if (!take_lane(delivery, state, failure)) {
        return false;
    }
    state->sending = (ballast_sending_t){r,
                                         delivery->conf,
                                         state->lane->worker,
                                         delivery->needs_new_connection,
                                         .plain_script_name = delivery->is_spawned,
                                         .name = delivery->name};
    delivery->stops_quietly = ballast_transport_stops_quietly(state->lane->worker);
    return true;
}

static void return_lane(ballast_delivery_t *delivery)
{
    state_t *state = delivery->state;
    ballast_lane_t *lane = state->lane;
    delivery->sent = lane->worker->s->transferred;
    delivery->received = lane->worker->s->read;
    apr_sockaddr_t *found =
        state->by_name ? ballast_lane_worker_moved(lane->worker, &lane->address) : NULL;
    if (found) {
        ballast_addresses_publish(&state->name, found);
    }
    ballast_lane_return(delivery->lanes, lane);
    state->lane = NULL;
}

static void run_transport(ballast_delivery_t *delivery, state_t *state)
{
    request_rec *r = delivery->r;
    proxy_worker *worker = state->sending.worker;
    bool is_http = ballast_speaks(worker, "mod_proxy_http.c");
    bool is_async =
        is_http && ballast_errand_of(r) && !ballast_goes_through_remote(r, delivery->conf);

    /* This comes first, as it may replace the record of the connection. */
    ballast_prepare_transport(&state->sending);
    proxy_conn_rec *conn = ballast_lane_worker_connection(worker, r->server);
    state->conn = delivery->stream_timeout ? conn : NULL;
    ballast_closable_begin(&delivery->closable, conn);
    if (is_async) {
        ballast_async_http_begin(&state->http, &state->sending);
    }
    ballast_run_transport(&state->sending);
    if (is_async) {
        ballast_async_http_end(&state->http);
    }
}

static void finish_tunnel(ballast_delivery_t *delivery, state_t *state)
{
    int descriptor = state->http.member.bare.fd;
    ballast_closable_move(&delivery->closable, descriptor);
    return_lane(delivery);
    ballast_tunnel_bytes_t bytes = ballast_async_http_finish_tunnel(&state->http);
    delivery->sent += bytes.sent;
    delivery->received += bytes.received;
    ballast_closable_end(&delivery->closable);
    close(descriptor);
}

/* PHP does not end its output with an empty record. If it has no body either, mod_proxy_fcgi passes
 * nothing to the filters. */
static void end_bare_head(const state_t *state)
{
    request_rec *r = state->sending.r;
    if (!state->has_answered && state->sending.status == OK && !r->eos_sent &&
        !r->connection->aborted && ballast_speaks(state->sending.worker, "mod_proxy_fcgi.c")) {
        apr_bucket_brigade *end = apr_brigade_create(r->pool, r->connection->bucket_alloc);
        APR_BRIGADE_INSERT_TAIL(end, apr_bucket_eos_create(end->bucket_alloc));
        ap_pass_brigade(r->output_filters, end);
    }
}

static void send_request(ballast_delivery_t *delivery)
{
    state_t *state = delivery->state;
    request_rec *r = delivery->r;
    state->real_config = ballast_take_over_override(r, state->sending.worker);
    run_transport(delivery, state);
    end_bare_head(state);
    r->per_dir_config = state->real_config ? state->real_config : r->per_dir_config;
    delivery->status = state->sending.status;
    delivery->connect_time = state->http.connect_time;
    if (delivery->status == DECLINED) {
        ap_log_rerror(APLOG_MARK, APLOG_ERR, 0, r,
                      "%s: no module speaks the scheme of %s. Load the mod_proxy_* module for it, "
                      "and mod_ssl for TLS.",
                      BALLAST_LABEL(&delivery->local->plan), delivery->lanes->pattern->name_ex);
        delivery->status = HTTP_INTERNAL_SERVER_ERROR;
    }
    if (state->http.has_tunnel_left) {
        finish_tunnel(delivery, state);
    }
    ballast_closable_end(&delivery->closable);
}

/* Where the name would be noted if it is one that the balancer serves. */
static _Atomic apr_uint64_t *place_of(const ballast_delivery_t *delivery, apr_uint64_t hash)
{
    return &delivery->local->roster->balancer->served_names[hash % BALLAST_SERVED_NAMES];
}

static ballast_head_t read_head(ballast_delivery_t *delivery)
{
    state_t *state = delivery->state;
    request_rec *r = delivery->r;
    state->has_answered = true;
    ballast_head_t head = {
        .status = ballast_status_of_answer(r, state->inherited_status, state->inherited_line)};
    delivery->connect_time = state->http.connect_time;
    delivery->ready = state->sending.ready;
    head.is_overridden = state->real_config && ballast_overrides(state->real_config, head.status);

    if (*delivery->name) {
        ballast_naming_reverse(r, delivery->lanes->pattern, delivery->name);
    }
    const char *name = ballast_name_from_client(&state->sending);
    if (name && ballast_completed_handshake(&state->sending)) {
        *place_of(delivery, ballast_hash(name)) = ballast_hash(name);
    }

    /* An ErrorDocument keeps the status of its error. */
    if (state->real_config && ballast_overrides(state->real_config, state->inherited_status)) {
        r->status = state->inherited_status;
        r->status_line = state->inherited_line;
    }
    return head;
}

/* The connection would keep the timeout, so it is not used again. */
static void begin_stream(ballast_delivery_t *delivery)
{
    state_t *state = delivery->state;
    if (state->conn && state->conn->sock) {
        state->sending.stream_timeout = delivery->stream_timeout;
        apr_socket_timeout_set(state->conn->sock, delivery->stream_timeout);
        state->conn->close = 1;
    }
}

/* A tunnel counts towards max= by keeping its lane. */
static void relay(ballast_delivery_t *delivery)
{
    state_t *state = delivery->state;
    if (state->http.has_started) {
        ballast_async_http_relay(&state->http, delivery->stream_timeout, !delivery->lanes->most);
    }
}

static const ballast_sending_t *sending_of(const ballast_delivery_t *delivery)
{
    return &((const state_t *)delivery->state)->sending;
}

static bool returned_answer(const ballast_delivery_t *delivery)
{
    return sending_of(delivery)->status > OK &&
           ballast_returned_status_of_answer(sending_of(delivery));
}

static ballast_result_t failure_of(const ballast_delivery_t *delivery, bool broken,
                                   apr_interval_time_t waited)
{
    if (((const state_t *)delivery->state)->http.lacked_descriptor) {
        return BALLAST_RESULT_LOCAL;
    }
    ballast_result_t result = ballast_failure_of(sending_of(delivery), broken, waited);
    if (result != BALLAST_RESULT_NAME_REFUSED) {
        return result;
    }

    /* The name cannot be at fault if the balancer serves it. */
    apr_uint64_t name = ballast_hash(ballast_name_from_client(sending_of(delivery)));
    return *place_of(delivery, name) == name ? BALLAST_RESULT_NO_HANDSHAKE : result;
}

static bool reaches_timeout(const ballast_delivery_t *delivery, apr_interval_time_t silence)
{
    return ballast_reaches_timeout(sending_of(delivery), silence);
}

static void withdraw(ballast_delivery_t *delivery)
{
    state_t *state = delivery->state;
    const proxy_conn_rec *conn = state->http.interposer.conn;
    ballast_closable_end(&delivery->closable);
    if (conn->sock) {
        apr_socket_shutdown(conn->sock, APR_SHUTDOWN_READWRITE);
    }
    if (conn->connection) {
        conn->connection->aborted = 1;
    }
    delivery->sent = state->lane->worker->s->transferred;
    state->is_withdrawn = true;
    ballast_lane_return(delivery->lanes, NULL);
}

static void close_delivery(ballast_delivery_t *delivery)
{
    const state_t *state = delivery->state;
    if (state->is_withdrawn) {
        ballast_lane_destroy(state->lane);
    } else if (state->lane) {
        return_lane(delivery);
    }
}

const ballast_transport_t ballast_scheme_handlers = {
    .open = open_delivery,
    .send = send_request,
    .read_head = read_head,
    .begin_stream = begin_stream,
    .relay = relay,
    .withdraw = withdraw,
    .returned_answer = returned_answer,
    .failure = failure_of,
    .reaches_timeout = reaches_timeout,
    .close = close_delivery,
};
