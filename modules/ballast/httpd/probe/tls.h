/* A probe's dialog through mod_ssl, with the settings that the balancer's requests have. */
#ifndef BALLAST_PROBE_TLS_H
#define BALLAST_PROBE_TLS_H

#include "formats/probe.h"
#include "httpd/runtime.h"

typedef struct {
    apr_pool_t *pool;
    const ballast_local_balancer_t *local;
    const proxy_worker_shared *member;
    int socket; /* connected; it stays the caller's to close */
    apr_time_t deadline;
} ballast_tls_probe_t;

/* Blocks. Returns what ballast_dialog_read() last did, and sets `*failure` if TLS itself failed. */
int ballast_tls_converse(const ballast_tls_probe_t *probe, ballast_dialog_t *dialog,
                         const char **failure);

#endif
