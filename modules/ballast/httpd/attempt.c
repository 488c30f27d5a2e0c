/* One attempt: a lane, the transport, and working out how it ended. */
#include "httpd/call.h"

#include "httpd/keys.h"
#include "httpd/methods.h"
#include "httpd/peers.h"

/* Time that was the member's, rather than the client's. */
static apr_interval_time_t elapsed(const ballast_call_t *call)
{
    return ballast_now() - call->ticket.started - call->replay.client_wait;
}

static void set_variables(const ballast_call_t *call, const proxy_worker *worker)
{
    request_rec *r = call->r;
    apr_table_t *env = r->subprocess_env;
    const ballast_ticket_t *ticket = &call->ticket;
    const ballast_claim_t *claim = ticket->decision.claim;
    apr_table_setn(env, "BALANCER_NAME", call->view->balancer->s->name);
    apr_table_set(env, "BALANCER_WORKER_NAME", worker->s->name_ex);
    apr_table_set(env, "BALANCER_WORKER_ROUTE", ticket->route);
    if (*call->settings->stickysession &&
        (!claim || !*claim->route || strcmp(claim->route, ticket->route) != 0)) {
        apr_table_setn(env, "BALANCER_ROUTE_CHANGED", "1");
    }
    if (claim) {
        apr_table_setn(r->notes, "session-sticky", claim->name);
        apr_table_setn(r->notes, "session-route", claim->route);
        apr_table_setn(env, "BALANCER_SESSION_STICKY", claim->name);
        apr_table_setn(env, "BALANCER_SESSION_ROUTE", claim->route);
    }
}

static bool on_answer(void *context)
{
    ballast_attempt_t *attempt = context;
    ballast_call_t *call = attempt->call;
    attempt->end = BALLAST_END_ANSWER;
    attempt->outcome.status = attempt->outcome.status ? attempt->outcome.status : call->r->status;
    attempt->outcome.latency = elapsed(call);
    ballast_attempt_judge(attempt);
    if (!attempt->gate.ended) {
        ballast_answer_begins(&call->ticket, &attempt->outcome);
    }
    attempt->overridden =
        attempt->real_config && ballast_overrides(attempt->real_config, attempt->outcome.status);
    if (ballast_retry_reserve(attempt)) {
        return true;
    }
    apr_uint64_t member = call->ticket.decision.member->candidate.id;
    if (*call->settings->affinitycookie && call->ticket.wish.affinity != member) {
        ballast_set_affinity(call->r, call->view, call->settings->affinitycookie, member);
    }
    return attempt->overridden;
}

static bool client_ended_it(const ballast_attempt_t *attempt)
{
    const ballast_call_t *call = attempt->call;
    return call->replay.client_failed || attempt->gate.client_failed ||
           call->r->connection->aborted;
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
    if (gate->cut_short && !attempt->member_down) {
        attempt->outcome.verdict = BALLAST_FAILED;
        attempt->outcome.reason = "it cut its answer short";
    }
}

static void end_unanswered(ballast_attempt_t *attempt, const ballast_transport_end_t *end)
{
    int status = attempt->transport_status;
    bool failed = attempt->gate.state == BALLAST_GATE_BROKEN ||
                  status == HTTP_INTERNAL_SERVER_ERROR ||
                  (status >= HTTP_BAD_GATEWAY && status <= HTTP_GATEWAY_TIME_OUT);
    if (end->unreachable) {
        attempt->end = BALLAST_END_UNREACHABLE;
        attempt->unsent = end->unsent;
        attempt->outcome.reason = end->unreachable;
        attempt->status = end->unsent ? HTTP_SERVICE_UNAVAILABLE : HTTP_BAD_GATEWAY;
    } else if (failed && !client_ended_it(attempt)) {
        attempt->end = end->timed_out ? BALLAST_END_TIMEOUT : BALLAST_END_RESET;
        attempt->status = end->timed_out ? HTTP_GATEWAY_TIME_OUT : HTTP_BAD_GATEWAY;
    } else {
        attempt->end = BALLAST_END_OTHER;
        attempt->status = attempt->gate.state == BALLAST_GATE_BROKEN ? HTTP_BAD_GATEWAY : status;
        return;
    }
    attempt->outcome.failed = true;
    attempt->outcome.latency = elapsed(attempt->call);
    ballast_attempt_judge(attempt);
}

/* httpd takes any other status in the request for an error within an error. */
static void leave_page_to_httpd(ballast_attempt_t *attempt, int status)
{
    request_rec *r = attempt->call->r;
    attempt->status = status;
    r->status = HTTP_OK;
    r->status_line = NULL;
    ballast_forget_end_of_response(r);
}

