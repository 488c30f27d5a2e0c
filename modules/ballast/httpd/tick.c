#include "httpd/tick.h"

#include "core/upkeep.h"
#include "httpd/detach.h"
#include "httpd/members/lanes.h"
#include "httpd/members/members.h"
#include "httpd/probe/prober.h"

#include <ap_mpm.h>
#include <linux/capability.h>
#include <mod_unixd.h>
#include <mpm_common.h>
#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>

typedef enum {
    RUNNING,
    FINISHING, /* the child is leaving, and its probes go on to their verdicts */
    STOPPING,
    STOPPED,
} phase_t;

static pthread_t thread;
static ballast_word_t phase;
static atomic_bool is_threadless, is_hurried;
static pid_t parent;

/* An idle child must still see members come and go: mod_proxy_hcheck may be running in it, and it
 * holds connections. */
static void keep_up(void)
{
    bool did_upkeep = ballast_upkeep(ballast.board);
    for (int i = 0; i < ballast.locals->nelts; i++) {
        ballast_local_balancer_t *local =
            APR_ARRAY_IDX(ballast.locals, i, ballast_local_balancer_t *);
        if (local->has_ttl || (did_upkeep && local->has_checks) ||
            local->followed != local->roster->balancer->members_epoch) {
            ballast_members_refresh(local);
        }
    }
    ballast_lanes_close_discarded();
    ballast_board_settle(ballast.board);
}

/* Does one round and sleeps. Returns false when it is time to end. */
static bool tick_once(phase_t now)
{
    keep_up();
    bool probing = ballast_prober_step(now == RUNNING);
    if (now == STOPPING || (now == FINISHING && !probing)) {
        ballast_prober_abort();
        return false;
    }
    ballast_word_wait(&phase, now, probing ? BALLAST_PROBER_EVERY : BALLAST_UPKEEP_EVERY);
    return true;
}

static void *tick(void *unused)
{
    while (tick_once(phase)) {
    }
    phase = STOPPED;
    return unused;
}

static void enter(phase_t next)
{
    apr_uint32_t seen = phase;
    while (seen < next && !atomic_compare_exchange_weak(&phase, &seen, next)) {
    }
    ballast_word_wake(&phase);
}

static bool is_threaded(void)
{
    int threaded = AP_MPMQ_NOT_SUPPORTED;
    ap_mpm_query(AP_MPMQ_IS_THREADED, &threaded);
    return threaded != AP_MPMQ_NOT_SUPPORTED;
}

/* prefork never calls an exit graceful. When it must hurry, it exits from a signal's handler. */
static void note_stopping(apr_pool_t *child, int graceful)
{
    (void)child;
    sigset_t blocked;
    pthread_sigmask(SIG_BLOCK, NULL, &blocked);
    is_hurried =
        is_threaded() ? !graceful : sigismember(&blocked, SIGTERM) || sigismember(&blocked, SIGHUP);
}

/* A child may live for less than a probe's timeout, as under MaxConnectionsPerChild, and a member
 * that hangs would then never fail. So it waits for its probes, unless httpd tells it to stop. */
static void finish_probes(void)
{
    sigset_t stop_signals;
    sigemptyset(&stop_signals);
    sigaddset(&stop_signals, SIGTERM);
    sigaddset(&stop_signals, SIGHUP);
    pthread_sigmask(SIG_BLOCK, &stop_signals, NULL);
    enter(FINISHING);
    while (phase != STOPPED &&
           sigtimedwait(&stop_signals, NULL, &(struct timespec){.tv_nsec = 1000000}) < 0) {
    }
}

/* Under prefork this can run in a signal handler that interrupted the holder of a lock, for which
 * the thread may be waiting. So the last wait has a limit; the process is about to exit. */
static apr_status_t stop(void *unused)
{
    (void)unused;
    if (!is_hurried) {
        finish_probes();
    }
    enter(STOPPING);
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += 1;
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

static bool may_change_user(void)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3];
    return syscall(SYS_capget, &header, sets) == 0 &&
           sets[0].permitted & (CAP_TO_MASK(CAP_SETUID) | CAP_TO_MASK(CAP_SETGID));
}

/* mpm-itk's children are still root. This process talks to members, and needs no such rights. */
static bool drop_rights(void)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = {0};
    return (geteuid() != 0 || ap_unixd_setup_child() == 0) &&
           syscall(SYS_capset, &header, none) == 0;
}

static void tick_for_all(void)
{
    ballast_header_t *header = ballast.board->header;
    apr_uint32_t self = (apr_uint32_t)ballast.board->pid;
    header->tick_process = self;
    if (!drop_rights()) {
        return;
    }
    bool wanted = true;
    while (tick_once(wanted ? RUNNING : FINISHING)) {
        wanted = header->tick_process == self && !header->superseded &&
                 header->configuration == ballast.board->configuration &&
                 !ballast_has_exited(parent);
        phase = wanted ? RUNNING : FINISHING;
    }
}

/* The child's own id holds the place until the new process has put its own there. */
static void start_tick_process(void)
{
    ballast_word_t *place = &ballast.board->header->tick_process;
    apr_uint32_t holder = *place;
    parent = getppid();
    if ((!holder || ballast_has_exited((pid_t)holder)) &&
        atomic_compare_exchange_strong(place, &holder, (apr_uint32_t)getpid()) &&
        !ballast_detach("ballast-tick", tick_for_all, 0)) {
        *place = 0;
        ap_log_error(APLOG_MARK, APLOG_ERR, errno, ballast.main_server,
                     "The process that runs probes cannot be started, until the next child tries "
                     "again. Raise the limit on processes.");
    }
}

void ballast_tick_if_threadless(void)
{
    static _Atomic apr_time_t next;
    if (is_threadless && ballast_now() >= next) {
        next = ballast_now() + BALLAST_UPKEEP_EVERY;
        keep_up();
    }
}

void ballast_tick_start(apr_pool_t *child)
{
    if (!ballast.locals->nelts) {
        return;
    }
    for (int i = 0; i < ballast.locals->nelts; i++) {
        ballast_members_refresh(APR_ARRAY_IDX(ballast.locals, i, ballast_local_balancer_t *));
    }
    if (!is_threaded() && may_change_user()) {
        is_threadless = true;
        return;
    }
    int error = start_without_signals();
    if (error) {
        is_threadless = true;
        ap_log_error(
            APLOG_MARK, APLOG_ERR, error, ballast.main_server,
            "This child cannot start a background thread, and relies on the others'. Raise "
            "the limit on threads.");
    } else {
        apr_pool_pre_cleanup_register(child, NULL, stop);
    }
}

/* Last, since probes need what mod_ssl sets up in a child. */
static void finish_start(apr_pool_t *child, server_rec *server)
{
    (void)child;
    (void)server;
    if (is_threadless && !is_threaded()) {
        start_tick_process();
    }
}

void ballast_tick_register(void)
{
    static const char *const watchdog[] = {"mod_watchdog.c", NULL};
    static const char *const ssl[] = {"mod_ssl.c", NULL};
    ap_hook_child_init(finish_start, ssl, watchdog, APR_HOOK_LAST);
    ap_hook_child_stopping(note_stopping, NULL, NULL, APR_HOOK_MIDDLE);
}
