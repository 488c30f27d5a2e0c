#include "httpd/transport/async_http.h"

#include "httpd/async/engine.h"
#include "httpd/async/input.h"
#include "httpd/mod_proxy/lane_address.h"
#include "httpd/mod_proxy/lane_worker.h"
#include "httpd/mod_proxy/result.h"

#include <unistd.h>

#define NAME "ballast"

/* A unix socket does not tell when its backlog has room again. */
#define TRY_BACKLOG_EVERY apr_time_from_msec(10)

static void set_options(const ballast_sending_t *sending, apr_socket_t *socket)
{
    const proxy_worker_shared *member = sending->worker->s;
    apr_socket_opt_set(socket, APR_TCP_NODELAY, 1);
    if (member->recv_buffer_size) {
        apr_socket_opt_set(socket, APR_SO_RCVBUF, (apr_int32_t)member->recv_buffer_size);
    }
    if (member->keepalive) {
        apr_socket_opt_set(socket, APR_SO_KEEPALIVE, 1);
    }
    if (sending->conf->source_address_set) {
        apr_sockaddr_t source = *sending->conf->source_address;
        source.pool = apr_socket_pool_get(socket);
        apr_status_t status =
            apr_socket_bind(socket, apr_pmemdup(source.pool, &source, sizeof source));
        if (status != APR_SUCCESS) {
            ap_log_rerror(APLOG_MARK, APLOG_ERR, status, sending->r,
                          "ProxySourceAddress cannot be used.");
        }
    }
}

static bool is_under_way(apr_status_t status)
{
    return APR_STATUS_IS_EINPROGRESS(status) || status == EALREADY;
}

/* Asking again tells how a connect has gone. Over loopback it has ended by the second time. */
static apr_status_t await_connect(const ballast_async_http_t *http, apr_socket_t *socket,
                                  apr_sockaddr_t *address)
{
    const proxy_worker_shared *member = http->sending->worker->s;
    apr_time_t deadline =
        ballast_now() +
        (member->conn_timeout_set ? member->conn_timeout : ballast_timeout_of(http->sending));
    ballast_socket_t watched = {0};
    apr_os_sock_get(&watched.fd, socket);
    apr_socket_timeout_set(socket, 0);
    apr_status_t status = apr_socket_connect(socket, address);
    status = is_under_way(status) ? apr_socket_connect(socket, address) : status;
    while (is_under_way(status) || (address->family == APR_UNIX && APR_STATUS_IS_EAGAIN(status))) {
        apr_time_t now = ballast_now();
        if (now >= deadline) {
            return APR_TIMEUP;
        }
        if (is_under_way(status)) {
            status = ballast_errand_await(http->errand, &watched, POLLOUT, deadline - now);
        } else if (http->errand->rival) {
            return status;
        } else {
            ballast_errand_sleep(http->errand, now + TRY_BACKLOG_EVERY);
        }
        if (status == ECANCELED) {
            return status;
        }
        status = apr_socket_connect(socket, address);
    }
    return status;
}

static apr_status_t connect_to(ballast_async_http_t *http, apr_sockaddr_t *address)
{
    proxy_conn_rec *conn = http->interposer.conn;
    apr_socket_t *socket;
    int fd = -1;
    apr_status_t status = apr_socket_create(&socket, address->family, SOCK_STREAM, 0, conn->scpool);
    if (status == APR_SUCCESS) {
        apr_os_sock_get(&fd, socket);
    } else if (!APR_STATUS_IS_EMFILE(status) && !APR_STATUS_IS_ENFILE(status)) {
        return status;
    }
    if (!ballast_engine_can_spare(fd, http->sending->r)) {
        http->lacked_descriptor = true;
        ballast_hush(http->sending->r);
        if (fd >= 0) {
            apr_socket_close(socket);
        }
        return APR_EMFILE;
    }
    if (!conn->uds_path) {
        set_options(http->sending, socket);
    }
    apr_time_t start = ballast_now();

    /* For a unix socket APR keeps this as the local address too, and overwrites it. */
    apr_sockaddr_t *copy;
    apr_sockaddr_info_copy(&copy, address, conn->scpool);
    if ((status = await_connect(http, socket, copy)) != APR_SUCCESS) {
        apr_socket_close(socket);
        return status;
    }
    apr_socket_timeout_set(socket, ballast_timeout_of(http->sending));
    http->connect_time = ballast_now() - start + 1;
    conn->sock = socket;
    conn->addr = address;
    return APR_SUCCESS;
}

