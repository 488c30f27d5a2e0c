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

apr_interval_time_t ballast_address_lifetime(const proxy_worker_shared *member)
{
    if (!member->is_address_reusable) {
        return 0;
    }
    return member->address_ttl > 0 ? apr_time_from_sec(member->address_ttl) : -1;
}

/* mod_proxy keeps an address in a structure that only it can make. So it is asked to resolve the
 * first one as if that were the host, and the result is then given the real host's name. */
const void *ballast_lane_worker_direct(proxy_worker *worker, request_rec *r,
                                       const apr_array_header_t *addresses)
{
    apr_uri_t url;
    proxy_conn_rec *conn;
    worker->s->is_address_reusable = 1;
    worker->s->address_ttl = -1;
    if (!addresses->nelts ||
        apr_uri_parse(r->pool, r->filename + strlen("proxy:"), &url) != APR_SUCCESS ||
        ap_proxy_acquire_connection("ballast", &conn, worker, r->server) != OK) {
        return NULL;
    }
    apr_port_t port = url.port ? url.port : ap_proxy_port_of_scheme(url.scheme);
    const char **texts = (const char **)addresses->elts;
    if (ap_proxy_determine_address("ballast", conn, texts[0], port, 0, NULL, r->server) ==
        APR_SUCCESS) {
        conn->hostname = apr_pstrdup(conn->pool, url.hostname);
        apr_sockaddr_t *last = conn->addr;
        for (int i = 1; i < addresses->nelts; i++) {
            apr_sockaddr_t *next;
            if (apr_sockaddr_info_get(&next, texts[i], APR_UNSPEC, port, 0, last->pool) ==
                APR_SUCCESS) {
                last = last->next = next;
            }
        }
    }
    const void *mark = conn->address;
    ap_proxy_release_connection("ballast", conn, r->server);
    return mark;
}

apr_sockaddr_t *ballast_lane_worker_moved(const proxy_worker *worker, const void **mark)
{
    const proxy_conn_rec *conn = worker->cp->conn;
    if (!conn || !conn->address || conn->address == *mark) {
        return NULL;
    }
    *mark = conn->address;
    return conn->addr;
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

/* mod_proxy's own record of the addresses begins with the list. */
apr_sockaddr_t *ballast_first_address(const proxy_conn_rec *conn)
{
    return conn->address ? *(apr_sockaddr_t **)conn->address : conn->addr;
}

bool ballast_address_has_moved(proxy_conn_rec *conn, server_rec *server)
{
    return !conn->uds_path && conn->worker->s->is_address_reusable &&
           ap_proxy_determine_address("ballast", conn, conn->hostname, conn->port,
                                      PROXY_DETERMINE_ADDRESS_CHECK, NULL, server) == APR_SUCCESS;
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
