/* One probe of one member: a connection of its own, a question, and the start of the reply. */
#ifndef BALLAST_PROBE_H
#define BALLAST_PROBE_H

#include "httpd/runtime.h"

#include <pthread.h>

typedef struct {
    apr_pool_t *pool;
    ballast_local_balancer_t *local;
    ballast_ref_t ref;          /* of the member */
    proxy_worker_shared member; /* where it is */
    const char *target;         /* its `probe` setting */
    apr_time_t deadline;
    bool inconclusive; /* it failed through this server's lack of something */

    pthread_mutex_t mutex; /* guards the two below */
    apr_socket_t *socket;
    bool interrupted;
} ballast_probe_t;

/* Blocks, and so needs a thread to itself: resolving a name and mod_ssl's handshake cannot be done
 * otherwise. Returns why the member failed, or NULL if it passed. */
const char *ballast_probe_run(ballast_probe_t *probe);

/* Looks the member's name up if that is due, or if the probe failed. It may take long, so it comes
 * after the verdict. */
void ballast_probe_refresh_addresses(const ballast_probe_t *probe, bool failed);

/* From another thread: makes the probe end soon. */
void ballast_probe_interrupt(ballast_probe_t *probe);

#endif
