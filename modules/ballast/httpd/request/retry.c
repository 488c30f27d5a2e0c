#include "httpd/request/retry.h"

#include "core/values.h"
#include "httpd/request/blame.h"

#include <poll.h>

/* A client that kept an attempt waiting this long may be why the member gave up on it. */
#define CLIENT_STALL apr_time_from_msec(500)

/* A client that has shut its side sooner than this is taken to be waiting for the answer. */
#define CLIENT_PATIENCE apr_time_from_msec(250)

/* Any client can send a name that no certificate has, and must not cost a handshake with every
 * member of a large pool. */
#define MOST_NAME_REFUSALS 7

static ballast_method_kind_t method_kind(const request_rec *r)
{
    switch (r->method_number) {
    case M_GET:
    case M_OPTIONS:
        return BALLAST_METHOD_SAFE;
    case M_PUT:
    case M_DELETE:
    case M_TRACE:
    case M_PROPFIND:
    case M_REPORT:
        return BALLAST_METHOD_IDEMPOTENT;
    default:
        return BALLAST_METHOD_OTHER;
    }
}

bool ballast_is_unrepeatable(const ballast_request_t *request)
{
    return method_kind(request->r) == BALLAST_METHOD_OTHER ||
           !ballast_replay_fits(&request->replay);
}

bool ballast_client_has_left(conn_rec *c)
{
    if (c->aborted || c->master) {
        return c->aborted || c->master->aborted;
    }
    struct pollfd client = {.events = POLLRDHUP};
    apr_socket_t *socket = ap_get_conn_socket(c);
    return socket && apr_os_sock_get(&client.fd, socket) == APR_SUCCESS && poll(&client, 1, 0) == 1;
}

static bool is_listed(const ballast_attempt_t *attempt)
{
    const ballast_balancer_settings_t *settings = attempt->request->settings;
    const char *keyword = ballast_result_keyword(attempt->outcome.result);
    int status = attempt->outcome.status;
    if (keyword) {
        return strstr(settings->retryon, keyword) != NULL;
    }
    return status >= HTTP_OK && (ballast_list_has_status(settings->retryon, status) ||
                                 (ballast_list_has_status(settings->failonstatus, status) &&
                                  strcmp(settings->retryon, "none") != 0));
}

static bool is_condemned(const ballast_attempt_t *attempt)
{
    const ballast_balancer_settings_t *settings = attempt->request->settings;
    ballast_result_t result = attempt->outcome.result;
    if (attempt->reservation.ignores_errors) {
        return false;
    }
    if (ballast_result_is_answer(result)) {
        return ballast_list_has_status(settings->failonstatus, attempt->outcome.status);
    }

    /* mod_proxy_balancer applies failonstatus to mod_proxy's own errors as well. */
    int ours = ballast_result_status(result);
    return (ours == HTTP_GATEWAY_TIME_OUT && settings->failontimeout) ||
           ballast_list_has_status(settings->failonstatus, ours) ||
           ballast_list_has_status(settings->failonstatus, attempt->status);
}

static bool client_has_stalled(const ballast_attempt_t *attempt)
{
    const ballast_replay_t *replay = &attempt->request->replay;
    apr_interval_time_t for_body = replay->client_wait + replay->polled;
    return (for_body > CLIENT_STALL && for_body > attempt->outcome.latency - replay->polled) ||
           (attempt->outcome.result == BALLAST_RESULT_CUT_SHORT &&
            attempt->gate.client_wait > CLIENT_STALL);
}

static ballast_session_kind_t session_of(const ballast_attempt_t *attempt)
{
    if (!attempt->reservation.decision.sticky) {
        return BALLAST_SESSION_NONE;
    }
    return attempt->request->settings->nofailover ? BALLAST_SESSION_BOUND : BALLAST_SESSION_MOVABLE;
}

