#include "httpd/tick.h"

#include "core/upkeep.h"
#include "httpd/peers.h"
#include "httpd/prober.h"

#include <signal.h>

static pthread_t thread;
static ballast_word_t stopping;

/* An idle child must still see members come and go: mod_proxy_hcheck may be running in it, and it
 * holds connections. */
static void keep_up(bool did_upkeep)
{
    for (int i = 0; i < ballast.locals->nelts; i++) {
        ballast_local_t *local = APR_ARRAY_IDX(ballast.locals, i, ballast_local_t *);
        if (local->has_ttl || (did_upkeep && local->has_checks) ||
            local->followed != local->roster->balancer->members_epoch) {
            ballast_peers_refresh(local);
        }
    }
    ballast_lanes_close_discarded();
}

static void *tick(void *unused)
{
    while (!stopping) {
        keep_up(ballast_upkeep(ballast.board));
        ballast_word_wait(&stopping, false,
                          ballast_prober_step() ? BALLAST_PROBER_EVERY : BALLAST_UPKEEP_EVERY);
    }
    ballast_prober_resign();
    return unused;
}

/* Under prefork this can run in a signal handler that interrupted the holder of a lock, for which
 * the thread may be waiting. So the wait has a limit; the process is about to exit. */
static apr_status_t stop(void *unused)
{
    (void)unused;
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += 1;
    stopping = true;
    ballast_word_wake(&stopping);
    pthread_timedjoin_np(thread, NULL, &deadline);
    return APR_SUCCESS;
}

/* The MPM's signal handlers must not run in this thread, nor in those that it starts. */
static int start_without_signals(void)
{
    sigset_t all;
    sigset_t usual;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &usual);
    int error = pthread_create(&thread, NULL, tick, NULL);
    pthread_sigmask(SIG_SETMASK, &usual, NULL);
    return error;
}

void ballast_tick_start(apr_pool_t *child)
{
    if (!ballast.locals->nelts) {
        return;
    }
    for (int i = 0; i < ballast.locals->nelts; i++) {
        ballast_peers_refresh(APR_ARRAY_IDX(ballast.locals, i, ballast_local_t *));
    }
    int error = start_without_signals();
    if (error) {
        ap_log_error(
            APLOG_MARK, APLOG_ERR, error, ballast.main_server,
            "This child cannot start a background thread, and relies on the others'. Raise "
            "the limit on threads.");
    } else {
        apr_pool_pre_cleanup_register(child, NULL, stop);
    }
}
