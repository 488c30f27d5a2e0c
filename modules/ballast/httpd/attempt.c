#include "httpd/attempt.h"

#include "core/values.h"
#include "httpd/addresses.h"
#include "httpd/blame.h"
#include "httpd/cookie.h"
#include "httpd/keys.h"
#include "httpd/members.h"
#include "httpd/methods.h"
#include "httpd/retry.h"

/* Time that was the member's, rather than the client's. */
static apr_interval_time_t elapsed(const ballast_attempt_t *attempt)
{
    return ballast_now() - attempt->reservation.started - attempt->request->replay.client_wait;
}

static void set_variables(const ballast_attempt_t *attempt, const proxy_worker_shared *member)
{
    const ballast_request_t *request = attempt->request;
    request_rec *r = request->r;
    apr_table_t *env = r->subprocess_env;
    const ballast_reservation_t *reservation = &attempt->reservation;
    const ballast_claim_t *claim = reservation->decision.claim;
    apr_table_setn(env, "BALANCER_NAME", request->view->balancer->s->name);
    apr_table_set(env, "BALANCER_WORKER_NAME", member->name_ex);
    apr_table_set(env, "BALANCER_WORKER_ROUTE", reservation->route);
    if (*request->settings->stickysession &&
        (!claim || !*claim->route || strcmp(claim->route, reservation->route) != 0)) {
        apr_table_setn(env, "BALANCER_ROUTE_CHANGED", "1");
    }
    if (claim) {
        apr_table_setn(r->notes, "session-sticky", claim->name);
        apr_table_setn(r->notes, "session-route", claim->route);
        apr_table_setn(env, "BALANCER_SESSION_STICKY", claim->name);
        apr_table_setn(env, "BALANCER_SESSION_ROUTE", claim->route);
    }
}

static ballast_result_t result_of_status(const ballast_request_t *request, int status)
{
    if (status < HTTP_INTERNAL_SERVER_ERROR) {
        return BALLAST_RESULT_ANSWERED;
    }
    return (status >= HTTP_BAD_GATEWAY && status <= HTTP_GATEWAY_TIME_OUT) ||
                   ballast_list_has_status(request->settings->retryon, status)
               ? BALLAST_RESULT_UNAVAILABLE
               : BALLAST_RESULT_ERROR;
}

/* Only a member that has served a client gets to keep it. An ErrorDocument serves no one. */
static void pin_client(ballast_attempt_t *attempt)
{
    const ballast_request_t *request = attempt->request;
    apr_uint64_t member = attempt->reservation.decision.member->candidate.id;
    if (!*request->settings->affinitycookie || attempt->reservation.criteria.affinity == member ||
        attempt->ruling.verdict != BALLAST_ANSWERED || request->saved.status != HTTP_OK ||
        request->r->main ||
        ballast_list_has_status(request->settings->retryon, attempt->outcome.status)) {
        return;
    }
    const char *cookie =
        ballast_affinity_cookie(request->r, request->view, request->settings, member);
    if (attempt->outcome.status == HTTP_SWITCHING_PROTOCOLS) {
        attempt->gate.upgrade_cookie = cookie;
    } else {
        ballast_cookie_attach(request->r, request->settings->affinitycookie, cookie);
    }
}

static void take_answer(ballast_attempt_t *attempt, int status)
{
    attempt->outcome.status = status;
    attempt->outcome.latency = elapsed(attempt);
    ballast_attempt_rule(attempt, result_of_status(attempt->request, status));
    if (!attempt->gate.ended || attempt->ruling.resend) {
        ballast_answer_begins(&attempt->reservation, &attempt->outcome);
    }
    if (!ballast_retry_reserve(attempt)) {
        ballast_blame_settle(attempt);
    }
}

/* Whether ProxyErrorOverride replaces the answer, and that has been left to us. */
static bool is_ours_to_override(const ballast_attempt_t *attempt)
{
    return attempt->real_config && ballast_overrides(attempt->real_config, attempt->outcome.status);
}

static bool on_answer(void *context)
{
    ballast_attempt_t *attempt = context;
    const ballast_saved_t *before = &attempt->request->saved;
    take_answer(attempt,
                ballast_status_of_answer(attempt->request->r, before->status, before->status_line));
    if (attempt->is_replaced || is_ours_to_override(attempt)) {
        return true;
    }
    if (attempt->real_config && ballast_overrides(attempt->real_config, before->status)) {
        /* An ErrorDocument keeps the status of its error. */
        attempt->request->r->status = before->status;
        attempt->request->r->status_line = before->status_line;
    }
    pin_client(attempt);
    return false;
}

