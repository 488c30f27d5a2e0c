#include "httpd/request.h"

#include "httpd/call.h"
#include "httpd/keys.h"
#include "httpd/methods.h"
#include "httpd/peers.h"
#include "httpd/spawn.h"

#include <poll.h>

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

/* An HTTP/1 client that has only shut its sending side looks the same as one that has left. */
static bool client_has_left(conn_rec *c)
{
    if (c->aborted || c->master) {
        return c->aborted || c->master->aborted;
    }
    struct pollfd client = {.events = POLLRDHUP};
    apr_socket_t *socket = ap_get_conn_socket(c);
    return socket && apr_os_sock_get(&client.fd, socket) == APR_SUCCESS && poll(&client, 1, 0) == 1;
}

static bool take_member(ballast_call_t *call)
{
    ballast_ticket_t *ticket = &call->ticket;
    if (ticket->lease) {
        ticket->started = ballast_now();
        return true;
    }
    ballast_answer_t answer = ballast_acquire(ticket);
    apr_time_t start = answer == BALLAST_WAIT ? ballast_now() : 0;
    while (answer == BALLAST_WAIT) {
        ballast_spawn_demand(call->view->local);
        ballast_await(ticket, LOOK_FOR_CLIENT_EVERY);
        if (client_has_left(call->r->connection)) {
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
    ballast_ground_t ground = call->ticket.decision.ground;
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

static const char *reason_of_choice(const ballast_call_t *call)
{
    if (call->tried->nelts > 1) {
        return call->ticket.is_retry ? "retry" : "failover";
    }
    return ballast_ground_names[call->ticket.decision.ground];
}

static int attempt_until_done(ballast_call_t *call)
{
    if (!take_member(call)) {
        return refuse(call);
    }
    ballast_request_save(call);
    ballast_attempt_t attempt;
    for (;;) {
        APR_ARRAY_PUSH(call->tried, apr_uint32_t) = call->ticket.member.slot;
        set_variables(call, reason_of_choice(call));
        ballast_attempt_run(&attempt, call);
        if (!ballast_retry_prepare(&attempt) || !take_member(call)) {
            break;
        }
        ballast_request_restore(call, true);
    }
    ballast_retry_conclude(call);

    if (attempt.gate.state == BALLAST_GATE_OPEN || attempt.status <= OK) {
        return attempt.status;
    }
    if (call->fallback.body && attempt.end != BALLAST_END_OTHER) {
        return ballast_fallback_send(call);
    }

    /* httpd makes its own error page, which must carry nothing of a member's answer. */
    ballast_request_restore(call, false);
    return attempt.status;
}

static void make_ticket(ballast_call_t *call)
{
    request_rec *r = call->r;
    const ballast_view_t *view = call->view;
    const ballast_balancer_settings_t *settings = call->settings;
    call->ticket = (ballast_ticket_t){
        .roster = view->local->roster,
        .generation = view->local->plan.ref.generation,
        .wish = {.settings = settings, .method = ballast_view_method(view, settings), .request = r},
    };
    ballast_method_prepare(r, view, call->ticket.wish.method);
    if (call->ticket.wish.method->wants_key) {
        call->ticket.wish.key = ballast_request_key(r, view);
    }
    if (*settings->affinitycookie) {
        call->ticket.wish.affinity = ballast_request_affinity(r, view, settings->affinitycookie);
    }
    if (*settings->stickysession) {
        call->ticket.wish.session = ballast_session_parse(r->pool, settings, call->path, r->args,
                                                          apr_table_get(r->headers_in, "Cookie"));
    }
}

static int balance(ballast_call_t *call)
{
    request_rec *r = call->r;
    ballast_local_t *local = call->view->local;
    if (local->has_checks && is_due(&local->next_check_reading, READ_CHECKS_EVERY)) {
        ballast_peers_exchange(local, false);
    }
    call->settings = ballast_view_settings(r->pool, call->view);
    call->tried = apr_array_make(r->pool, 2, sizeof(apr_uint32_t));
    make_ticket(call);

    /* A subrequest is part of a request that has been counted already. */
    ballast_lease_t *admission = NULL;
    if (call->settings->clientlimit && !r->main &&
        !(admission = ballast_admit(&call->ticket, r->useragent_ip))) {
        return refuse(call);
    }
    ballast_replay_begin(&call->replay, r, call->settings->replaylimit);
    int status = attempt_until_done(call);
    ballast_replay_end(&call->replay);
    if (admission) {
        ballast_dismiss(&call->ticket, admission);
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
    ap_hook_pre_connection(ballast_watch_backend_connection, NULL, NULL, APR_HOOK_MIDDLE);
}
