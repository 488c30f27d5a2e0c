#include "httpd/request.h"

#include "httpd/attempt.h"
#include "httpd/blame.h"
#include "httpd/keys.h"
#include "httpd/methods.h"
#include "httpd/peers.h"
#include "httpd/retry.h"
#include "httpd/spawn.h"
#include "httpd/tick.h"

#define LOOK_FOR_CLIENT_EVERY apr_time_from_msec(100)
#define READ_CHECKS_EVERY apr_time_from_msec(10)
#define LOG_REFUSALS_EVERY apr_time_from_sec(10)

/* mod_proxy's own loop cannot retry safely, so it is given this worker, which no transport takes
 * and no error marks. Our scheme handler recognises it and runs all attempts itself. */
static proxy_worker_shared token_shared = {
    .name_ex = "balancer:",
    .status = PROXY_WORKER_INITIALIZED | PROXY_WORKER_IGNORE_ERRORS,
};
static proxy_worker token = {.s = &token_shared, .local_status = PROXY_WORKER_INITIALIZED};

/* True for at most one caller in each `interval`. */
static bool is_due(_Atomic apr_time_t *next, apr_interval_time_t interval)
{
    apr_time_t now = ballast_now();
    apr_time_t due = *next;
    return now >= due && atomic_compare_exchange_strong(next, &due, now + interval);
}

static bool take_member(ballast_attempt_t *attempt)
{
    ballast_call_t *call = attempt->call;
    ballast_ticket_t *ticket = &attempt->ticket;
    if (ticket->lease) {
        ticket->started = ballast_now();
        return true;
    }
    ballast_answer_t answer = ballast_acquire(ticket);
    apr_time_t start = answer == BALLAST_WAIT ? ballast_now() : 0;
    while (answer == BALLAST_WAIT) {
        ballast_spawn_demand(call->view->local);
        ballast_await(ticket, LOOK_FOR_CLIENT_EVERY);
        if (ballast_client_has_left(call->r->connection)) {
            ballast_abandon(ticket);
            ticket->decision.ground = BALLAST_CLIENT_LEFT;
            break;
        }
        answer = ballast_acquire(ticket);
    }
    call->queued += start ? ballast_now() - start : 0;
    return answer == BALLAST_GRANTED;
}

static void set_variables(const ballast_call_t *call, const char *reason)
{
    request_rec *r = call->r;
    int attempts = call->tried->nelts;
    int queued = (int)apr_time_as_msec(call->queued);
    apr_table_setn(r->subprocess_env, "BALLAST_ATTEMPTS",
                   attempts == 1 ? "1" : apr_itoa(r->pool, attempts));
    apr_table_setn(r->subprocess_env, "BALLAST_REASON", reason);
    apr_table_setn(r->subprocess_env, "BALLAST_QUEUE_MS", queued ? apr_itoa(r->pool, queued) : "0");
}

static const char *advice_on(ballast_ground_t ground)
{
    switch (ground) {
    case BALLAST_NONE_USABLE:
        return "no member is usable. The manager shows why each is out";
    case BALLAST_ROUTE_UNUSABLE:
        return "the session's member is unusable, and nofailover is On";
    case BALLAST_METHOD_REFUSED:
        return "the lbmethod chose none of the usable members";
    case BALLAST_CLIENT_LIMIT:
        return "the client has reached clientlimit";
    case BALLAST_OUT_OF_LEASES:
        return "the scoreboard has no lease left. Stop and start httpd to size it anew";
    default:
        return "no member came free in time. Add members, or raise maxbusy, maxqueue or "
               "queuetimeout";
    }
}

static int refuse(const ballast_call_t *call)
{
    request_rec *r = call->r;
    ballast_local_t *local = call->view->local;
    ballast_ground_t ground = call->attempt->ticket.decision.ground;
    set_variables(call, ballast_ground_names[ground]);
    if (ground == BALLAST_ALL_BUSY || ground >= BALLAST_QUEUE_FULL) {
        apr_table_setn(r->err_headers_out, "Retry-After", "1");
    }
    if (ground != BALLAST_CLIENT_LEFT) {
        bool aloud = is_due(&local->next_refusal_log, LOG_REFUSALS_EVERY);
        ap_log_rerror(APLOG_MARK, aloud ? APLOG_ERR : APLOG_INFO, 0, r,
                      "%s: request refused (%s): %s.", BALLAST_LABEL(&local->plan),
                      ballast_ground_names[ground], advice_on(ground));
    }
    return ground == BALLAST_CLIENT_LIMIT ? HTTP_TOO_MANY_REQUESTS : HTTP_SERVICE_UNAVAILABLE;
}

static const char *reason_of_choice(const ballast_attempt_t *attempt)
{
    if (attempt->call->tried->nelts > 1) {
        return attempt->ticket.is_retry ? "retry" : "failover";
    }
    return ballast_ground_names[attempt->ticket.decision.ground];
}

