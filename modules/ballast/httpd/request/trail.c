#include "httpd/request/trail.h"

#include "core/journal.h"
#include "core/text.h"
#include "httpd/async/errand.h"

#include <http_connection.h>

/* When this thread last made a connection to a member. mod_proxy tells of that only for the
 * protocols that it runs through httpd's filters, and does not say when it began. */
static _Thread_local apr_time_t connected;

static int note_connection(conn_rec *c, void *socket)
{
    (void)socket;
    if (c->outgoing) {
        connected = ballast_now();
    }
    return OK;
}

static int copy_variable(void *last, const char *name, const char *value)
{
    if (strncmp(name, "BALLAST_", strlen("BALLAST_")) == 0) {
        apr_table_setn(((request_rec *)last)->subprocess_env, name, value);
    }
    return true;
}

/* A log format reads the variables of the last internal redirect, such as an error page. */
static int pass_variables_on(request_rec *r)
{
    request_rec *last = r;
    while (last->next) {
        last = last->next;
    }
    while (r != last && !apr_table_get(r->subprocess_env, "BALLAST_REASON")) {
        r = r->next;
    }
    if (r != last) {
        apr_table_unset(last->subprocess_env, "BALLAST_TRAIL");
        apr_table_unset(last->subprocess_env, "BALLAST_CONNECT_US");
        apr_table_do(copy_variable, last, r->subprocess_env, NULL);
    }
    return DECLINED;
}

void ballast_trail_register(void)
{
    ap_hook_log_transaction(pass_variables_on, NULL, NULL, APR_HOOK_REALLY_FIRST);
    ap_hook_pre_connection(note_connection, NULL, NULL, APR_HOOK_REALLY_FIRST);
}

void ballast_trail_start_clock(void)
{
    connected = 0;
}

void ballast_trail_stop_clock(ballast_attempt_t *attempt)
{
    const ballast_request_t *request = attempt->request;
    attempt->connect_time = attempt->delivery.connect_time;
    if (!ballast_errand_of(request->r) && connected > attempt->reservation.started) {
        apr_interval_time_t time = connected - attempt->reservation.started;
        attempt->connect_time =
            time > request->replay.client_wait ? time - request->replay.client_wait : time;
    }
}

static const char *failure_of(const ballast_attempt_t *attempt)
{
    const ballast_outcome_t *outcome = &attempt->outcome;
    return outcome->was_outrun     ? "outrun"
           : outcome->was_deserted ? "client-left"
                                   : ballast_result_word(outcome->result);
}

static bool has_failed(const ballast_attempt_t *attempt)
{
    return attempt->outcome.status >= HTTP_INTERNAL_SERVER_ERROR ||
           ballast_result_is_failure(attempt->outcome.result);
}

/* An attempt that has had no member has no URL. */
static const ballast_attempt_t *last_made(const ballast_request_t *request)
{
    return request->attempt->url ? request->attempt : NULL;
}

static const char *milliseconds(char out[static 24], apr_interval_time_t time)
{
    apr_snprintf(out, 24, "%" APR_TIME_T_FMT ".%dms", time / 1000, (int)(time % 1000 / 100));
    return out;
}

static void set_variable(const ballast_request_t *request)
{
    const char *trail = NULL;
    for (const ballast_attempt_t *each = last_made(request); each; each = each->previous) {
        const char *failure = failure_of(each);
        char status[16] = "";
        char connect[24] = "-";
        char first_byte[24];
        if (each->outcome.status) {
            apr_snprintf(status, sizeof status, "%d%s", each->outcome.status, *failure ? "/" : "");
        }
        trail = apr_pstrcat(
            request->r->pool, each->url, " ", status, failure,
            " connect=", each->connect_time ? milliseconds(connect, each->connect_time) : connect,
            each->outcome.status ? " firstbyte=" : " after=",
            milliseconds(first_byte, each->outcome.latency), trail ? ", " : "", trail, NULL);
    }
    if (trail) {
        apr_table_setn(request->r->subprocess_env, "BALLAST_TRAIL", trail);
    }
}

/* A refusal that took no time says nothing of how long requests take. */
static void count(ballast_request_t *request, int status)
{
    request->is_counted = true;
    if (request->origin) {
        set_variable(request);
        return;
    }
    request->waited = ballast_now() - request->began - request->replay.client_wait;
    request->waited = request->waited > 0 ? request->waited : 0;
    request->may_be_slowest = ballast_journal_count(
        request->view->local->roster, last_made(request) || request->queued ? request->waited : -1,
        status >= HTTP_INTERNAL_SERVER_ERROR);
    set_variable(request);
}

void ballast_trail_answer_passes(ballast_attempt_t *attempt)
{
    count(attempt->request, attempt->outcome.status);
}

static void keep_attempts(const ballast_request_t *request, ballast_kept_request_t *kept)
{
    for (const ballast_attempt_t *each = last_made(request); each; each = each->previous) {
        kept->attempt_count++;
    }
    apr_uint32_t index = kept->attempt_count;
    for (const ballast_attempt_t *each = last_made(request); each; each = each->previous) {
        bool is_last = index-- == kept->attempt_count;
        if (is_last || index < BALLAST_ATTEMPTS_KEPT - 1) {
            ballast_kept_attempt_t *attempt =
                &kept->attempts[index < BALLAST_ATTEMPTS_KEPT ? index : BALLAST_ATTEMPTS_KEPT - 1];
            attempt->connect = each->connect_time;
            attempt->first_byte = each->outcome.latency;
            attempt->status = (apr_uint32_t)each->outcome.status;
            BALLAST_COPY(attempt->failure, failure_of(each));
            BALLAST_COPY(attempt->member, each->url);
        }
    }
}

/* The path is the client's, whatever a rewrite has made of it. What follows a semicolon may be a
 * session's id. */
static void keep(const ballast_request_t *request, int status, bool failed)
{
    const request_rec *r = request->r;
    const char *reason = apr_table_get(r->subprocess_env, "BALLAST_REASON");
    ballast_kept_request_t kept = {r->request_time, ballast_now(), request->waited, request->queued,
                                   .status = (apr_uint32_t)status};
    while (r->prev) {
        r = r->prev;
    }
    BALLAST_COPY(kept.method, r->method);
    BALLAST_COPY(kept.reason, reason ? reason : "");
    BALLAST_COPY(kept.path, r->parsed_uri.path ? r->parsed_uri.path : "");
    kept.path[strcspn(kept.path, ";?")] = '\0';
    keep_attempts(request, &kept);
    ballast_journal_keep(request->view->local->roster, &kept, failed);
}

void ballast_trail_end(ballast_request_t *request, int status)
{
    status = status > OK ? status : request->r->status;
    if (!request->is_counted) {
        count(request, status);
    } else if (request->attempt->outcome.result > BALLAST_RESULT_UNAVAILABLE) {
        set_variable(request);
    }
    if (request->origin) {
        return;
    }
    const ballast_outcome_t *last = &request->attempt->outcome;
    if (last->result == BALLAST_RESULT_CUT_SHORT && last->status < HTTP_INTERNAL_SERVER_ERROR) {
        ballast_journal_count_break(request->view->local->roster);
    }
    bool failed = status >= HTTP_INTERNAL_SERVER_ERROR || request->retries || request->failovers;
    for (const ballast_attempt_t *each = last_made(request); each; each = each->previous) {
        failed |= has_failed(each);
    }
    if (request->settings->keeprequests && (failed || request->may_be_slowest)) {
        keep(request, status, failed);
    }
}
