#include "httpd/judge.h"

#include "httpd/config/fleet_line.h"
#include "httpd/fleet/figures.h"
#include "httpd/fleet/submit.h"
#include "httpd/log.h"
#include "httpd/role.h"
#include "httpd/store.h"
#include "httpd/threads.h"

#define PAUSE apr_time_from_msec(100)
#define FLEET_PAUSES 10 /* between two looks at etcd */
#define LOG_EVERY apr_time_from_sec(30)
#define PATIENCE_AT_EXIT apr_time_from_msec(500)

static ballast_task_t task;
static atomic_bool running, stopping;

static bool has_rollout(const ballast_local_balancer_t *local)
{
    return local->roster->balancer->canary.state == BALLAST_RUNNING;
}

static void publish(const ballast_local_balancer_t *local, const ballast_situation_t *situation,
                    const ballast_standing_t *standing)
{
    ballast_balancer_t *balancer = local->roster->balancer;
    ballast_balancer_lock(ballast.board, balancer);
    if (balancer->canary.step == situation->canary.step) {
        balancer->canary.reported = situation->canary.figures;
        balancer->canary.standing = *standing;
    }
    ballast_balancer_unlock(ballast.board, balancer);
}

static ballast_standing_t weigh(ballast_edit_t *edit, const ballast_situation_t *situation,
                                ballast_etcd_t *etcd)
{
    ballast_comparison_t figures = situation->canary.figures;
    if (etcd && strcmp(situation->rollout.leader, ballast.fleet->server) != 0) {
        ballast_standing_t standing = situation->canary.standing;
        if (!ballast_figures_ask_leader(edit->pool, etcd, situation, &standing)) {
            ballast_rollout_take_over(edit, situation, ballast.fleet->server);
        }
        return standing;
    }
    return etcd && !ballast_figures_gather(edit->pool, etcd, situation, &figures)
               ? ballast_standing_of(&figures, "waiting for the fleet's etcd")
               : ballast_rollout_judge(edit, situation, &figures);
}

static void attend_to(apr_pool_t *pool, const ballast_local_balancer_t *local, ballast_etcd_t *etcd)
{
    static _Atomic apr_time_t next_log;
    const ballast_situation_t *situation = ballast_situation(pool, local->roster);
    if (situation->rollout.state != BALLAST_RUNNING) {
        return;
    }
    ballast_edit_t *edit = ballast_edit_create(pool, BALLAST_BY_ROLLOUT, "");
    edit->store = &ballast_state_file;
    edit->is_from_configuration = true;
    ballast_standing_t standing =
        ballast_rollout_heed_brake(edit, situation)
            ? ballast_standing_of(&situation->canary.figures,
                                  "it fails, and gets no more requests here")
            : weigh(edit, situation, etcd);
    publish(local, situation, &standing);
    if (!edit->changes->nelts) {
        return;
    }
    const ballast_problem_t *problem =
        etcd ? ballast_fleet_submit(edit) : ballast_edit_submit(ballast.board, edit);
    if (problem && problem->kind != BALLAST_STALE && !stopping &&
        ballast.board->header->configuration == ballast.board->configuration &&
        ballast_is_due(&next_log, LOG_EVERY)) {
        ballast_log(local->server, APLOG_ERR,
                    "%s: the rollout of %s cannot be changed (%s), and this is tried again: %s",
                    BALLAST_LABEL(&local->plan), situation->rollout.group, edit->why,
                    problem->detail);
    }
}

static void judge(ballast_task_t *unused)
{
    (void)unused;
    apr_pool_t *pool = ballast_pool_create();
    apr_pool_t *scratch = ballast_pool_create();
    ballast_etcd_t *etcd = ballast.fleet ? ballast_etcd_open(pool, &stopping) : NULL;
    for (unsigned pauses = 0; !stopping; pauses++) {
        for (int i = 0; (!etcd || pauses % FLEET_PAUSES == 0) && i < ballast.locals->nelts; i++) {
            const ballast_local_balancer_t *local =
                APR_ARRAY_IDX(ballast.locals, i, ballast_local_balancer_t *);
            if (has_rollout(local) && !stopping) {
                attend_to(scratch, local, etcd);
                apr_pool_clear(scratch);
            }
        }
        ballast_board_settle(ballast.board);
        apr_sleep(PAUSE);
    }
    apr_pool_destroy(scratch);
    apr_pool_destroy(pool);
    running = false;
}

void ballast_judge_step(bool insists)
{
    bool has_work = false;
    for (int i = 0; !has_work && i < ballast.locals->nelts; i++) {
        has_work = has_rollout(APR_ARRAY_IDX(ballast.locals, i, ballast_local_balancer_t *));
    }
    bool has_role = has_work && ballast_role_hold(BALLAST_JUDGE, insists);
    if (running) {
        stopping = stopping || !has_role;
    } else if (has_role) {
        stopping = false;
        running = true;
        task.run = judge;
        if (!ballast_task_start(&task)) {
            running = false;
        }
    }
}

void ballast_judge_resign(void)
{
    stopping = true;
    ballast_role_give_up(BALLAST_JUDGE);
    for (apr_time_t end = ballast_now() + PATIENCE_AT_EXIT; running && ballast_now() < end;) {
        apr_sleep(apr_time_from_msec(5));
    }
}
