#include "httpd/mod_proxy/result.h"

static int noted_status(const request_rec *r)
{
    const char *note = apr_table_get(r->notes, "proxy-status");
    return note ? (int)apr_atoi64(note) : 0;
}

/* A transport that has a status from the member sets the status line too, or leaves the note. It
 * puts the inherited one back only over a status that is no error. */
int ballast_status_of_answer(const request_rec *r, int inherited, const char *inherited_line)
{
    if (inherited == HTTP_OK || r->status != inherited || r->status_line != inherited_line) {
        return r->status;
    }
    return noted_status(r) ? noted_status(r) : HTTP_OK;
}

/* Whether the request had gone out before a connect failed. mod_proxy_http reconnects only while it
 * holds the body back for "100 Continue", so for it the answer is no. mod_proxy_http2 also counts
 * the GOAWAY that closes an old connection as bytes sent, but sets the note only for a request. */
static bool sent_before_reconnecting(const request_rec *r, const proxy_worker *worker)
{
    if (ballast_speaks(worker, "mod_proxy_http2.c") &&
        !apr_table_get(r->notes, "proxy-source-port")) {
        return false;
    }
    return !ballast_speaks(worker, "mod_proxy_http.c") && worker->s->transferred;
}

bool ballast_returned_status_of_answer(const ballast_sending_t *sending)
{
    const request_rec *r = sending->r;
    const proxy_worker *worker = sending->worker;
    int status = sending->status;
    if (ballast_speaks(worker, "mod_proxy_uwsgi.c")) {
        return worker->s->read > 0 && ballast_overrides(r->per_dir_config, status);
    }

    /* httpd has tested the request's conditions against the member's headers. */
    if (ballast_speaks(worker, "mod_proxy_scgi.c")) {
        return status == HTTP_NOT_MODIFIED || status == HTTP_PRECONDITION_FAILED;
    }
    return apr_table_get(r->notes, "proxy-error-override") != NULL;
}

apr_interval_time_t ballast_timeout_of(const ballast_sending_t *sending)
{
    const proxy_worker_shared *member = sending->worker->s;
    const proxy_server_conf *conf = sending->conf;
    apr_interval_time_t usual = conf->timeout_set ? conf->timeout : sending->r->server->timeout;
    return member->timeout_set ? member->timeout : usual;
}

bool ballast_reaches_timeout(const ballast_sending_t *sending, apr_interval_time_t silence)
{
    apr_interval_time_t timeout =
        sending->stream_timeout ? sending->stream_timeout : ballast_timeout_of(sending);
    return silence >= timeout * 19 / 20;
}

const char *ballast_name_from_client(const ballast_sending_t *sending)
{
    const request_rec *r = sending->r;
    const proxy_dir_conf *conf = ap_get_module_config(r->per_dir_config, &proxy_module);
    return conf->preserve_host ? r->hostname : NULL;
}

bool ballast_completed_handshake(const ballast_sending_t *sending)
{
    const char *verdict =
        sending->connection ? apr_table_get(sending->connection->notes, "SSL_connect_rv") : NULL;
    return verdict && strcmp(verdict, "ok") == 0;
}

/* We look up a member's name ourselves. This is for the name of a ProxyRemote. */
static bool found_no_address(const ballast_sending_t *sending)
{
    const proxy_conn_rec *conn = sending->worker->cp->conn;
    return sending->status == HTTP_INTERNAL_SERVER_ERROR && !sending->connected && conn &&
           !conn->addr && !sending->worker->s->transferred;
}

