#include "httpd/request/attempt.h"

#include "core/values.h"
#include "httpd/async/errand.h"
#include "httpd/members/members.h"
#include "httpd/members/methods.h"
#include "httpd/mod_proxy/result.h"
#include "httpd/request/affinity.h"
#include "httpd/request/blame.h"
#include "httpd/request/cookie.h"
#include "httpd/request/retry.h"
#include "httpd/request/trail.h"
#include "httpd/transport/scheme_handlers.h"

/* A body that still comes this long after its head is a download or a stream, and has not stalled.
 */
#define FLOWS_AFTER apr_time_from_sec(1)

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

ballast_result_t ballast_result_of_status(const ballast_request_t *request, int status)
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
    apr_time_t ready = attempt->delivery.ready;
    apr_interval_time_t setup_time = ready ? attempt->outcome.latency - (ballast_now() - ready) : 0;
    attempt->outcome.setup_time = setup_time > 0 ? setup_time : 0;
    ballast_attempt_rule(attempt, ballast_result_of_status(attempt->request, status));
    if (!attempt->gate.ended || attempt->ruling.resend) {
        ballast_answer_begins(&attempt->reservation, &attempt->outcome);
    }
    if (!ballast_retry_reserve(attempt)) {
        ballast_blame_settle(attempt);
    }
}

/* An answer that promises a length and is no event stream has no reason to go quiet. */
static bool is_stream(const request_rec *r)
{
    return !apr_table_get(r->headers_out, "Content-Length") ||
           ballast_is_event_stream(r->content_type);
}

static bool is_endless(const ballast_attempt_t *attempt, int status)
{
    return !attempt->gate.ended &&
           (status == HTTP_SWITCHING_PROTOCOLS ||
            (status == HTTP_OK && ballast_is_event_stream(attempt->request->r->content_type)));
}

static void note_connect(ballast_attempt_t *attempt)
{
    request_rec *r = attempt->request->r;
    apr_interval_time_t time = attempt->outcome.connect_time = attempt->delivery.connect_time;
    if (time) {
        apr_table_setn(r->subprocess_env, "BALLAST_CONNECT_US",
                       apr_psprintf(r->pool, "%" APR_TIME_T_FMT, time));
    }
}

static bool on_answer(void *context)
{
    ballast_attempt_t *attempt = context;
    ballast_head_t head = attempt->transport->read_head(&attempt->delivery);
    attempt->is_overridden = head.is_overridden;
    attempt->is_stream = is_stream(attempt->request->r);
    attempt->outcome.is_endless = is_endless(attempt, head.status);
    attempt->outcome.is_stream = attempt->outcome.is_endless && attempt->request->settings->async;
    note_connect(attempt);
    ballast_trail_stop_clock(attempt);
    take_answer(attempt, head.status);
    if (attempt->is_replaced || attempt->is_overridden) {
        return true;
    }
    pin_client(attempt);
    ballast_trail_answer_passes(attempt);
    if (attempt->outcome.is_stream) {
        attempt->transport->begin_stream(&attempt->delivery);
    }
    return false;
}

static void on_upgraded(void *context)
{
    ballast_attempt_t *attempt = context;
    attempt->transport->relay(&attempt->delivery);
}

static void on_more(void *context)
{
    ballast_attempt_t *attempt = context;
    if (!attempt->outcome.is_endless && elapsed(attempt) > attempt->outcome.latency + FLOWS_AFTER) {
        attempt->outcome.is_endless = true;
        ballast_answer_flows(&attempt->reservation);
    }
}

static bool client_ended_it(const ballast_attempt_t *attempt)
{
    const ballast_request_t *request = attempt->request;
    return request->replay.failure || attempt->gate.client_failed ||
           request->r->connection->aborted;
}

/* A transport may give up halfway without saying so to the client, or with a status that httpd
 * would append to the body. */
static void end_passed_answer(ballast_attempt_t *attempt)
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
        bool quiet = attempt->is_stream &&
                     attempt->transport->reaches_timeout(&attempt->delivery,
                                                         ballast_now() - gate->last_passed);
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
    if (gate->dropped && ended && !gate->cut_short && !attempt->is_overridden) {
        request->fallback.body = gate->dropped;
        ballast_request_save(request->r, &request->fallback.head);
    }
}

