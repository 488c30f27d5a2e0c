/* Errands: requests that run in a fiber, and how they wait.
 *
 * An errand begins in the MPM's thread and waits there for a moment, since taking a connection over
 * costs more than a quick request. After that it pauses its fiber instead, and may go on in any
 * thread. So it waits only where no other module is on its stack: see `is_patient`. */
#ifndef BALLAST_ASYNC_ERRAND_H
#define BALLAST_ASYNC_ERRAND_H

#include "async/strand.h"
#include "httpd/mod_proxy/base.h"

#include <poll.h>

typedef struct {
    int fd;
    bool has_port;
    bool is_drained; /* its last read left nothing, and no event has come since */
} ballast_socket_t;

/* As ballast_port_take(), for a socket that may have no port yet. */
int ballast_socket_take(ballast_socket_t *socket, ballast_strand_t *strand, int events);

/* Another member that has been asked the same. `has_won` is called when its socket has input. */
typedef struct {
    ballast_socket_t *socket;
    bool (*has_won)(void *context);
    void *context;
} ballast_rival_t;

struct ballast_link;

typedef struct {
    request_rec *r;
    ballast_strand_t *strand;
    ballast_socket_t *client;
    bool has_paused;       /* so the connection is ours, or is about to be */
    apr_time_t stay_until; /* in the MPM's thread, before the first pause */

    /* Only we, httpd's core and mod_proxy_http are on the stack, so I/O may pause the fiber. */
    bool is_patient;

    /* The member has the whole request, so a wait for it ends if the client leaves. */
    bool minds_client;
    bool has_written; /* to this member, so the next write is of a body that was held back */
    bool client_half_closed, client_left;

    /* For hedging; both may be NULL. The first is called once, after the next write to a member,
     * and its status is that write's. */
    apr_status_t (*on_sent)(void *context, struct ballast_link *member);
    void *context;
    const ballast_rival_t *rival;
} ballast_errand_t;

/* The errand that this code runs in, or NULL. */
ballast_errand_t *ballast_errand(void);

/* The same if it is this very request's, and not that of a main request. */
ballast_errand_t *ballast_errand_of(const request_rec *r);

/* The same while it is patient. */
ballast_errand_t *ballast_patient_errand(void);

typedef struct {
    ballast_socket_t *socket;
    int events; /* 0 waits only for an error */
    int come;
} ballast_pollfd_t;

#define BALLAST_MOST_WATCHES 3

/* Waits for an event or the deadline. It also returns when the errand's strand is woken. */
void ballast_errand_wait(ballast_errand_t *errand, ballast_pollfd_t *watches, int count,
                         apr_time_t deadline);

/* Waits for POLLIN or POLLOUT; for ever if `timeout` is negative. Returns APR_TIMEUP, or
 * APR_ECONNABORTED if it minds the client and that has left, or ECANCELED if the rival has won. */
apr_status_t ballast_errand_await(ballast_errand_t *errand, ballast_socket_t *socket, int event,
                                  apr_interval_time_t timeout);

/* Waits while `*word` is `value`, for at most `timeout` and only until the client hangs up. The
 * word must be one for which the scoreboard's bell is rung. May return early. */
void ballast_errand_await_word(ballast_errand_t *errand, ballast_word_t *word, apr_uint32_t value,
                               apr_interval_time_t timeout);

/* Waits until the strand is woken, or the deadline. May return early. */
void ballast_errand_sleep(ballast_errand_t *errand, apr_time_t deadline);

/* Moves the errand to the pinned thread, or away from it. There it may pause within a library that
 * keeps something per thread. False if it cannot move. */
bool ballast_errand_pin(ballast_errand_t *errand, bool pinned);

/* Keeps mod_proxy from logging a failure that we have caused. Returns the `r->log` to put back. */
const struct ap_logconf *ballast_hush(request_rec *r);

#endif
