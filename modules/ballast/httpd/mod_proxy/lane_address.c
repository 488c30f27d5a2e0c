#include "httpd/mod_proxy/lane_address.h"

static apr_port_t port_of(const apr_uri_t *url)
{
    return url->port ? url->port : ap_proxy_port_of_scheme(url->scheme);
}

static void append(apr_sockaddr_t *last, const apr_array_header_t *addresses)
{
    for (int i = 1; i < addresses->nelts; i++) {
        apr_sockaddr_t *next;
        if (apr_sockaddr_info_get(&next, APR_ARRAY_IDX(addresses, i, const char *), APR_UNSPEC,
                                  last->port, 0, last->pool) == APR_SUCCESS) {
            last = last->next = next;
        }
    }
}

#ifdef HAVE_PROXY_ADDRESSES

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
    if (ap_proxy_determine_address("ballast", conn, APR_ARRAY_IDX(addresses, 0, const char *),
                                   port_of(&url), 0, NULL, r->server) == APR_SUCCESS) {
        conn->hostname = apr_pstrdup(conn->pool, url.hostname);
        append(conn->addr, addresses);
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

/* mod_proxy's own record of the addresses begins with the list. */
apr_sockaddr_t *ballast_first_address(proxy_conn_rec *conn)
{
    return conn->address ? *(apr_sockaddr_t **)conn->address : conn->addr;
}

bool ballast_address_has_moved(proxy_conn_rec *conn, server_rec *server)
{
    return !conn->uds_path && conn->worker->s->is_address_reusable &&
           ap_proxy_determine_address("ballast", conn, conn->hostname, conn->port,
                                      PROXY_DETERMINE_ADDRESS_CHECK, NULL, server) == APR_SUCCESS;
}

#else

/* Before 2.4.59 a worker keeps a plain list for good, and looks no name up again. */

apr_interval_time_t ballast_address_lifetime(const proxy_worker_shared *member)
{
    return member->is_address_reusable ? -1 : 0;
}

const void *ballast_lane_worker_direct(proxy_worker *worker, request_rec *r,
                                       const apr_array_header_t *addresses)
{
    apr_uri_t url;
    apr_sockaddr_t *first;
    worker->s->is_address_reusable = 1;
    if (addresses->nelts &&
        apr_uri_parse(r->pool, r->filename + strlen("proxy:"), &url) == APR_SUCCESS &&
        apr_sockaddr_info_get(&first, APR_ARRAY_IDX(addresses, 0, const char *), APR_UNSPEC,
                              port_of(&url), 0, worker->cp->pool) == APR_SUCCESS) {
        append(first, addresses);
        worker->cp->addr = first;
    }
    return NULL;
}

apr_sockaddr_t *ballast_lane_worker_moved(const proxy_worker *worker, const void **mark)
{
    (void)worker;
    (void)mark;
    return NULL;
}

/* For a unix socket the record holds only the path. */
apr_sockaddr_t *ballast_first_address(proxy_conn_rec *conn)
{
    if (conn->uds_path && conn->addr->family != APR_UNIX) {
        apr_sockaddr_info_get(&conn->addr, conn->uds_path, APR_UNIX, 0, 0, conn->pool);
    }
    return conn->addr;
}

bool ballast_address_has_moved(proxy_conn_rec *conn, server_rec *server)
{
    (void)conn;
    (void)server;
    return false;
}

#endif