static void end_unanswered(ballast_attempt_t *attempt)
{
    bool broken = attempt->gate.state == BALLAST_GATE_BROKEN;
    attempt->outcome.latency = elapsed(attempt);
    ballast_result_t result =
        attempt->transport->failure(&attempt->delivery, broken, attempt->outcome.latency);
    if (client_ended_it(attempt) && !ballast_result_is_unsent(result) &&
        result != BALLAST_RESULT_VANISHED) {
        const ballast_errand_t *errand = ballast_errand_of(attempt->request->r);
        attempt->outcome.was_deserted = errand && errand->client_left;
        result = BALLAST_RESULT_LOCAL;
    }

    if (result == BALLAST_RESULT_RESET && ballast_is_still_dropping(&attempt->reservation)) {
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
static void end_without_body(ballast_attempt_t *attempt)
{
    ballast_request_t *request = attempt->request;
    int status = attempt->status;
    if (attempt->transport->returned_answer(&attempt->delivery)) {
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
        end_unanswered(attempt);
    }
}

/* An answer that had begun keeps its ruling, and the client sees it cut off. */
static void end_closed(ballast_attempt_t *attempt)
{
    ballast_gate_t *gate = &attempt->gate;
    if (gate->state != BALLAST_GATE_OPEN) {
        attempt->outcome.latency = elapsed(attempt);
        ballast_attempt_rule(attempt, BALLAST_RESULT_CLOSED);
        return;
    }
    if (!gate->ended) {
        ballast_gate_abort(gate);
    }
    attempt->status = gate->ended && attempt->status == OK ? OK : DONE;
}

/* Some transports count less than passed our filters; mod_proxy_http2 counts no answer. */
static void count_bytes(ballast_attempt_t *attempt)
{
    const ballast_delivery_t *counted = &attempt->delivery;
    ballast_outcome_t *outcome = &attempt->outcome;
    apr_off_t sent =
        ballast_result_is_unsent(outcome->result) ? 0 : attempt->request->replay.delivered;
    apr_off_t received = attempt->gate.bytes;
    outcome->sent = (apr_uint64_t)(counted->sent > sent ? counted->sent : sent);
    outcome->received = (apr_uint64_t)(counted->received > received ? counted->received : received);
}

static void send_request(ballast_attempt_t *attempt)
{
    ballast_delivery_t *delivery = &attempt->delivery;

    /* Looking up a name is not the member's time. */
    if (delivery->lanes->has_name) {
        attempt->reservation.started = ballast_now();
    }
    if (delivery->is_hedge) {
        ballast_hedge_begins(&attempt->reservation);
    }
    attempt->gate = (ballast_gate_t){.on_answer = on_answer,
                                     .on_upgraded = on_upgraded,
                                     .on_more = attempt->reservation.is_observed ? on_more : NULL,
                                     .context = attempt,
                                     .may_cut = delivery->stops_quietly,
                                     .is_closed = &delivery->closable.is_closed,
                                     .reads_client = &attempt->request->replay.is_reading};
    ballast_gate_insert(&attempt->gate, delivery->r);
    ballast_trail_start_clock();
    attempt->request->replay.lease = attempt->reservation.lease;
    attempt->transport->send(delivery);
    attempt->request->replay.lease = NULL;
    ballast_gate_remove(&attempt->gate);

    attempt->status = delivery->status;
    if (attempt->is_withdrawn) {
        attempt->transport->close(delivery);
        return;
    }
    if (delivery->closable.is_closed && attempt->gate.state != BALLAST_GATE_DROPPED) {
        end_closed(attempt);
    } else if (attempt->gate.state == BALLAST_GATE_OPEN) {
        end_passed_answer(attempt);
    } else if (attempt->gate.state == BALLAST_GATE_DROPPED) {
        end_dropped_answer(attempt);
    } else {
        ballast_trail_stop_clock(attempt);
        end_without_body(attempt);
    }
    attempt->transport->close(delivery);
    count_bytes(attempt);
}

static void end_unopened(ballast_attempt_t *attempt, ballast_result_t result)
{
    const ballast_request_t *request = attempt->request;
    if (result == BALLAST_RESULT_NO_LANE && !attempt->reservation.criteria.is_hedge) {
        ap_log_rerror(APLOG_MARK, APLOG_ERR, 0, request->r,
                      "%s: no connection to %s came free in time. Raise its max= or acquire=.",
                      BALLAST_LABEL(&request->view->local->plan),
                      attempt->reservation.decision.member->url);
    }
    attempt->status = attempt->delivery.status;
    attempt->outcome.latency = elapsed(attempt);
    ballast_attempt_rule(attempt, result);
}

void ballast_attempt_withdraw(ballast_attempt_t *attempt, ballast_result_t result, int status)
{
    attempt->is_withdrawn = true;
    attempt->transport->withdraw(&attempt->delivery);
    result = attempt->delivery.closable.is_closed ? BALLAST_RESULT_CLOSED : result;
    attempt->outcome.status = status;
    attempt->outcome.latency = elapsed(attempt);
    attempt->outcome.was_outrun = result == BALLAST_RESULT_LOCAL;
    attempt->outcome.sent = (apr_uint64_t)attempt->delivery.sent;
    ballast_attempt_rule(attempt, result);
    ballast_release(&attempt->reservation, &attempt->outcome);
}

void ballast_attempt_run(ballast_attempt_t *attempt)
{
    const ballast_request_t *request = attempt->request;
    const ballast_reservation_t *reservation = &attempt->reservation;
    ballast_member_t *member = reservation->decision.member;
    if (reservation->decision.sticky && !attempt->is_reconnect) {
        ballast_method_note_sticky(request->r, member);
    }
    attempt->url = apr_pstrndup(request->r->pool, member->url, sizeof member->url - 1);
    attempt->transport = &ballast_scheme_handlers;
    attempt->delivery = (ballast_delivery_t){
        .r = request->r,
        .conf = request->conf,
        .local = request->view->local,
        .member = reservation->member,
        .lanes = ballast_member_lanes(request->view->local, member),
        .path = request->path,
        .name = reservation->name,
        .needs_new_connection = attempt->is_reconnect || reservation->needs_new_connection,
        .is_spawned = member->source == BALLAST_SOURCE_SPAWN,
        .stream_timeout = request->settings->async ? reservation->stream_timeout : 0,
        .is_hedge = reservation->criteria.is_hedge,
        .down_for = reservation->down_for,
        .closable = {.r = request->r, .lease = reservation->lease},
    };
    ballast_result_t failure = BALLAST_RESULT_NO_LANE;
    if (attempt->delivery.lanes) {
        set_variables(attempt, attempt->delivery.lanes->pattern);
    }
    if (attempt->delivery.lanes && attempt->transport->open(&attempt->delivery, &failure)) {
        send_request(attempt);
    } else {
        end_unopened(attempt, failure);
    }
}
