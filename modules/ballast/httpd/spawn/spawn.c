#include "httpd/spawn/spawn.h"

#include "httpd/config/spawn_line.h"
#include "httpd/spawn/supervisor.h"
#include "spawn/keeper.h"
#include "spawn/vacate.h"
#include "spawn/yard.h"

#include <ap_mpm.h>
#include <apr_portable.h>
#include <fcntl.h>
#include <mpm_common.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define RETAINED_KEY "mod_ballast spawn"
#define SUPERVISOR_PATIENCE_MS 2000

/* What outlives the module's own code. Every release must be able to read it, so it never changes.
 */
typedef struct {
    ballast_yard_t *yard;
    apr_uint32_t layout;
    int inbox, notes, httpd, lifeline;
    apr_file_t *hold; /* the lifeline's other end, which httpd's children inherit */
} retained_t;

static retained_t *retained;
static pid_t parent;
static apr_proc_t supervisor; /* its pid is 0 while there is none */
static apr_pool_t *log_pool;

static void on_supervisor(int reason, void *data, int status);

static void start_supervisor(void)
{
    sigset_t all;
    sigset_t usual;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &usual);
    pid_t pid = ballast_yard_fork(retained->yard);
    if (pid == 0) {
        ballast_supervise(&(ballast_spawn_context_t){retained->yard, retained->notes,
                                                     retained->httpd, retained->lifeline,
                                                     ballast_now},
                          retained->inbox);
    }
    int error = errno;
    pthread_sigmask(SIG_SETMASK, &usual, NULL);
    if (pid < 0) {
        ap_log_error(APLOG_MARK, APLOG_ERR, error, ballast.main_server,
                     "The supervisor of spawned processes cannot be started; it is tried again.");
        return;
    }
    supervisor.pid = pid;
    apr_proc_other_child_register(&supervisor, on_supervisor, &supervisor, NULL, ballast.pool);
}

static int keep_supervisor(apr_pool_t *pool, server_rec *server)
{
    (void)pool;
    (void)server;
    int state = AP_MPMQ_STOPPING;
    ap_mpm_query(AP_MPMQ_MPM_STATE, &state);
    if (retained && !supervisor.pid && state != AP_MPMQ_STOPPING) {
        ap_log_error(APLOG_MARK, APLOG_WARNING, 0, ballast.main_server,
                     "The supervisor of spawned processes has died, and is replaced. Its processes "
                     "go on serving.");
        start_supervisor();
    }
    return DECLINED;
}

static void on_supervisor(int reason, void *data, int status)
{
    (void)status;
    if (reason == APR_OC_REASON_DEATH || reason == APR_OC_REASON_LOST) {
        ballast_board_forget(ballast.board, supervisor.pid);
        supervisor.pid = 0;
        apr_proc_other_child_unregister(data);
        keep_supervisor(NULL, NULL);
    }
}

static void stop_supervisor(void)
{
    kill(supervisor.pid, SIGTERM);
    for (int ms = 0; waitpid(supervisor.pid, NULL, WNOHANG) == 0; ms++) {
        if (ms == SUPERVISOR_PATIENCE_MS && kill(supervisor.pid, SIGKILL) < 0) {
            return;
        }
        apr_sleep(apr_time_from_msec(1));
    }
}

/* httpd clears the logs' pool after it has read the next configuration. If that has this module,
 * keep_hold() has cancelled this cleanup by then. If not, our code is gone, so it must be APR's. */
#define LET_GO ((apr_status_t(*)(void *))apr_file_close)

static int keep_hold(apr_pool_t *config, apr_pool_t *logs, apr_pool_t *scratch)
{
    (void)config;
    (void)scratch;
    const retained_t *former = ap_retained_data_get(RETAINED_KEY);
    if (former) {
        apr_pool_cleanup_kill(logs, former->hold, LET_GO);
    }
    log_pool = logs;
    return OK;
}

/* When httpd exits, the scoreboard is unmapped before this runs. Under -X the parent has given up
 * root and can signal nobody, so closing the yard must be enough. */
static apr_status_t end_configuration(void *unused)
{
    (void)unused;
    if (getpid() != parent) {
        return APR_SUCCESS;
    }
    bool exiting = ap_state_query(AP_SQ_MAIN_STATE) == AP_SQ_MS_EXITING;
    retained->yard->closed = exiting;
    if (supervisor.pid) {
        stop_supervisor();
    }
    if (exiting) {
        ballast_yard_close(retained->yard, 2 * BALLAST_STOP_DEADLINE);
    } else {
        apr_pool_cleanup_register(log_pool, retained->hold, LET_GO, apr_pool_cleanup_null);
    }
    if (!exiting && supervisor.pid) {
        ballast_board_forget(ballast.board, supervisor.pid);
    }
    supervisor.pid = 0;
    retained = NULL;
    return APR_SUCCESS;
}

