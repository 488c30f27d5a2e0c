/* One probe of one member: a connection of its own, a question, and the start of the reply. */
#ifndef BALLAST_PROBE_H
#define BALLAST_PROBE_H

#include "formats/probe/dialog.h"
#include "httpd/members/addresses.h"

#include <pthread.h>

typedef struct {
    /* The caller sets these and zeroes the rest. */
    apr_pool_t *pool;
    ballast_local_balancer_t *local;
    ballast_ref_t ref;          /* of the member */
    proxy_worker_shared member; /* where it is */
    ballast_member_settings_t settings;
    const char *name; /* that it was discovered under, or empty */
    apr_time_t deadline;

    /* Once it has ended. */
    ballast_probe_result_t result;
    const char *why;   /* unless it passed */
    bool inconclusive; /* it failed because this server is short of something */

    pthread_mutex_t mutex; /* guards the two below against ballast_probe_interrupt() */
    int socket;            /* or -1 */
    bool interrupted;

    ballast_probe_question_t question;
    const apr_array_header_t *places; /* to connect to */
    int next_place;
    bool connected;
    ballast_dialog_t *dialog; /* NULL if it only connects */
} ballast_probe_t;

void ballast_probe_init(ballast_probe_t *probe);
void ballast_probe_destroy(ballast_probe_t *probe);

/* Whether it needs ballast_probe_run(): looking up a name and mod_ssl's handshake both block. */
bool ballast_probe_blocks(const ballast_probe_t *probe);

/* Does what can be done without waiting. Returns POLLIN or POLLOUT, for which `socket` must then be
 * ready before the next call; or 0 once the probe has ended. */
int ballast_probe_advance(ballast_probe_t *probe);

/* Runs the probe to its end or its deadline. */
void ballast_probe_run(ballast_probe_t *probe);

/* Why it has failed, if its deadline comes now. Only for the thread that runs it. */
const char *ballast_probe_lateness(const ballast_probe_t *probe);

/* From another thread: makes ballast_probe_run() end soon. */
void ballast_probe_interrupt(ballast_probe_t *probe);

/* The member's name, for addresses.h. */
ballast_name_t ballast_probe_name(const ballast_probe_t *probe);

#endif
