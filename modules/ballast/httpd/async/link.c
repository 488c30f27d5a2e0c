#include "httpd/async/link.h"

#include "httpd/runtime.h"

#include <http_ssl.h>

ballast_link_t *ballast_link_of(const conn_rec *c)
{
    return ballast.is_async && !c->master ? ap_get_module_config(c->conn_config, &ballast_module)
                                          : NULL;
}

apr_interval_time_t ballast_link_timeout(const ballast_link_t *link)
{
    apr_interval_time_t timeout;
    apr_socket_timeout_get(link->apr_socket, &timeout);
    return timeout;
}

static int attach(conn_rec *c, void *socket)
{
    int fd;
    if (!ballast.is_async || c->master || !socket || apr_os_sock_get(&fd, socket) != APR_SUCCESS) {
        return DECLINED;
    }
    ballast_link_t *link = apr_palloc(c->pool, sizeof *link);
    *link = (ballast_link_t){c, socket, {.fd = fd}, .has_tls = ap_ssl_conn_is_ssl(c)};
    ap_set_module_config(c->conn_config, &ballast_module, link);
    return DECLINED;
}

void ballast_link_register(void)
{
    ap_hook_pre_connection(attach, NULL, NULL, APR_HOOK_LAST - 1);
}
