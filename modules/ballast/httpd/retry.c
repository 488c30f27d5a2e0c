/* Whose fault a failed attempt was, and whether the request may go to another member. */
#include "httpd/call.h"

#include "core/values.h"

/* An upload that kept an attempt waiting this long may be why the member gave up on it. */
#define STALLED_UPLOAD apr_time_from_msec(500)

bool ballast_is_safe(const request_rec *r)
{
    return r->method_number == M_GET || r->method_number == M_OPTIONS;
}

static bool is_idempotent(const request_rec *r)
{
    return ballast_is_safe(r) || r->method_number == M_PUT || r->method_number == M_DELETE ||
           r->method_number == M_TRACE || r->method_number == M_PROPFIND ||
           r->method_number == M_REPORT;
}

static bool is_condemned(const ballast_attempt_t *attempt)
{
    const ballast_balancer_settings_t *settings = attempt->call->settings;
    if (attempt->end == BALLAST_END_ANSWER) {
        return ballast_list_has_status(settings->failonstatus, attempt->outcome.status);
    }

    /* mod_proxy_balancer applies failonstatus to mod_proxy's own errors as well. */
    return (attempt->end == BALLAST_END_TIMEOUT && settings->failontimeout) ||
           ballast_list_has_status(settings->failonstatus, attempt->status) ||
           ballast_list_has_status(settings->failonstatus, attempt->transport_status);
}

static ballast_verdict_t verdict_on_answer(const ballast_call_t *call, int status)
{
    if ((status >= HTTP_BAD_GATEWAY && status <= HTTP_GATEWAY_TIME_OUT) ||
        (status >= HTTP_INTERNAL_SERVER_ERROR &&
         ballast_list_has_status(call->settings->retryon, status))) {
        return BALLAST_FAILED;
    }
    return status >= HTTP_INTERNAL_SERVER_ERROR ? BALLAST_ERRED : BALLAST_ANSWERED;
}

static const char *reason_for(const ballast_attempt_t *attempt)
{
    if (attempt->end == BALLAST_END_ANSWER) {
        return apr_psprintf(attempt->call->r->pool, "it answered %d", attempt->outcome.status);
    }
    return attempt->end == BALLAST_END_TIMEOUT ? "it timed out" : "it closed the connection";
}

void ballast_retry_conclude(ballast_call_t *call)
{
    if (call->suspect.pending) {
        call->suspect.pending = false;
        ballast_blame(&call->ticket, call->suspect.member, call->suspect.reason);
    }
}

/* A request that fails in the same way on two members would fail anywhere, and counts against
 * neither. So a failure is held back until the next attempt, if there is one, has ended. Under
 * failonstatus the first member is down at once, but the second is still spared. */
static void weigh_against_suspect(ballast_call_t *call, ballast_outcome_t *outcome)
{
    bool failed = outcome->verdict == BALLAST_FAILED || outcome->verdict == BALLAST_CONDEMNED;
    if (failed && call->suspect.reason && strcmp(call->suspect.reason, outcome->reason) == 0) {
        call->suspect.pending = false;
        outcome->verdict = BALLAST_NO_VERDICT;
        return;
    }
    ballast_retry_conclude(call);
    call->suspect.reason = failed ? outcome->reason : NULL;
    if (outcome->verdict == BALLAST_FAILED && !call->ticket.trial) {
        call->suspect.pending = true;
        call->suspect.member = call->ticket.member;
        outcome->verdict = BALLAST_NO_VERDICT;
    }
}

void ballast_attempt_judge(ballast_attempt_t *attempt)
{
    ballast_call_t *call = attempt->call;
    ballast_outcome_t *outcome = &attempt->outcome;
    if (attempt->end == BALLAST_END_UNREACHABLE) {
        outcome->verdict = BALLAST_UNREACHABLE;
        attempt->member_down = true;
        return;
    }
    outcome->verdict = attempt->end == BALLAST_END_ANSWER ? verdict_on_answer(call, outcome->status)
                                                          : BALLAST_FAILED;
    if (is_condemned(attempt) && !call->ticket.ignores_errors) {
        outcome->verdict = BALLAST_CONDEMNED;
        attempt->member_down = true;
    }
    if (outcome->verdict != BALLAST_ANSWERED) {
        outcome->reason = reason_for(attempt);
        if (call->replay.client_wait > STALLED_UPLOAD &&
            call->replay.client_wait > outcome->latency) {
            outcome->verdict = BALLAST_NO_VERDICT;
            attempt->member_down = false;
        }
    }
    weigh_against_suspect(call, outcome);
}