static bool connect_to_any(ballast_async_http_t *http, apr_sockaddr_t *address)
{
    const proxy_conn_rec *conn = http->interposer.conn;
    for (; address; address = address->next) {
        apr_status_t status = connect_to(http, address);
        if (status == APR_SUCCESS || status == ECANCELED || http->lacked_descriptor) {
            return true;
        }

        /* In mod_proxy's name, so that the LogLevel for its own such line applies. */
        request_rec *r = http->sending->r;
        ap_log_rerror(__FILE__, __LINE__, proxy_module.module_index,
                      address->next ? APLOG_DEBUG : APLOG_ERR, status, r,
                      "The connect to %s (%s) failed.",
                      conn->uds_path ? conn->uds_path : apr_psprintf(r->pool, "%pI", address),
                      conn->hostname);
    }
    return false;
}

/* A read that finds nothing shows that the member has neither closed it nor sent too much. In any
 * other case mod_proxy decides, and closes it. */
static bool can_reuse(proxy_conn_rec *conn, server_rec *server)
{
    ballast_link_t *link = conn->connection ? ballast_link_of(conn->connection) : NULL;
    if (link) {
        ballast_link_begin_read(link);
        apr_status_t status = ap_check_pipeline(conn->connection, conn->tmp_bb, 1);
        apr_brigade_cleanup(conn->tmp_bb);
        if (APR_STATUS_IS_EAGAIN(status) && ballast_link_has_starved(link)) {
            return true;
        }
    }
    return ap_proxy_check_connection(NAME, conn, server, 1, PROXY_CHECK_CONN_EMPTY) == APR_SUCCESS;
}

static void connect_member(ballast_interposer_t *interposer)
{
    ballast_async_http_t *http = (ballast_async_http_t *)interposer;
    proxy_conn_rec *conn = interposer->conn;
    request_rec *r = http->sending->r;
    if (!can_reuse(conn, r->server) && !connect_to_any(http, ballast_first_address(conn)) &&
        ballast_address_has_moved(conn, r->server)) {
        connect_to_any(http, conn->addr);
    }
    http->errand->minds_client = !ballast_awaits_continue(r);
    http->errand->has_written = false;
}

static void start(ballast_interposer_t *interposer)
{
    ballast_async_http_t *http = (ballast_async_http_t *)interposer;
    http->has_started = http->errand->is_patient = true;
}

void ballast_async_http_begin(ballast_async_http_t *http, ballast_sending_t *sending)
{
    request_rec *r = sending->r;
    *http = (ballast_async_http_t){{ballast_lane_worker_connection(sending->worker, r->server),
                                    start, .connect = connect_member},
                                   ballast_errand(),
                                   sending,
                                   .log = r->log};
    sending->interposer = http->interposer.conn ? &http->interposer : NULL;
}

void ballast_async_http_end(ballast_async_http_t *http)
{
    http->errand->is_patient = http->errand->minds_client = false;
    http->sending->r->log = http->log;
    ballast_interposer_end(&http->interposer, http->sending->r);
    if (http->tunnel_timeout) {
        http->sending->status = DONE;
    }
}

void ballast_async_http_relay(ballast_async_http_t *http, apr_interval_time_t timeout,
                              bool may_leave_lane)
{
    const proxy_conn_rec *conn = http->interposer.conn;
    request_rec *r = http->sending->r;
    ballast_link_t *link = ballast_link_of(conn->connection);

    /* mod_proxy_http may still have the request's body to send, and keeps such a tunnel. */
    if (!link || ballast_awaits_continue(r)) {
        return;
    }
    apr_interval_time_t own = ballast_link_timeout(link);
    apr_interval_time_t clients = ballast_link_timeout(ballast_link_of(r->connection));
    http->tunnel_timeout = timeout ? timeout : own > clients ? own : clients;
    if (may_leave_lane && !link->has_tls) {
        http->member = ballast_bare_side(r, link);
        http->has_tunnel_left = true;
        ballast_preempt_tunnel(&http->interposer, r);
    } else {
        ballast_tunnel_bytes_t bytes =
            ballast_tunnel_run(http->errand, &(ballast_side_t){.link = link}, http->tunnel_timeout);
        conn->worker->s->transferred += bytes.sent;
        conn->worker->s->read += bytes.received;
        close(ballast_preempt_tunnel(&http->interposer, r));
    }
    ballast_hush(r);
}

ballast_tunnel_bytes_t ballast_async_http_finish_tunnel(ballast_async_http_t *http)
{
    return ballast_tunnel_run(http->errand, &http->member, http->tunnel_timeout);
}
