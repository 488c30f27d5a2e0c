#include "httpd/mod_proxy/interposer.h"

static ap_filter_rec_t *read_filter, *write_filter;

static apr_status_t connect_on_read(ap_filter_t *filter, apr_bucket_brigade *brigade,
                                    ap_input_mode_t mode, apr_read_type_e block, apr_off_t length)
{
    (void)mode;
    (void)block;
    (void)length;
    ballast_interposer_t *interposer = filter->ctx;
    proxy_conn_rec *conn = interposer->conn;
    conn->connection = interposer->real;
    conn->tmp_bb = interposer->real_brigade;
    interposer->connect(interposer);

    /* mod_proxy empties this next. */
    conn->tmp_bb = conn->tmp_bb ? conn->tmp_bb : brigade;
    if (!conn->sock) {
        conn->worker->s->status |= PROXY_WORKER_IN_ERROR;
        return APR_EPIPE;
    }
    if (!conn->connection) {
        conn->worker->s->retries = 0;
    }
    return APR_EAGAIN;
}

/* mod_proxy flushes the connection while it spools a body. */
static apr_status_t ignore_write(ap_filter_t *filter, apr_bucket_brigade *brigade)
{
    (void)filter;
    return apr_brigade_cleanup(brigade);
}

void ballast_interposer_register(void)
{
    read_filter =
        ap_register_input_filter("BALLAST_CONNECT", connect_on_read, NULL, AP_FTYPE_NETWORK);
    write_filter =
        ap_register_output_filter("BALLAST_UNCONNECTED", ignore_write, NULL, AP_FTYPE_NETWORK);
}

void ballast_interpose(ballast_interposer_t *interposer, request_rec *r)
{
    proxy_conn_rec *conn = interposer->conn;
    struct {
        ap_filter_t in, out;
        conn_rec c;
        char later_fields[128]; /* which a newer httpd may have added to it */
    } *stand_in = apr_pcalloc(r->pool, sizeof *stand_in);
    stand_in->c = *r->connection;
    stand_in->c.aborted = 0;
    stand_in->c.keepalive = AP_CONN_UNKNOWN;
    stand_in->c.input_filters = &stand_in->in;
    stand_in->c.output_filters = &stand_in->out;
    stand_in->in = (ap_filter_t){.frec = read_filter, .ctx = interposer, .c = &stand_in->c};
    stand_in->out = (ap_filter_t){.frec = write_filter, .c = &stand_in->c};

    interposer->real = conn->connection;
    interposer->real_brigade = conn->tmp_bb;
    conn->connection = &stand_in->c;
    conn->tmp_bb = apr_brigade_create(r->pool, r->connection->bucket_alloc);
    interposer->on_start(interposer);
}

bool ballast_awaits_continue(const request_rec *r)
{
    return apr_table_get(r->notes, "proxy-100-continue") != NULL;
}

/* It makes a pollset in the request's pool first, which would hold a descriptor to the end. */
int ballast_preempt_tunnel(ballast_interposer_t *interposer, request_rec *r)
{
    proxy_conn_rec *conn = interposer->conn;
    int fd;
    int none = -1;
    apr_os_sock_get(&fd, conn->sock);
    apr_os_sock_put(&conn->sock, &none, conn->scpool);
    conn->connection->aborted = 1;
    interposer->request_pool = r->pool;
    apr_pool_create(&r->pool, conn->worker->cp->pool);
    return fd;
}

void ballast_interposer_end(const ballast_interposer_t *interposer, request_rec *r)
{
    if (interposer->request_pool) {
        apr_pool_destroy(r->pool);
        r->pool = interposer->request_pool;
    }
}