static bool is_listed_for_retry(const ballast_attempt_t *attempt)
{
    const ballast_balancer_settings_t *settings = attempt->call->settings;
    switch (attempt->end) {
    case BALLAST_END_ANSWER:
        return ballast_list_has_status(settings->retryon, attempt->outcome.status) ||
               (ballast_list_has_status(settings->failonstatus, attempt->outcome.status) &&
                strcmp(settings->retryon, "none") != 0);
    case BALLAST_END_TIMEOUT:
        return strstr(settings->retryon, "timeout") && ballast_is_safe(attempt->call->r);
    case BALLAST_END_OTHER:
        return false;
    default:
        return strstr(settings->retryon, attempt->unsent ? "connect" : "reset") != NULL;
    }
}

static bool may_send_again(const ballast_attempt_t *attempt)
{
    const ballast_call_t *call = attempt->call;
    bool bound =
        call->ticket.decision.sticky && (call->settings->nofailover || !attempt->member_down);
    return attempt->gate.state != BALLAST_GATE_OPEN && is_listed_for_retry(attempt) && !bound &&
           call->retries < call->settings->retrymax && is_idempotent(call->r) &&
           ballast_replay_fits(&call->replay) && !call->r->connection->aborted;
}

static bool may_fail_over(const ballast_attempt_t *attempt)
{
    const ballast_call_t *call = attempt->call;
    apr_int64_t most = call->settings->maxattempts;
    bool bound = call->ticket.decision.sticky && attempt->end == BALLAST_END_NO_LANE;
    return is_listed_for_retry(attempt) && !bound &&
           call->failovers < (most == BALLAST_AUTO ? call->ticket.member_count - 1 : most);
}

/* A ticket for the attempt after the current one. */
static ballast_ticket_t next_ticket(const ballast_call_t *call, bool is_retry)
{
    const ballast_ticket_t *last = &call->ticket;
    ballast_ticket_t next = {.roster = last->roster,
                             .generation = last->generation,
                             .wish = last->wish,
                             .is_retry = is_retry,
                             .deadline = last->deadline};
    next.wish.exceptions =
        (ballast_exceptions_t){(const apr_uint32_t *)call->tried->elts, call->tried->nelts};
    if (is_retry) {
        next.wish.resent = true;
        next.wish.lbset = last->lbset;
    }
    return next;
}

bool ballast_retry_reserve(ballast_attempt_t *attempt)
{
    ballast_call_t *call = attempt->call;
    if (attempt->outcome.status == HTTP_SWITCHING_PROTOCOLS || !may_send_again(attempt)) {
        return false;
    }
    call->reserved = next_ticket(call, true);
    call->reserved.impatient = true;
    return ballast_acquire(&call->reserved) == BALLAST_GRANTED;
}

bool ballast_retry_prepare(ballast_attempt_t *attempt)
{
    ballast_call_t *call = attempt->call;
    if (attempt->gate.state == BALLAST_GATE_DROPPED) {
        ballast_fallback_keep(attempt);
        call->ticket = call->reserved;
        call->reserved.lease = NULL;
        attempt->status = HTTP_BAD_GATEWAY;
    } else if (attempt->unsent ? may_fail_over(attempt) : may_send_again(attempt)) {
        call->ticket = next_ticket(call, !attempt->unsent);
    } else {
        return false;
    }
    if (!ballast_replay_rewind(&call->replay, attempt->unsent)) {
        if (call->ticket.lease) {
            ballast_abandon(&call->ticket);
        }
        return false;
    }
    call->failovers += attempt->unsent;
    call->retries += !attempt->unsent;
    return true;
}
