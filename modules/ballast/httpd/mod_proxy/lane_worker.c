#include "httpd/mod_proxy/lane_worker.h"

#include "httpd/mod_proxy/settings.h"

#include <fcntl.h>
#include <unistd.h>

apr_status_t ballast_lane_worker_init(proxy_worker *worker, proxy_worker_shared *shared,
                                      server_rec *server, apr_pool_t *pool)
{
    shared->min = shared->smax = shared->hmax = 0;
    shared->status = PROXY_WORKER_INITIALIZED;
    worker->s = shared;
    worker->hash = shared->hash;
    return ap_proxy_initialize_worker(worker, server, pool);
}

void ballast_lane_worker_reset(proxy_worker *worker, apr_interval_time_t down_for)
{
    worker->s->status = PROXY_WORKER_INITIALIZED;
    worker->s->transferred = 0;
    worker->s->read = 0;
    worker->s->retry = down_for;
}

bool ballast_connects_plainly(const proxy_worker_shared *member)
{
    const char *module_name = ballast_scheme_module(member->scheme);
    return module_name && strcmp(module_name, "mod_proxy_ftp.c") != 0 &&
           strcmp(module_name, "mod_proxy_fdpass.c") != 0;
}

/* Releasing the record would replace it, if the worker's address is not reusable. */
proxy_conn_rec *ballast_lane_worker_connection(proxy_worker *worker, server_rec *server)
{
    proxy_conn_rec *conn;
    if (!worker->cp->conn && ap_proxy_acquire_connection("ballast", &conn, worker, server) == OK) {
        worker->cp->conn = conn;
    }
    return worker->cp->conn;
}

/* mod_proxy clears `sock` before it closes the socket, and the memory stays with the record. */
static int descriptor_of(const proxy_conn_rec *conn)
{
    apr_socket_t *socket = __atomic_load_n(&conn->sock, __ATOMIC_SEQ_CST);
    int descriptor = -1;
    if (socket) {
        apr_os_sock_get(&descriptor, socket);
    }
    return socket == __atomic_load_n(&conn->sock, __ATOMIC_SEQ_CST) ? descriptor : -1;
}

bool ballast_has_yet_to_connect(const proxy_conn_rec *conn)
{
    const proxy_worker_shared *member = conn->worker->s;
    return ballast_connects_plainly(member) && descriptor_of(conn) < 0 &&
           !__atomic_load_n(&member->transferred, __ATOMIC_RELAXED);
}

/* The number may pass to another socket at any moment, so a copy is taken and then checked. With no
 * descriptor to spare the number itself is used, since closing is how an operator frees some. */
void ballast_shut_connection(const proxy_conn_rec *conn, void (*before)(void *data), void *data)
{
    int descriptor = descriptor_of(conn);
    if (descriptor < 0) {
        return;
    }
    int copy = fcntl(descriptor, F_DUPFD_CLOEXEC, 0);
    if ((copy >= 0 || errno == EMFILE) && descriptor_of(conn) == descriptor) {
        before(data);
        shutdown(copy >= 0 ? copy : descriptor, SHUT_RDWR);
    }
    if (copy >= 0) {
        close(copy);
    }
}

void ballast_lane_worker_disconnect(proxy_worker *worker, server_rec *server)
{
    proxy_conn_rec *conn;
    if (worker->cp->conn && worker->cp->conn->sock &&
        ap_proxy_acquire_connection("ballast", &conn, worker, server) == OK) {
        conn->close = 1;
        ap_proxy_release_connection("ballast", conn, server);
    }
}