void ballast_attempt_rule(ballast_attempt_t *attempt, ballast_result_t result)
{
    const ballast_request_t *request = attempt->request;
    ballast_outcome_t *outcome = &attempt->outcome;
    outcome->result = result;
    ballast_request_facts_t facts = {
        .method = method_kind(request->r),
        .replayable = ballast_replay_fits(&request->replay),
        .listed = is_listed(attempt),
        .condemned = is_condemned(attempt),
        .client_stalled = client_has_stalled(attempt),
    };
    conn_rec *c = request->r->connection;
    facts.client_left =
        facts.listed &&
        (outcome->latency > CLIENT_PATIENCE ? ballast_client_has_left(c) : c->aborted);
    attempt->ruling = ballast_rule(result, &facts, session_of(attempt));
    if (attempt->ruling.answer) {
        attempt->status = attempt->ruling.answer;
    }
    ballast_blame_weigh(attempt);
}

/* Whether the ruling calls for another attempt, and the request has any left. */
static bool may_follow(const ballast_attempt_t *attempt)
{
    const ballast_request_t *request = attempt->request;
    apr_int64_t failovers = request->settings->maxattempts;
    switch (attempt->ruling.resend) {
    case BALLAST_RESEND_RECONNECT:
        return !attempt->is_reconnect && !request->r->connection->aborted;
    case BALLAST_RESEND_FAILOVER:
        failovers = failovers == BALLAST_AUTO ? attempt->reservation.member_count - 1 : failovers;
        if (attempt->outcome.result == BALLAST_RESULT_NAME_REFUSED &&
            failovers > MOST_NAME_REFUSALS) {
            failovers = MOST_NAME_REFUSALS;
        }
        return attempt->ruling.move && request->failovers < failovers;
    case BALLAST_RESEND_RETRY:
        return attempt->ruling.move && request->retries < request->settings->retrymax;
    default:
        return false;
    }
}

static ballast_attempt_t *append_attempt(ballast_attempt_t *attempt)
{
    const ballast_request_t *request = attempt->request;
    const ballast_reservation_t *last = &attempt->reservation;
    ballast_attempt_t *next = attempt->next = apr_palloc(request->r->pool, sizeof *next);
    *next = (ballast_attempt_t){
        .request = attempt->request,
        .previous = attempt,
        .is_reconnect = attempt->ruling.resend == BALLAST_RESEND_RECONNECT,
        .reservation = {.roster = last->roster,
                        .generation = last->generation,
                        .criteria = last->criteria,
                        .parks = last->parks,
                        .is_retry = attempt->ruling.resend == BALLAST_RESEND_RETRY,
                        .deadline = last->deadline},
    };
    ballast_criteria_t *criteria = &next->reservation.criteria;
    criteria->exceptions.tried = (const apr_uint64_t *)request->tried->elts;
    criteria->exceptions.tried_count = request->tried->nelts;
    criteria->is_hedge = false;
    if (next->reservation.is_retry) {
        criteria->resent = true;
        criteria->tier = last->tier;
    }
    return next;
}

bool ballast_retry_reserve(ballast_attempt_t *attempt)
{
    if (attempt->gate.state == BALLAST_GATE_OPEN || !may_follow(attempt)) {
        return false;
    }
    ballast_reservation_t *reservation = &append_attempt(attempt)->reservation;
    reservation->impatient = true;
    attempt->is_replaced = ballast_acquire(reservation) == BALLAST_GRANTED;
    return attempt->is_replaced;
}

ballast_attempt_t *ballast_retry_next(ballast_attempt_t *attempt)
{
    ballast_request_t *request = attempt->request;
    bool answered = ballast_result_is_answer(attempt->outcome.result);
    if (answered ? !attempt->is_replaced : !may_follow(attempt)) {
        return NULL;
    }
    ballast_attempt_t *next = answered ? attempt->next : append_attempt(attempt);
    if (!ballast_replay_rewind(&request->replay,
                               ballast_result_is_unsent(attempt->outcome.result))) {
        if (next->reservation.lease) {
            ballast_abandon(&next->reservation);
        }
        return NULL;
    }
    if (next->is_reconnect) {
        next->reservation = attempt->reservation;
        attempt->reservation.lease = NULL;
        ballast_reconnect(&next->reservation);
    }
    request->failovers += attempt->ruling.resend == BALLAST_RESEND_FAILOVER;
    request->retries += attempt->ruling.resend == BALLAST_RESEND_RETRY;
    return next;
}
