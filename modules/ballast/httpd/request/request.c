#include "httpd/request/request.h"

#include "core/admission.h"
#include "httpd/async/client.h"
#include "httpd/async/errand.h"
#include "httpd/members/members.h"
#include "httpd/members/methods.h"
#include "httpd/mod_proxy/result.h"
#include "httpd/mod_proxy/sizes.h"
#include "httpd/request/affinity.h"
#include "httpd/request/blame.h"
#include "httpd/request/gate.h"
#include "httpd/request/hedge.h"
#include "httpd/request/replay.h"
#include "httpd/request/retry.h"
#include "httpd/request/rewind.h"
#include "httpd/request/screening.h"
#include "httpd/request/state.h"
#include "httpd/request/trail.h"
#include "httpd/spawn/spawn.h"
#include "httpd/tick.h"

#define LOOK_FOR_CLIENT_EVERY apr_time_from_msec(100)
#define READ_CHECKS_EVERY apr_time_from_msec(10)
#define LOG_REFUSALS_EVERY apr_time_from_sec(10)

/* For the log. It is nginx's status for this, which log readers know. */
#define CLIENT_CLOSED_REQUEST 499

/* mod_proxy's own loop cannot retry safely, so it is given this worker, which no transport takes
 * and no error marks. Our scheme handler recognises it and runs all attempts itself. */
static proxy_worker *token;

static int make_token(apr_pool_t *pool, apr_pool_t *log, apr_pool_t *scratch, server_rec *server)
{
    (void)log;
    (void)scratch;
    (void)server;
    token = ballast_dummy_worker(pool, "ballast://any",
                                 PROXY_WORKER_INITIALIZED | PROXY_WORKER_IGNORE_ERRORS);
    return OK;
}

/* Each look takes the balancer's lock, so a long queue of errands looks less often. They are woken
 * when their clients leave. */
static void await_member(const ballast_request_t *request, const ballast_reservation_t *reservation)
{
    ballast_errand_t *errand = ballast_errand_of(request->r);
    if (!errand) {
        ballast_await(reservation, LOOK_FOR_CLIENT_EVERY);
        return;
    }
    apr_interval_time_t left = reservation->deadline - ballast_now();
    apr_interval_time_t pause =
        LOOK_FOR_CLIENT_EVERY + (apr_interval_time_t)reservation->roster->balancer->parked * 500;
    ballast_errand_await_word(errand, &reservation->lease->state, BALLAST_LEASE_WAITING,
                              left < pause ? left : pause);
}

static bool take_member(ballast_attempt_t *attempt)
{
    ballast_request_t *request = attempt->request;
    ballast_reservation_t *reservation = &attempt->reservation;
    if (reservation->lease) {
        reservation->started = ballast_now();
        return true;
    }
    ballast_lease_status_t status = ballast_acquire(reservation);
    apr_time_t start = status == BALLAST_WAIT ? ballast_now() : 0;
    while (status == BALLAST_WAIT) {
        ballast_spawn_demand(request->view->local);
        await_member(request, reservation);
        if (ballast_client_has_left(request->r->connection)) {
            ballast_abandon(reservation);
            reservation->decision.reason = BALLAST_CLIENT_LEFT;
            break;
        }
        status = ballast_acquire(reservation);
    }
    request->queued += start ? ballast_now() - start : 0;
    return status == BALLAST_GRANTED;
}

static void set_variables(const ballast_request_t *request, const char *reason)
{
    request_rec *r = request->r;
    int attempts = request->tried->nelts;
    int queued = (int)apr_time_as_msec(request->queued);
    apr_table_setn(r->subprocess_env, "BALLAST_ATTEMPTS",
                   attempts == 1 ? "1" : apr_itoa(r->pool, attempts));
    apr_table_setn(r->subprocess_env, "BALLAST_REASON", reason);
    apr_table_setn(r->subprocess_env, "BALLAST_QUEUE_MS", queued ? apr_itoa(r->pool, queued) : "0");
}

