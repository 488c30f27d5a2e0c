/* A probe's dialog through mod_ssl, with the settings that the balancer's requests have. */
#ifndef BALLAST_PROBE_TLS_H
#define BALLAST_PROBE_TLS_H

#include "formats/probe/dialog.h"
#include "httpd/runtime.h"

typedef struct {
    apr_pool_t *pool;
    const ballast_local_balancer_t *local;
    const ballast_probe_question_t *question;
    int socket; /* connected; it stays the caller's to close */
    apr_time_t deadline;
} ballast_tls_probe_t;

/* Blocks until it has a result. Sets `*why` unless that is a pass. */
ballast_probe_result_t ballast_tls_converse(const ballast_tls_probe_t *probe,
                                            ballast_dialog_t *dialog, const char **why);

#endif
