/* Why a probe's TLS handshake failed. mod_ssl says only that it did, so OpenSSL is asked. */
#ifndef BALLAST_PROBE_HANDSHAKE_H
#define BALLAST_PROBE_HANDSHAKE_H

#include "httpd/mod_proxy/base.h"

typedef struct {
    /* The caller sets these and zeroes the rest. */
    apr_pool_t *pool;
    const char *name; /* that the certificate must have */
    bool is_http2;

    const char *alert; /* with which the member ended the connection */
    const char *error; /* with which OpenSSL did */
    const char *flaws; /* for which mod_ssl may refuse a handshake that OpenSSL has completed */
} ballast_handshake_t;

void ballast_handshake_register(void);

/* Notes what happens on the connections that this thread sets up, until it is called with NULL. */
void ballast_handshake_watch(ballast_handshake_t *handshake);

const char *ballast_handshake_failure(const ballast_handshake_t *handshake);

#endif