static const char *advice_on(ballast_reason_t reason)
{
    switch (reason) {
    case BALLAST_NONE_USABLE:
        return "no member is usable. The manager shows why each is out";
    case BALLAST_ROUTE_UNUSABLE:
        return "the session's member is unusable, and nofailover is On";
    case BALLAST_METHOD_REFUSED:
        return "the lbmethod chose none of the usable members";
    case BALLAST_CLIENT_LIMIT:
        return "the client has reached clientlimit";
    case BALLAST_RATE_LIMIT:
        return "the client has reached ratelimit";
    case BALLAST_DISPLACED:
        return "a request of a higher class took its place in the full queue";
    case BALLAST_OUT_OF_LEASES:
        return "the scoreboard has no lease left. Stop and start httpd to size it anew";
    default:
        return "no member came free in time. Add members, or raise maxbusy, maxqueue or "
               "queuetimeout";
    }
}

static int refuse(const ballast_request_t *request)
{
    request_rec *r = request->r;
    ballast_local_balancer_t *local = request->view->local;
    ballast_reason_t reason = request->attempt->reservation.decision.reason;
    set_variables(request, ballast_reason_names[reason]);
    if (reason == BALLAST_ALL_BUSY ||
        (reason >= BALLAST_QUEUE_FULL && reason != BALLAST_RATE_LIMIT)) {
        apr_table_setn(r->err_headers_out, "Retry-After", "1");
    }
    if (reason != BALLAST_CLIENT_LEFT) {
        bool aloud = ballast_is_due(&local->next_refusal_log, LOG_REFUSALS_EVERY);
        ap_log_rerror(APLOG_MARK, aloud ? APLOG_ERR : APLOG_INFO, 0, r,
                      "%s: request refused (%s): %s.", BALLAST_LABEL(&local->plan),
                      ballast_reason_names[reason], advice_on(reason));
    }
    return reason == BALLAST_CLIENT_LIMIT || reason == BALLAST_RATE_LIMIT
               ? HTTP_TOO_MANY_REQUESTS
               : HTTP_SERVICE_UNAVAILABLE;
}

static const char *reason_of_choice(const ballast_attempt_t *attempt)
{
    if (attempt->reservation.criteria.exceptions.tried_count) {
        return attempt->reservation.is_retry ? "retry" : "failover";
    }
    return ballast_reason_names[attempt->reservation.decision.reason];
}

static int send_fallback(ballast_request_t *request)
{
    apr_bucket_brigade *body = request->fallback.body;
    ballast_response_restore(request->r, &request->fallback.head);
    APR_BRIGADE_INSERT_TAIL(body, apr_bucket_eos_create(body->bucket_alloc));
    return ap_pass_brigade(request->r->output_filters, body) == APR_SUCCESS ? OK : DONE;
}

/* Returns the status for httpd. */
static int conclude(ballast_attempt_t *last)
{
    ballast_request_t *request = last->request;
    ballast_result_t result = last->outcome.result;
    int status = last->is_replaced ? HTTP_BAD_GATEWAY : last->status;
    ballast_blame_settle(last);
    if (request->replay.failure == AP_FILTER_ERROR) {
        return AP_FILTER_ERROR;
    }
    const ballast_errand_t *errand = ballast_errand_of(request->r);
    if (errand && errand->client_left && last->gate.state != BALLAST_GATE_OPEN) {
        set_variables(request, ballast_reason_names[BALLAST_CLIENT_LEFT]);
        request->r->status = CLIENT_CLOSED_REQUEST;
        request->r->status_line = NULL;
        return DONE;
    }
    if (status <= OK || (last->outcome.status && !last->is_replaced)) {
        return status;
    }
    if (request->fallback.body && result != BALLAST_RESULT_LOCAL) {
        return send_fallback(request);
    }

    /* httpd makes its own error page, which must carry nothing of a member's answer. */
    ballast_response_restore(request->r, &request->saved);
    return status;
}