static void work_out_end(ballast_attempt_t *attempt, const proxy_worker *worker)
{
    ballast_call_t *call = attempt->call;
    request_rec *r = call->r;
    int status = attempt->status = attempt->transport_status;
    if (attempt->gate.state == BALLAST_GATE_OPEN) {
        end_passed_answer(attempt);
        return;
    }
    if (attempt->gate.state == BALLAST_GATE_DROPPED) {
        if (!call->reserved.lease) {
            attempt->gate.state = BALLAST_GATE_OPEN;
            leave_page_to_httpd(attempt, attempt->outcome.status);
        }
        return;
    }
    if (status == DECLINED) {
        ap_log_rerror(
            APLOG_MARK, APLOG_ERR, 0, r,
            "%s: no module speaks the scheme of %s. Load the mod_proxy_* module for it, and "
            "mod_ssl for TLS.",
            BALLAST_LABEL(&call->view->local->plan), worker->s->name_ex);
        attempt->status = HTTP_INTERNAL_SERVER_ERROR;
        return;
    }

    ballast_transport_end_t end = ballast_transport_end(r, worker, status, elapsed(call));

    /* mod_proxy_http loses the answer of a member that declines a body of known length. */
    if (call->replay.declined_with >= HTTP_MULTIPLE_CHOICES && status > OK && !end.overridden) {
        status = call->replay.declined_with;
        end.overridden = true;
        leave_page_to_httpd(attempt, status);
    }
    if (end.overridden && status > OK) {
        attempt->outcome.status = status;
        attempt->gate.state = on_answer(attempt) ? BALLAST_GATE_DROPPED : BALLAST_GATE_OPEN;
    } else if (attempt->gate.state == BALLAST_GATE_SHUT && (status == OK || status == DONE)) {
        /* The transport answered past the gate, as with an internal redirect. */
        attempt->gate.state = BALLAST_GATE_OPEN;
        on_answer(attempt);
    } else {
        end_unanswered(attempt, &end);
    }
}

static void send_over(ballast_attempt_t *attempt, ballast_lane_t *lane)
{
    ballast_call_t *call = attempt->call;
    request_rec *r = call->r;
    proxy_worker *worker = &lane->worker;
    ballast_lane_worker_reset(worker, call->ticket.down_for);
    set_variables(call, worker);
    attempt->status = ballast_aim_request(r, worker, call->path);
    if (attempt->status != OK) {
        return;
    }

    attempt->gate = (ballast_gate_t){.on_answer = on_answer,
                                     .context = attempt,
                                     .may_cut = ballast_transport_stops_quietly(worker)};
    ballast_gate_insert(&attempt->gate, r);
    attempt->real_config = ballast_take_over_override(r, worker);
    attempt->transport_status = ballast_run_transport(r, worker, call->conf, !ballast_is_safe(r));
    r->per_dir_config = attempt->real_config ? attempt->real_config : r->per_dir_config;
    ballast_gate_remove(&attempt->gate);
    work_out_end(attempt, worker);

    /* Some transports count less than passed our filters; mod_proxy_http2 counts no answer. */
    apr_off_t sent = attempt->unsent ? 0 : call->replay.delivered;
    attempt->outcome.sent =
        (apr_uint64_t)(worker->s->transferred > sent ? worker->s->transferred : sent);
    attempt->outcome.received =
        (apr_uint64_t)(worker->s->read > attempt->gate.bytes ? worker->s->read
                                                             : attempt->gate.bytes);
}

void ballast_attempt_run(ballast_attempt_t *attempt, ballast_call_t *call)
{
    ballast_ticket_t *ticket = &call->ticket;
    ballast_member_t *member = ticket->decision.member;
    *attempt = (ballast_attempt_t){.call = call, .end = BALLAST_END_OTHER};
    if (ticket->decision.sticky) {
        ballast_method_note_sticky(call->r, member);
    }

    ballast_lanes_t *lanes = ballast_peer_lanes(member);
    ballast_lane_t *lane = lanes ? ballast_lane_borrow(lanes, call->r->server) : NULL;
    if (lane) {
        send_over(attempt, lane);
        ballast_lane_return(lanes, lane);
    } else {
        ap_log_rerror(APLOG_MARK, APLOG_ERR, 0, call->r,
                      "%s: no connection to %s came free in time. Raise its max= or acquire=.",
                      BALLAST_LABEL(&call->view->local->plan), member->url);
        attempt->end = BALLAST_END_NO_LANE;
        attempt->unsent = true;
        attempt->status = HTTP_SERVICE_UNAVAILABLE;
    }
    ballast_release(ticket, &attempt->outcome);
}
