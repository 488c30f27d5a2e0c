#include "httpd/tick.h"

#include "core/upkeep.h"
#include "httpd/peers.h"

#include <signal.h>

struct ballast_thread {
    pthread_t id;
    ballast_word_t stopping;
    void (*work)(ballast_thread_t *thread);
};

static void *run(void *data)
{
    ballast_thread_t *thread = data;
    thread->work(thread);
    return NULL;
}

/* Under prefork this can run in a signal handler that interrupted the holder of a lock, for which
 * the thread may be waiting. So the wait has a limit; the process is about to exit. */
static apr_status_t stop(void *data)
{
    ballast_thread_t *thread = data;
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += 1;
    thread->stopping = true;
    ballast_word_wake(&thread->stopping);
    pthread_timedjoin_np(thread->id, NULL, &deadline);
    return APR_SUCCESS;
}

void ballast_thread_start(apr_pool_t *child, void (*work)(ballast_thread_t *thread))
{
    ballast_thread_t *thread = apr_pcalloc(ballast.pool, sizeof *thread);
    sigset_t all;
    sigset_t usual;
    thread->work = work;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &usual);
    int error = pthread_create(&thread->id, NULL, run, thread);
    pthread_sigmask(SIG_SETMASK, &usual, NULL);
    if (error) {
        ap_log_error(
            APLOG_MARK, APLOG_ERR, error, ballast.main_server,
            "This child cannot start a background thread, and relies on the others'. Raise "
            "the limit on threads.");
    } else {
        apr_pool_pre_cleanup_register(child, thread, stop);
    }
}

bool ballast_thread_sleep(ballast_thread_t *thread, apr_interval_time_t span)
{
    if (span) {
        ballast_word_wait(&thread->stopping, false, span);
    }
    return !thread->stopping;
}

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

static void tick(ballast_thread_t *thread)
{
    while (ballast_thread_sleep(thread, BALLAST_UPKEEP_EVERY)) {
        keep_up(ballast_upkeep(ballast.board));
    }
}

void ballast_tick_start(apr_pool_t *child)
{
    for (int i = 0; i < ballast.locals->nelts; i++) {
        ballast_peers_refresh(APR_ARRAY_IDX(ballast.locals, i, ballast_local_t *));
    }
    if (ballast.locals->nelts) {
        ballast_thread_start(child, tick);
    }
}
