#include "httpd/tick.h"

#include "core/board.h"
#include "core/upkeep.h"
#include "httpd/detach.h"
#include "httpd/discovery/discoverer.h"
#include "httpd/fleet/follower.h"
#include "httpd/judge.h"
#include "httpd/members/lanes.h"
#include "httpd/members/members.h"
#include "httpd/probe/prober.h"
#include "httpd/transport/closer.h"

#include <ap_mpm.h>
#include <linux/capability.h>
#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>

#define WHILE_CLOSING apr_time_from_msec(20)

static pthread_t thread;
static ballast_word_t stopping;
static bool is_threadless;

/* An idle child must still see members come and go: mod_proxy_hcheck may be running in it, and it
 * holds connections. */
static void keep_up(bool may_pause)
{
    bool did_upkeep = ballast_upkeep(ballast.board);
    for (int i = 0; i < ballast.locals->nelts; i++) {
        ballast_local_balancer_t *local =
            APR_ARRAY_IDX(ballast.locals, i, ballast_local_balancer_t *);
        if (may_pause && local->followed != local->roster->balancer->members_epoch) {
            ballast_members_adopt_all(local);
        }
        if (local->has_ttl || (did_upkeep && local->has_checks) ||
            local->followed != local->roster->balancer->members_epoch) {
            ballast_members_refresh(local);
        }
    }
    ballast_lanes_close_discarded(may_pause);
    ballast_board_settle(ballast.board);
}

static void tick_once(bool is_tick_process)
{
    keep_up(true);
    ballast_follower_step(is_tick_process);
    ballast_judge_step(is_tick_process);
    apr_interval_time_t pause = ballast_discoverer_step(
        is_tick_process, ballast_closer_step() ? WHILE_CLOSING : BALLAST_UPKEEP_EVERY);
    if (!ballast_prober_step(is_tick_process)) {
        ballast_word_wait(&stopping, false, pause);
    }
}

static void resign(void)
{
    ballast_judge_resign();
    ballast_follower_resign();
    ballast_discoverer_resign();
    ballast_prober_resign();
}

static void *tick(void *unused)
{
    while (!stopping) {
        tick_once(false);
    }
    resign();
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

static bool may_change_user(void)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3];
    return syscall(SYS_capget, &header, sets) == 0 &&
           sets[0].permitted & (CAP_TO_MASK(CAP_SETUID) | CAP_TO_MASK(CAP_SETGID));
}

static void follow_members(void)
{
    for (int i = 0; i < ballast.locals->nelts; i++) {
        ballast_members_refresh(APR_ARRAY_IDX(ballast.locals, i, ballast_local_balancer_t *));
    }
}

static void tick_for_all(void)
{
    ballast_header_t *header = ballast.board->header;
    apr_uint32_t self = (apr_uint32_t)ballast.board->pid;
    header->tick_process = self;
    if (!ballast_drop_rights()) {
        return;
    }
    ballast.board->is_parent = false;
    follow_members();
    while (header->tick_process == self && !header->superseded &&
           header->configuration == ballast.board->configuration &&
           !ballast_has_exited(ballast.parent)) {
        tick_once(true);
    }
    resign();
}

/* The caller's own id holds the place until the new process has put its own there. */
static void start_tick_process(void)
{
    ballast_word_t *place = &ballast.board->header->tick_process;
    apr_uint32_t holder = *place;
    if ((!holder || ballast_has_exited((pid_t)holder)) &&
        atomic_compare_exchange_strong(place, &holder, (apr_uint32_t)getpid()) &&
        !ballast_detach("ballast-tick", tick_for_all, 0)) {
        *place = holder;
        ap_log_error(APLOG_MARK, APLOG_ERR, errno, ballast.main_server,
                     "The process that runs probes and discovery cannot be started, and is tried "
                     "again. Raise the limit on processes.");
    }
}

void ballast_tick_supervise(void)
{
    if (ballast.board && ballast_header_is_sound(ballast.board) &&
        ballast.board->header->tick_process) {
        start_tick_process();
    }
}

void ballast_tick_if_threadless(void)
{
    static _Atomic apr_time_t next;
    if (is_threadless && ballast_now() >= next) {
        next = ballast_now() + BALLAST_UPKEEP_EVERY;
        keep_up(false);
    }
}

void ballast_tick_start(apr_pool_t *child)
{
    if (!ballast.locals->nelts) {
        return;
    }
    follow_members();
    ballast_closer_init();
    is_threadless =
        ballast_mpm_figure(AP_MPMQ_IS_THREADED) == AP_MPMQ_NOT_SUPPORTED && may_change_user();
    bool has_work = ballast_has_probes() || ballast.discover_lines->nelts || ballast.fleet;
    if (is_threadless || (has_work && ballast_mpm_figure(AP_MPMQ_MAX_REQUESTS_DAEMON) > 0)) {
        start_tick_process();
    }
    int error = is_threadless ? 0 : start_without_signals();
    if (error) {
        is_threadless = true;
        ap_log_error(
            APLOG_MARK, APLOG_ERR, error, ballast.main_server,
            "This child cannot start a background thread, and relies on the others'. Raise "
            "the limit on threads.");
    } else if (!is_threadless) {
        apr_pool_pre_cleanup_register(child, NULL, stop);
    }
}
