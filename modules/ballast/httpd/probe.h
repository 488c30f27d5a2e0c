/* One probe of one member: a connection of its own, a question, and the start of the reply. */
#ifndef BALLAST_PROBE_H
#define BALLAST_PROBE_H

#include "httpd/runtime.h"

#include <pthread.h>

typedef struct {
    apr_pool_t *pool;
    ballast_local_t *local;
    proxy_worker_shared member; /* where it is */
    const char *target;         /* its `probe` setting */
    apr_time_t deadline;

    pthread_mutex_t mutex; /* guards the two below */
    apr_socket_t *socket;
    bool interrupted;
} ballast_probe_t;

/* Blocks, and so needs a thread to itself: resolving a name and mod_ssl's handshake cannot be done
 * otherwise. Returns why the member failed, or NULL if it passed. */
const char *ballast_probe_run(ballast_probe_t *probe);

/* From another thread: makes the probe end soon. */
void ballast_probe_interrupt(ballast_probe_t *probe);

#endif
