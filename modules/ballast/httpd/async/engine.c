#include "httpd/async/engine.h"

#include "async/fiber.h"
#include "async/runners.h"
#include "async/strand.h"
#include "httpd/runtime.h"

#include <ap_mpm.h>
#include <mpm_common.h>
#include <pthread.h>
#include <sched.h>
#include <sys/resource.h>
#include <unistd.h>

#define MOST_DESCRIPTORS (1 << 20)
#define RESERVED_SHARE 16 /* one in this many descriptors is kept for clients and files */
#define FEWEST_RESERVED 32
#define PATIENCE_AT_EXIT apr_time_from_msec(500)
#define REPEAT_AFTER apr_time_from_sec(60)

static int descriptors;
static atomic_bool is_running;
static atomic_int connections;

static _Thread_local apr_thread_t *own_thread;

/* Modules keep things in the pool of the thread that serves a connection. */
static void enter_thread(void)
{
#ifdef AP_HAS_THREAD_LOCAL
    ap_thread_current_create(&own_thread, NULL, ballast.pool);
#else
    apr_pool_t *pool;
    apr_pool_create_unmanaged(&pool);
    apr_os_thread_t self = apr_os_thread_current();
    apr_os_thread_put(&own_thread, apr_pmemdup(pool, &self, sizeof self), pool);
#endif
}

static void leave_thread(void)
{
    if (own_thread) {
        apr_pool_destroy(apr_thread_pool_get(own_thread));
    }
}

apr_thread_t *ballast_engine_thread(void)
{
    return own_thread;
}

/* Half the cores, as at least two children are likely to share them. */
static int runners_wanted(void)
{
    cpu_set_t set;
    int cores = sched_getaffinity(0, sizeof set, &set) == 0 ? CPU_COUNT(&set) : 1;
    return ballast_mpm_figure(AP_MPMQ_MAX_DAEMONS) > 1 ? (cores + 1) / 2 : cores;
}

static void start_runners(void)
{
    if (ap_thread_stacksize) {
        ballast_fiber_set_stack_size(ap_thread_stacksize);
    }
    int error = ballast_runners_start(
        &(ballast_runners_plan_t){runners_wanted(), descriptors, ap_thread_stacksize,
                                  &ballast.board->header->bell, enter_thread, leave_thread});
    is_running = !error;
    if (error) {
        ap_log_error(APLOG_MARK, APLOG_ERR, error, ballast.main_server,
                     "This child cannot start the threads for async=On, so each of its requests "
                     "holds a thread. Raise the limits on threads and open files.");
    }
}

bool ballast_engine_start(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (!is_running) {
        pthread_once(&once, start_runners);
    }
    return is_running;
}

bool ballast_engine_is_stopping(void)
{
    return ballast_mpm_figure(AP_MPMQ_MPM_STATE) == AP_MPMQ_STOPPING;
}

void ballast_engine_count(int change)
{
    static _Atomic apr_time_t next_warning;
    int count = atomic_fetch_add(&connections, change) + change;
    if (change > 0 && count >= ballast.most_connections - ballast.most_connections / 10 &&
        ballast_is_due(&next_warning, REPEAT_AFTER)) {
        ap_log_error(APLOG_MARK, APLOG_WARNING, 0, ballast.main_server,
                     "This child holds %d connections for async=On, and accepts none beyond %d. "
                     "Raise AsyncRequestWorkerFactor.",
                     count, ballast.most_connections);
    }
}

/* A new descriptor has the lowest free number, so all below it are in use. */
bool ballast_engine_can_spare(int fd, request_rec *r)
{
    static _Atomic apr_time_t next_error;
    int reserved = descriptors / RESERVED_SHARE;
    if (fd >= 0 && fd < descriptors - (reserved > FEWEST_RESERVED ? reserved : FEWEST_RESERVED)) {
        return true;
    }
    bool aloud = ballast_is_due(&next_error, REPEAT_AFTER);
    ap_log_rerror(APLOG_MARK, aloud ? APLOG_ERR : APLOG_INFO, 0, r,
                  "Request refused: this child is at its limit of %d open files (RLIMIT_NOFILE). "
                  "Raise it with ulimit -n, or with LimitNOFILE under systemd.",
                  descriptors);
    return false;
}

void ballast_engine_report_no_stack(request_rec *r)
{
    static _Atomic apr_time_t next_warning;
    if (ballast_is_due(&next_warning, REPEAT_AFTER)) {
        ap_log_rerror(APLOG_MARK, APLOG_WARNING, errno, r,
                      "There is no stack for this request, so it holds a thread. Raise "
                      "vm.max_map_count, or run more children.");
    }
}

/* httpd is about to free what the threads use. One that is stuck in a module cannot be stopped. */
static apr_status_t halt(void *unused)
{
    (void)unused;
    if (is_running && !ballast_runners_halt(PATIENCE_AT_EXIT)) {
        _exit(0);
    }
    return APR_SUCCESS;
}

static void prepare_child(apr_pool_t *child, server_rec *server)
{
    (void)server;
    struct rlimit limit;
    if (!ballast.is_async || getrlimit(RLIMIT_NOFILE, &limit) != 0) {
        return;
    }
    limit.rlim_cur = limit.rlim_max < MOST_DESCRIPTORS ? limit.rlim_max : MOST_DESCRIPTORS;
    setrlimit(RLIMIT_NOFILE, &limit);
    descriptors = (int)limit.rlim_cur;
    apr_pool_pre_cleanup_register(child, NULL, halt);
}

static void note_stopping(apr_pool_t *child, int graceful)
{
    (void)child;
    for (int number = 0; graceful && is_running && number < ballast_strand_count(); number++) {
        ballast_strand_wake(ballast_strand_at(number));
    }
}

void ballast_engine_register(void)
{
    /* Last, so that the threads halt before other modules clean up. */
    ap_hook_child_init(prepare_child, NULL, NULL, APR_HOOK_REALLY_LAST);
    ap_hook_child_stopping(note_stopping, NULL, NULL, APR_HOOK_MIDDLE);
}
