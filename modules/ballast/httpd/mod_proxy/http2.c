#include "httpd/mod_proxy/http2.h"

/* mod_proxy_http2 reconnects and sends again if a connection ends before any DATA frame has passed,
 * even after a POST. It closes the old connection first, and that is when its worker is barred. */
static _Thread_local proxy_worker *sending_once;

static apr_status_t bar_second_send(void *data)
{
    proxy_worker *worker = data;
    if (worker == sending_once && worker->s->transferred) {
        worker->s->status |= PROXY_WORKER_DISABLED;
    }
    return APR_SUCCESS;
}

/* Pre-cleanups run from the newest to the oldest. On a reused connection ours therefore precedes
 * the session's, whose GOAWAY frame would count as a part of the request. */
void ballast_http2_watch(conn_rec *c)
{
    if (sending_once) {
        apr_pool_pre_cleanup_register(c->pool, sending_once, bar_second_send);
    }
}

/* mod_proxy_http2 reuses a connection on which a GOAWAY is waiting, and counts on its second try.
 * So a connection with anything unread is closed here. */
static void check_open_connection(proxy_worker *worker, server_rec *server)
{
    proxy_conn_rec *open = worker->cp->conn;
    if (!open || !open->connection) {
        return;
    }
    apr_pool_cleanup_kill(open->connection->pool, worker, bar_second_send);
    if (ap_proxy_check_connection("H2", open, server, 0, PROXY_CHECK_CONN_EMPTY) == APR_SUCCESS) {
        ballast_http2_watch(open->connection);
    }
    worker->s->transferred = 0;
}

proxy_worker *ballast_http2_send_once(proxy_worker *worker, server_rec *server)
{
    proxy_worker *outer = sending_once;
    sending_once = worker;
    if (worker) {
        check_open_connection(worker, server);
    }
    return outer;
}

void ballast_http2_resume(proxy_worker *outer)
{
    sending_once = outer;
}