static int send_fallback(ballast_call_t *call)
{
    apr_bucket_brigade *body = call->fallback.body;
    ballast_response_restore(call->r, &call->fallback.head);
    APR_BRIGADE_INSERT_TAIL(body, apr_bucket_eos_create(body->bucket_alloc));
    return ap_pass_brigade(call->r->output_filters, body) == APR_SUCCESS ? OK : DONE;
}

/* Returns the status for httpd. */
static int conclude(ballast_attempt_t *last)
{
    ballast_call_t *call = last->call;
    ballast_result_t result = last->outcome.result;
    int status = last->is_replaced ? HTTP_BAD_GATEWAY : last->status;
    ballast_blame_settle(last);
    if (status <= OK || (last->outcome.status && !last->is_replaced)) {
        return status;
    }
    if (call->fallback.body && result != BALLAST_RESULT_LOCAL) {
        return send_fallback(call);
    }

    /* httpd makes its own error page, which must carry nothing of a member's answer. */
    ballast_response_restore(call->r, &call->saved);
    return status;
}

static int attempt_until_done(ballast_call_t *call)
{
    if (!take_member(call->attempt)) {
        return refuse(call);
    }
    ballast_request_save(call->r, &call->saved);
    for (;;) {
        ballast_attempt_t *attempt = call->attempt;
        if (!attempt->is_reconnect) {
            APR_ARRAY_PUSH(call->tried, apr_uint64_t) =
                attempt->ticket.decision.member->candidate.id;
        }
        set_variables(call, reason_of_choice(attempt));
        ballast_attempt_run(attempt);
        ballast_attempt_t *next = ballast_retry_next(attempt);
        if (attempt->ticket.lease) {
            ballast_release(&attempt->ticket, &attempt->outcome);
        }
        if (!next || !take_member(next)) {
            return conclude(attempt);
        }
        ballast_request_restore(call->r, &call->saved);
        ballast_replay_redo_headers(&call->replay);
        call->attempt = next;
    }
}

static ballast_ticket_t first_ticket(const ballast_call_t *call)
{
    request_rec *r = call->r;
    const ballast_view_t *view = call->view;
    const ballast_balancer_settings_t *settings = call->settings;
    ballast_wish_t wish = {
        .settings = settings, .method = ballast_view_method(view, settings), .request = r};
    ballast_method_prepare(r, view, wish.method);
    if (wish.method->wants_key) {
        wish.key = ballast_request_key(r, view);
    }
    if (*settings->affinitycookie) {
        wish.affinity = ballast_request_affinity(r, view, settings->affinitycookie);
    }
    if (*settings->stickysession) {
        wish.session = ballast_session_parse(r->pool, settings, call->path, r->args,
                                             apr_table_get(r->headers_in, "Cookie"));
    }
    return (ballast_ticket_t){.roster = view->local->roster,
                              .generation = view->local->plan.ref.generation,
                              .wish = wish};
}

static int balance(ballast_call_t *call)
{
    request_rec *r = call->r;
    ballast_local_t *local = call->view->local;
    ballast_tick_if_threadless();
    if (local->has_checks && is_due(&local->next_check_reading, READ_CHECKS_EVERY)) {
        ballast_peers_exchange(local, false);
    }
    call->settings = ballast_view_settings(r->pool, call->view);
    call->tried = apr_array_make(r->pool, 2, sizeof(apr_uint64_t));
    ballast_attempt_t *first = call->attempt = apr_pcalloc(r->pool, sizeof *first);
    first->call = call;
    first->ticket = first_ticket(call);

    /* A subrequest is part of a request that has been counted already. */
    ballast_lease_t *admission = NULL;
    if (call->settings->clientlimit && !r->main &&
        !(admission = ballast_admit(&first->ticket, r->useragent_ip))) {
        return refuse(call);
    }
    ballast_replay_begin(&call->replay, r, call->settings->replaylimit);
    first->ticket.wish.unrepeatable = ballast_is_unrepeatable(call);
    int status = attempt_until_done(call);
    ballast_replay_end(&call->replay);
    if (admission) {
        ballast_dismiss(&first->ticket, admission);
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
    ballast_call_t *call = apr_pcalloc(r->pool, sizeof *call);
    call->r = r;
    call->conf = conf;
    call->view = view;
    call->path = name + strcspn(name, "/");
    ap_set_module_config(r->request_config, &ballast_module, call);
    *balancer = found;
    *worker = &token;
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
    if (worker != &token) {
        return DECLINED;
    }
    ballast_call_t *call = ap_get_module_config(r->request_config, &ballast_module);
    if (!call->finished) {
        call->finished = true;
        call->status = balance(call);
    }
    return call->status;
}

void ballast_request_register(void)
{
    ballast_gate_register();
    ballast_replay_register();
    proxy_hook_canon_handler(check_url, NULL, NULL, APR_HOOK_FIRST);
    proxy_hook_pre_request(claim_request, NULL, NULL, APR_HOOK_FIRST);
    proxy_hook_scheme_handler(handle_request, NULL, NULL, APR_HOOK_REALLY_FIRST);
    ballast_transport_register();
}