static int attempt_until_done(ballast_request_t *request)
{
    if (!take_member(request->attempt)) {
        return refuse(request);
    }
    ballast_request_save(request->r, &request->saved);
    for (;;) {
        ballast_attempt_t *attempt = request->attempt;
        if (!attempt->is_reconnect) {
            APR_ARRAY_PUSH(request->tried, apr_uint64_t) =
                attempt->reservation.decision.member->candidate.id;
        }
        set_variables(request, reason_of_choice(attempt));
        ballast_run_hedged(request);
        attempt = request->attempt;
        ballast_attempt_t *next = ballast_retry_next(attempt);
        if (attempt->reservation.lease) {
            ballast_release(&attempt->reservation, &attempt->outcome);
        }
        if (!next || !take_member(next)) {
            return conclude(attempt);
        }
        ballast_request_restore(request->r, &request->saved);
        ballast_replay_redo_headers(&request->replay);
        request->attempt = next;
    }
}

static bool asks_for_stream(const request_rec *r)
{
    const char *upgrade = apr_table_get(r->headers_in, "Upgrade");
    const char *accepted = apr_table_get(r->headers_in, "Accept");

    /* Some clients offer HTTP/2 or TLS with every request. */
    return (upgrade && ap_cstr_casecmpn(upgrade, "h2", 2) != 0 &&
            ap_cstr_casecmpn(upgrade, "TLS/", 4) != 0) ||
           ballast_is_event_stream(accepted);
}

static ballast_reservation_t first_reservation(const ballast_request_t *request)
{
    request_rec *r = request->r;
    const ballast_view_t *view = request->view;
    const ballast_balancer_settings_t *settings = request->settings;
    ballast_criteria_t criteria = {
        .settings = settings, .method = ballast_view_method(view, settings), .request = r};
    criteria.is_error_page = request->origin != NULL;
    criteria.exceptions.asks_stream = settings->async && asks_for_stream(r);
    ballast_apply_rules(r, view, &criteria);
    ballast_method_prepare(r, view, criteria.method);
    if (criteria.method->wants_key) {
        criteria.key = ballast_request_key(r, view);
    }
    if (*settings->affinitycookie) {
        criteria.affinity = ballast_request_affinity(r, view, settings->affinitycookie);
    }
    if (*settings->stickysession) {
        criteria.session = ballast_session_parse(r->pool, settings, request->path, r->args,
                                                 apr_table_get(r->headers_in, "Cookie"));
    }
    return (ballast_reservation_t){.roster = view->local->roster,
                                   .generation = view->local->plan.ref.generation,
                                   .criteria = criteria,
                                   .parks = ballast_errand_of(r) != NULL};
}

/* A subrequest or an error page is part of a request that has been counted already. The page of one
 * that was over the limit must not reach a member either. */
static bool is_over_rate(const ballast_request_t *request, ballast_reservation_t *reservation)
{
    const ballast_attempt_t *origin = request->origin ? request->origin->attempt : NULL;
    if (origin && origin->reservation.decision.reason == BALLAST_RATE_LIMIT) {
        reservation->decision.reason = BALLAST_RATE_LIMIT;
        return true;
    }
    return *request->settings->ratelimit && !origin && !request->r->main &&
           ballast_is_over_rate(request->r, request->view, reservation);
}

static int balance(void *context)
{
    ballast_request_t *request = context;
    request_rec *r = request->r;
    ballast_local_balancer_t *local = request->view->local;
    request->began = ballast_now();
    ballast_tick_if_threadless();
    if (local->has_checks && ballast_is_due(&local->next_check_reading, READ_CHECKS_EVERY)) {
        ballast_members_exchange(local, false);
    }
    request->settings = ballast_view_settings(r->pool, request->view);
    request->tried = apr_array_make(r->pool, 2, sizeof(apr_uint64_t));
    ballast_attempt_t *first = request->attempt = apr_pcalloc(r->pool, sizeof *first);
    first->request = request;
    first->reservation = first_reservation(request);

    if (is_over_rate(request, &first->reservation)) {
        return refuse(request);
    }
    ballast_lease_t *admission = NULL;
    if (request->settings->clientlimit && !r->main &&
        !(admission = ballast_admit(&first->reservation, r->useragent_ip))) {
        return refuse(request);
    }
    ballast_replay_begin(&request->replay, r, request->settings->replaylimit);
    first->reservation.criteria.unrepeatable = ballast_is_unrepeatable(request);
    first->reservation.criteria.may_be_hedged =
        ballast_may_be_hedged(request, &first->reservation.criteria);
    int status = attempt_until_done(request);
    ballast_trail_end(request, status);
    ballast_replay_end(&request->replay);
    if (admission) {
        ballast_dismiss(&first->reservation, admission);
    }
    return status;
}