static bool client_ended_it(const ballast_attempt_t *attempt)
{
    const ballast_request_t *request = attempt->request;
    return request->replay.client_failed || attempt->gate.client_failed ||
           request->r->connection->aborted;
}

/* A transport may give up halfway without saying so to the client, or with a status that httpd
 * would append to the body. */
static void end_passed_answer(ballast_attempt_t *attempt, const ballast_sending_t *sending)
{
    ballast_gate_t *gate = &attempt->gate;
    if (client_ended_it(attempt)) {
        attempt->status = attempt->status > OK ? DONE : attempt->status;
        return;
    }
    if (!gate->ended && attempt->status != OK && attempt->status != DONE) {
        ballast_gate_abort(gate);
        attempt->status = DONE;
    }
    if (gate->cut_short && attempt->ruling.verdict < BALLAST_FAILED) {
        bool quiet = ballast_reaches_timeout(sending, ballast_now() - gate->last_passed);
        ballast_attempt_rule(attempt, quiet ? BALLAST_RESULT_WENT_QUIET : BALLAST_RESULT_CUT_SHORT);
    }
}

/* httpd takes any other status in the request for an error within an error. */
static void leave_page_to_httpd(ballast_attempt_t *attempt, int status)
{
    request_rec *r = attempt->request->r;
    attempt->status = status;
    r->status = HTTP_OK;
    r->status_line = NULL;
    ballast_forget_end_of_response(r);
}

static void end_dropped_answer(ballast_attempt_t *attempt)
{
    ballast_request_t *request = attempt->request;
    const ballast_gate_t *gate = &attempt->gate;
    if (!attempt->is_replaced) {
        leave_page_to_httpd(attempt, attempt->outcome.status);
        return;
    }

    /* mod_proxy_http2 marks the end of a body only by returning. */
    bool ended = gate->ended || (!gate->may_cut && attempt->status == OK);
    if (gate->dropped && ended && !gate->cut_short && !is_ours_to_override(attempt)) {
        request->fallback.body = gate->dropped;
        ballast_request_save(request->r, &request->fallback.head);
    }
}

static void end_unanswered(ballast_attempt_t *attempt, const ballast_sending_t *sending)
{
    const ballast_replay_t *replay = &attempt->request->replay;
    bool broken = attempt->gate.state == BALLAST_GATE_BROKEN;
    attempt->outcome.latency = elapsed(attempt);
    ballast_result_t result = ballast_failure_of(sending, broken, attempt->outcome.latency);
    if (client_ended_it(attempt) && !ballast_result_is_unsent(result) &&
        result != BALLAST_RESULT_VANISHED) {
        result = BALLAST_RESULT_LOCAL;
    }

    /* A member may close the connection on an upload that it does not want. */
    bool mid_upload = replay->delivered && !replay->ended;
    if (result == BALLAST_RESULT_RESET && !mid_upload &&
        ballast_is_still_dropping(&attempt->reservation)) {
        result = BALLAST_RESULT_RESET_AGAIN;
    }
    ballast_attempt_rule(attempt, result);
    if (broken && result == BALLAST_RESULT_LOCAL) {
        attempt->status = HTTP_BAD_GATEWAY;
    } else if (result == BALLAST_RESULT_WENT_QUIET) {
        attempt->status = HTTP_GATEWAY_TIME_OUT;
    }
}

/* Nothing has come through the gate. */
static void end_without_body(ballast_attempt_t *attempt, const ballast_sending_t *sending)
{
    ballast_request_t *request = attempt->request;
    int status = attempt->status;
    if (status == DECLINED) {
        ap_log_rerror(APLOG_MARK, APLOG_ERR, 0, request->r,
                      "%s: no module speaks the scheme of %s. Load the mod_proxy_* module for it, "
                      "and mod_ssl for TLS.",
                      BALLAST_LABEL(&request->view->local->plan), sending->worker->s->name_ex);
        attempt->status = HTTP_INTERNAL_SERVER_ERROR;
    } else if (status > OK && ballast_returned_status_of_answer(sending)) {
        take_answer(attempt, status);
    } else if (status > OK && request->replay.declined_with >= HTTP_MULTIPLE_CHOICES) {
        /* mod_proxy_http loses the answer of a member that declines a body of known length. */
        leave_page_to_httpd(attempt, request->replay.declined_with);
        take_answer(attempt, attempt->status);
    } else if (attempt->gate.state == BALLAST_GATE_SHUT && (status == OK || status == DONE)) {
        /* The transport answered past the gate, as with an internal redirect. */
        attempt->gate.state = BALLAST_GATE_OPEN;
        take_answer(attempt, request->r->status);
    } else {
        end_unanswered(attempt, sending);
    }
}