/* BALLAST_RESULT_LOCAL unless the transport failed to get the whole request to the member. */
static ballast_result_t failure_to_send(const ballast_sending_t *sending, bool timed_out)
{
    request_rec *r = sending->r;
    const proxy_worker *worker = sending->worker;
    if (worker->s->status & PROXY_WORKER_IN_ERROR) {
        return sent_before_reconnecting(r, worker) ? BALLAST_RESULT_VANISHED
                                                   : BALLAST_RESULT_NO_CONNECTION;
    }
    if (sending->handshake_failed) {
        return ballast_name_from_client(sending) && !timed_out ? BALLAST_RESULT_NAME_REFUSED
                                                               : BALLAST_RESULT_NO_HANDSHAKE;
    }
    if (found_no_address(sending)) {
        return BALLAST_RESULT_NO_ADDRESS;
    }
    if (sending->status != HTTP_SERVICE_UNAVAILABLE) {
        return BALLAST_RESULT_LOCAL;
    }

    /* mod_proxy_http says 503 only when "100 Continue" has not come in time. */
    bool held_back = ballast_speaks(worker, "mod_proxy_http.c") && ballast_holds_body_back(r);
    if (worker->s->ping_timeout_set && (held_back || ballast_speaks(worker, "mod_proxy_ajp.c"))) {
        return BALLAST_RESULT_NO_PONG;
    }
    return held_back ? BALLAST_RESULT_NO_CONTINUE : BALLAST_RESULT_LOCAL;
}

bool ballast_is_event_stream(const char *content_type)
{
    static const char stream[] = "text/event-stream";
    return content_type && ap_cstr_casecmpn(content_type, stream, strlen(stream)) == 0;
}

/* Some handlers pass nothing on until a body has begun. */
static bool began_event_stream(const ballast_sending_t *sending)
{
    const request_rec *r = sending->r;
    return ballast_is_event_stream(r->content_type != sending->content_type
                                       ? r->content_type
                                       : apr_table_get(r->headers_out, "Content-Type"));
}

/* nghttp2 sends no head that it reckons at over 64 KB. This leaves room for what mod_proxy adds. */
static bool head_exceeds_http2(const request_rec *r)
{
    enum { MOST = 63 * 1024, FOR_EACH_FIELD = 12 };
    const apr_array_header_t *fields = apr_table_elts(r->headers_in);
    apr_size_t size = strlen(r->unparsed_uri);
    for (int i = 0; i < fields->nelts; i++) {
        const apr_table_entry_t *field = &APR_ARRAY_IDX(fields, i, apr_table_entry_t);
        size += strlen(field->key) + strlen(field->val) + FOR_EACH_FIELD;
    }
    return size > MOST;
}

/* Whether the transport could not put the request into its protocol. It may have connected first.
 */
static bool refused_locally(const ballast_sending_t *sending)
{
    const proxy_worker *worker = sending->worker;
    if (ballast_speaks(worker, "mod_proxy_http2.c")) {
        return head_exceeds_http2(sending->r);
    }
    const char *coding = apr_table_get(sending->r->headers_in, "Transfer-Encoding");
    return sending->status == HTTP_INTERNAL_SERVER_ERROR &&
           ((coding && ap_cstr_casecmp(coding, "chunked") != 0) ||
            (!worker->s->transferred && (ballast_speaks(worker, "mod_proxy_uwsgi.c") ||
                                         ballast_speaks(worker, "mod_proxy_http.c"))));
}

ballast_result_t ballast_failure_of(const ballast_sending_t *sending, bool broken,
                                    apr_interval_time_t waited)
{
    int status = sending->status;

    /* Only mod_proxy_http always leaves the note. */
    bool timed_out = apr_table_get(sending->r->notes, "proxy_timedout") ||
                     status == HTTP_GATEWAY_TIME_OUT || ballast_reaches_timeout(sending, waited);
    ballast_result_t unsent = failure_to_send(sending, timed_out);
    if (unsent != BALLAST_RESULT_LOCAL) {
        return unsent;
    }
    if (refused_locally(sending)) {
        return BALLAST_RESULT_LOCAL;
    }
    if (!broken && status != HTTP_INTERNAL_SERVER_ERROR &&
        (status < HTTP_BAD_GATEWAY || status > HTTP_GATEWAY_TIME_OUT)) {
        return BALLAST_RESULT_LOCAL;
    }
    if (timed_out) {
        return began_event_stream(sending) ? BALLAST_RESULT_WENT_QUIET : BALLAST_RESULT_TIMEOUT;
    }
    if (sending->left_unread && !sending->worker->s->read) {
        return BALLAST_RESULT_UPLOAD_CUT;
    }
    if (sending->worker->s->read && !ap_is_HTTP_INFO(noted_status(sending->r))) {
        return BALLAST_RESULT_GARBLED;
    }
    return sending->had_connection && !sending->connected ? BALLAST_RESULT_STALE
                                                          : BALLAST_RESULT_RESET;
}