/* Each member's transport encodes the path in its own way, so it stays raw until one is chosen. */
static int check_url(request_rec *r, char *url)
{
    if (ap_cstr_casecmpn(url, "balancer:", strlen("balancer:")) != 0) {
        return DECLINED;
    }
    char *rest = url + strlen("balancer:");
    char *name;
    apr_port_t port = 0;
    const char *error = ap_proxy_canon_netloc(r->pool, &rest, NULL, NULL, &name, &port);
    if (error) {
        ap_log_rerror(APLOG_MARK, APLOG_ERR, 0, r, "%s is not a valid balancer URL: %s", url,
                      error);
        return HTTP_BAD_REQUEST;
    }
    r->filename = apr_pstrcat(r->pool, "proxy:" BALANCER_PREFIX, name, "/", rest, NULL);
    return OK;
}

static const ballast_request_t *origin_of(const request_rec *r, const ballast_view_t *view)
{
    for (r = r->prev; r; r = r->prev) {
        const ballast_request_t *earlier = ap_get_module_config(r->request_config, &ballast_module);
        if (earlier && earlier->view->local == view->local && earlier->attempt) {
            return earlier;
        }
    }
    return NULL;
}

static int claim_request(proxy_worker **worker, proxy_balancer **balancer, request_rec *r,
                         proxy_server_conf *conf, char **url)
{
    if (ap_cstr_casecmpn(*url, BALANCER_PREFIX, strlen(BALANCER_PREFIX)) != 0) {
        return DECLINED;
    }
    proxy_balancer *found = ap_proxy_get_balancer(r->pool, conf, *url, 1);
    const ballast_view_t *view = ballast_view_of(found);
    if (!view) {
        return DECLINED;
    }
    const char *name = *url + strlen(BALANCER_PREFIX);
    ballast_request_t *request = apr_pcalloc(r->pool, sizeof *request);
    request->r = r;
    request->conf = conf;
    request->view = view;
    request->origin = origin_of(r, view);
    request->path = name + strcspn(name, "/");
    ap_set_module_config(r->request_config, &ballast_module, request);
    *balancer = found;
    *worker = token;
    return OK;
}

/* mod_proxy calls a second time if a ProxyRemote matched and the first call gave 502. */
static int handle_request(request_rec *r, proxy_worker *worker, proxy_server_conf *conf, char *url,
                          const char *proxy_host, apr_port_t proxy_port)
{
    (void)conf;
    (void)url;
    (void)proxy_host;
    (void)proxy_port;
    if (worker != token) {
        return DECLINED;
    }
    ballast_request_t *request = ap_get_module_config(r->request_config, &ballast_module);
    if (!request->finished) {
        request->finished = true;
        request->status = request->view->configured.async
                              ? ballast_client_serve(r, balance, request)
                              : balance(request);
    }
    return request->status;
}

void ballast_request_register(void)
{
    ballast_client_register();
    ballast_gate_register();
    ballast_replay_register();
    ballast_trail_register();
    proxy_hook_canon_handler(check_url, NULL, NULL, APR_HOOK_FIRST);
    ap_hook_post_config(make_token, NULL, NULL, APR_HOOK_MIDDLE);
    proxy_hook_pre_request(claim_request, NULL, NULL, APR_HOOK_FIRST);
    proxy_hook_scheme_handler(handle_request, NULL, NULL, APR_HOOK_REALLY_FIRST);
}
