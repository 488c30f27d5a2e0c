#include "httpd/compat_http2.h"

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

int ballast_watch_backend_connection(conn_rec *c, void *socket)
{
    (void)socket;
    if (sending_once && c->outgoing) {
        apr_pool_cleanup_register(c->pool, sending_once, bar_second_send, apr_pool_cleanup_null);
    }
    return DECLINED;
}

proxy_worker *ballast_http2_send_once(proxy_worker *worker, server_rec *server)
{
    (void)server;
    proxy_worker *outer = sending_once;
    sending_once = worker;
    const proxy_conn_rec *open = worker ? worker->cp->conn : NULL;
    if (open && open->connection) {
        apr_pool_cleanup_kill(open->connection->pool, worker, bar_second_send);
        ballast_watch_backend_connection(open->connection, NULL);
    }
    return outer;
}

void ballast_http2_resume(proxy_worker *outer)
{
    sending_once = outer;
}