/* Some transports count less than passed our filters; mod_proxy_http2 counts no answer. */
static void count_bytes(ballast_attempt_t *attempt, const proxy_worker_shared *counted)
{
    ballast_outcome_t *outcome = &attempt->outcome;
    apr_off_t sent =
        ballast_result_is_unsent(outcome->result) ? 0 : attempt->request->replay.delivered;
    apr_off_t received = attempt->gate.bytes;
    outcome->sent = (apr_uint64_t)(counted->transferred > sent ? counted->transferred : sent);
    outcome->received = (apr_uint64_t)(counted->read > received ? counted->read : received);
}

static void send_over(ballast_attempt_t *attempt, proxy_worker *worker)
{
    ballast_request_t *request = attempt->request;
    request_rec *r = request->r;
    ballast_sending_t sending = {
        .r = r,
        .conf = request->conf,
        .worker = worker,
        .needs_new_connection = attempt->is_reconnect || attempt->reservation.needs_new_connection,
    };
    attempt->gate = (ballast_gate_t){.on_answer = on_answer,
                                     .context = attempt,
                                     .may_cut = ballast_transport_stops_quietly(worker)};
    ballast_lane_worker_reset(worker, attempt->reservation.down_for);
    ballast_gate_insert(&attempt->gate, r);
    attempt->real_config = ballast_take_over_override(r, worker);
    ballast_run_transport(&sending);
    r->per_dir_config = attempt->real_config ? attempt->real_config : r->per_dir_config;
    ballast_gate_remove(&attempt->gate);

    attempt->status = sending.status;
    if (attempt->gate.state == BALLAST_GATE_OPEN) {
        end_passed_answer(attempt, &sending);
    } else if (attempt->gate.state == BALLAST_GATE_DROPPED) {
        end_dropped_answer(attempt);
    } else {
        end_without_body(attempt, &sending);
    }
    count_bytes(attempt, worker->s);
}

static void end_without_lane(ballast_attempt_t *attempt)
{
    const ballast_request_t *request = attempt->request;
    ap_log_rerror(APLOG_MARK, APLOG_ERR, 0, request->r,
                  "%s: no connection to %s came free in time. Raise its max= or acquire=.",
                  BALLAST_LABEL(&request->view->local->plan),
                  attempt->reservation.decision.member->url);
    ballast_attempt_rule(attempt, BALLAST_RESULT_NO_LANE);
}

static void send_to(ballast_attempt_t *attempt, ballast_lanes_t *lanes)
{
    ballast_request_t *request = attempt->request;
    request_rec *r = request->r;
    ballast_name_t name = {request->view->local, attempt->reservation.member, lanes->pattern};
    bool by_name = lanes->has_name && !ballast_goes_through_remote(r, request->conf);
    apr_uint32_t version = by_name ? ballast_addresses_version(&name, true) : 0;
    if (by_name && !version) {
        ballast_attempt_rule(attempt, BALLAST_RESULT_NO_ADDRESS);
        return;
    }

    /* Nor is the time of a lookup the member's. */
    attempt->reservation.started = by_name ? ballast_now() : attempt->reservation.started;
    ballast_lane_t *lane = ballast_lane_borrow(lanes, r->server, version);
    if (!lane) {
        end_without_lane(attempt);
        return;
    }
    if (lane->address_version != version) {
        lane->address_version = version;
        lane->address =
            ballast_lane_worker_direct(&lane->worker, r, ballast_addresses(r->pool, &name));
    }
    send_over(attempt, &lane->worker);
    apr_sockaddr_t *found =
        by_name ? ballast_lane_worker_moved(&lane->worker, &lane->address) : NULL;
    if (found) {
        ballast_addresses_publish(&name, found);
    }
    ballast_lane_return(lanes, lane);
}

void ballast_attempt_run(ballast_attempt_t *attempt)
{
    ballast_request_t *request = attempt->request;
    ballast_member_t *member = attempt->reservation.decision.member;
    if (attempt->reservation.decision.sticky && !attempt->is_reconnect) {
        ballast_method_note_sticky(request->r, member);
    }
    ballast_lanes_t *lanes = ballast_member_lanes(member);
    if (!lanes) {
        end_without_lane(attempt);
        return;
    }
    set_variables(attempt, lanes->pattern);
    attempt->status = ballast_aim_request(request->r, lanes->pattern, request->path);
    if (attempt->status == OK) {
        send_to(attempt, lanes);
    }
}
