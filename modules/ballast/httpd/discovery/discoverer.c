#include "httpd/discovery/discoverer.h"

#include "httpd/discovery/refresh.h"
#include "httpd/role.h"
#include "httpd/store.h"
#include "httpd/threads.h"

#define WHILE_RUNNING apr_time_from_msec(50)
#define PATIENCE_AT_EXIT apr_time_from_msec(200)

typedef struct {
    ballast_task_t task; /* first, so that a task leads back here */
    atomic_bool running;
    apr_time_t due; /* the task's own while it runs */
} job_t;

typedef struct {
    job_t job; /* first, as above */
    ballast_follower_t follower;
    apr_uint32_t saved_epoch; /* of its balancer, when the state file was last brought up to date */
} refresh_job_t;

static refresh_job_t *refreshes; /* one for each line, once this process has had the role */

/* Traffic follows a change without waiting for the disk, and the file catches up. */
static job_t saving;

static void run_refresh(ballast_task_t *task)
{
    refresh_job_t *refresh = (refresh_job_t *)task;
    refresh->job.due = ballast_refresh(&refresh->follower);
    refresh->job.running = false;
}

static void run_saving(ballast_task_t *task)
{
    (void)task;
    ballast_store_update();
    saving.running = false;
}

static void start(job_t *job, void (*run)(ballast_task_t *task))
{
    job->task.run = run;
    job->running = true;
    if (!ballast_task_start(&job->task)) {
        job->running = false;
    }
}

static void prepare(void)
{
    ballast_resolver_init();
    refreshes = ap_calloc((apr_size_t)ballast.discover_lines->nelts, sizeof *refreshes);
    for (int i = 0; i < ballast.discover_lines->nelts; i++) {
        refreshes[i].follower.line =
            APR_ARRAY_IDX(ballast.discover_lines, i, ballast_discover_line_t *);
    }
}

static void save_changes(void)
{
    bool changed = false;
    for (int i = 0; !saving.running && i < ballast.discover_lines->nelts; i++) {
        const ballast_local_balancer_t *local = refreshes[i].follower.line->local;
        const ballast_balancer_t *balancer = local->roster->balancer;
        apr_uint32_t epoch = balancer->members_epoch + balancer->first_passes;
        changed |= local->plan.keeping == BALLAST_KEEP_ON_DISK && refreshes[i].saved_epoch != epoch;
        refreshes[i].saved_epoch = epoch;
    }
    if (changed) {
        start(&saving, run_saving);
    }
}

apr_interval_time_t ballast_discoverer_step(bool insists, apr_interval_time_t longest)
{
    if (!ballast.discover_lines->nelts || !ballast_role_hold(BALLAST_DISCOVERER, insists)) {
        return longest;
    }
    if (!refreshes) {
        prepare();
    }
    save_changes();
    apr_time_t now = ballast_now();
    for (int i = 0; i < ballast.discover_lines->nelts; i++) {
        job_t *job = &refreshes[i].job;
        apr_interval_time_t left = job->running ? WHILE_RUNNING : job->due - now;
        if (left <= 0) {
            start(job, run_refresh);
            left = WHILE_RUNNING;
        }
        longest = left < longest ? left : longest;
    }
    return longest;
}

static bool is_busy(void)
{
    bool busy = saving.running;
    for (int i = 0; i < ballast.discover_lines->nelts; i++) {
        busy |= refreshes[i].job.running;
    }
    return busy;
}

/* The server may be stopping, and then no one else would save the last change. A job that takes
 * longer is waiting for a server or a disk, and is left behind. */
void ballast_discoverer_resign(void)
{
    ballast_role_give_up(BALLAST_DISCOVERER);
    for (apr_time_t end = ballast_now() + PATIENCE_AT_EXIT; refreshes && ballast_now() < end;) {
        save_changes();
        if (!is_busy()) {
            break;
        }
        apr_sleep(apr_time_from_msec(5));
    }
}