/* The time limit keeps a keeper from waiting for ever for a supervisor to read its notes. */
static bool open_channels(retained_t *fresh)
{
    int pair[2];
    struct timeval patience = {.tv_sec = 1};
    if (socketpair(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0, pair) < 0) {
        return false;
    }
    fresh->inbox = pair[0];
    fresh->notes = pair[1];
    fresh->httpd = (int)syscall(SYS_pidfd_open, getpid(), 0);
    return fresh->httpd >= 0 &&
           setsockopt(fresh->notes, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience) == 0;
}

static bool is_held(void)
{
    apr_os_file_t fd = -1;
    return retained->hold && apr_os_file_get(&fd, retained->hold) == APR_SUCCESS && fd >= 0;
}

static bool renew_lifeline(void)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0) {
        return false;
    }
    if (retained->hold) {
        apr_file_close(retained->hold);
        close(retained->lifeline);
    }
    retained->lifeline = ends[0];
    return apr_os_pipe_put(&retained->hold, &ends[1], ballast.main_server->process->pool) ==
           APR_SUCCESS;
}

/* Servers may share a runtime directory, so each names its sockets from a random number on. */
static bool open_yard(void)
{
    if (!retained) {
        retained = ap_retained_data_create(RETAINED_KEY, sizeof *retained);
        if (!open_channels(retained)) {
            return false;
        }
    }
    if (retained->layout == BALLAST_YARD_LAYOUT && is_held()) {
        return true;
    }
    if (retained->yard) {
        retained->yard->closed = true;
    }
    if (!renew_lifeline() || !(retained->yard = ballast_yard_create())) {
        return false;
    }
    retained->layout = BALLAST_YARD_LAYOUT;
    ap_random_insecure_bytes(&retained->yard->serial, sizeof retained->yard->serial);
    return true;
}

const char *ballast_spawn_startup(apr_pool_t *scratch)
{
    for (int i = 0; i < ballast.locals->nelts; i++) {
        ballast_local_balancer_t *local =
            APR_ARRAY_IDX(ballast.locals, i, ballast_local_balancer_t *);
        local->roster->balancer->spawning.enabled = local->spawn != NULL;
        if (local->spawn) {
            local->spawn->crew.balancer = local->plan.ref;
        }
    }
    retained = ap_retained_data_get(RETAINED_KEY);
    if (!retained && !ballast.spawn_lines->nelts) {
        return NULL;
    }
    if (!open_yard()) {
        return apr_psprintf(scratch, "BallastSpawn, which needs Linux 5.3, cannot be set up: %s.",
                            strerror(errno));
    }
    parent = getpid();
    start_supervisor();
    apr_pool_cleanup_register(ballast.pool, NULL, end_configuration, apr_pool_cleanup_null);
    return NULL;
}

void ballast_spawn_demand(const ballast_local_balancer_t *local)
{
    if (local->spawn && local->roster->balancer->spawning.has_room) {
        ballast_ring(retained->notes);
    }
}

ballast_problem_t *ballast_spawn_restart(const ballast_local_balancer_t *local,
                                         const ballast_edit_t *edit)
{
    if (!local->spawn) {
        return ballast_problem(edit->pool, BALLAST_CONFLICT, "balancer",
                               "%s has no BallastSpawn line, and so no processes to restart.",
                               BALLAST_LABEL(&local->plan));
    }
    if (ballast.board->header->superseded) {
        return ballast_problem(edit->pool, BALLAST_TRY_AGAIN, NULL,
                               "The server has just been reloaded. Ask again.");
    }
    local->roster->balancer->spawning.restarts_asked++;
    ballast_ring(retained->notes);
    ballast_event_record(ballast.board,
                         (ballast_event_text_t){local->plan.ref.slot, .who = edit->who,
                                                .what = "restart", .why = edit->why});
    return NULL;
}

static void close_inbox(apr_pool_t *child, server_rec *server)
{
    (void)child;
    (void)server;
    if (retained && getpid() != parent) {
        close(retained->inbox);
    }
}

void ballast_spawn_register(void)
{
    ap_hook_pre_config(keep_hold, NULL, NULL, APR_HOOK_MIDDLE);
    ap_hook_monitor(keep_supervisor, NULL, NULL, APR_HOOK_MIDDLE);
    ap_hook_child_init(close_inbox, NULL, NULL, APR_HOOK_FIRST);
}
