#include "httpd/startup.h"

#include "core/board.h"
#include "core/edit/draft.h"
#include "formats/sink.h"
#include "formats/statefile.h"
#include "httpd/layout.h"
#include "httpd/log.h"
#include "httpd/members/extension.h"
#include "httpd/members/members.h"
#include "httpd/members/validate.h"
#include "httpd/store.h"

#include <ap_mpm.h>
#include <apr_shm.h>
#include <unistd.h>

#define FEWEST_LEASES 262144 /* for `async`; those that are never used take no memory */
#define LEASES_PER_THREAD 8  /* HTTP/2 workers, subrequests, reservations and admissions */

/* What outlives the module's own code. Every release must be able to read this structure, so it
 * never changes; `layout` tells whether the segment can be understood. */
typedef struct {
    apr_pool_t *pool; /* owns the segment, and has no cleanup of ours */
    apr_shm_t *segment;
    apr_uint32_t layout;
    apr_uint32_t balancers, members, leases, extension_size;
    char *edits; /* from malloc, in the state file's format, as of the last reload */

    /* The outgrown segment, kept while requests that began in it may be in flight. */
    apr_pool_t *former_pool;
    void *former_leases;
    apr_uint32_t former_lease_count;
} retained_t;

static const ballast_host_t host = {
    .now = ballast_now,
    .calendar = apr_time_now,
    .on_event = ballast_log_event,
    .on_members = ballast_members_follow,
    .on_stall = ballast_log_stall,
    .on_unlocked = ballast_log_flush,
};

static retained_t *find_retained(void)
{
    retained_t *retained = ap_retained_data_get("mod_ballast");
    return retained ? retained : ap_retained_data_create("mod_ballast", sizeof *retained);
}

static apr_uint32_t mpm_figure(int query)
{
    int value = ballast_mpm_figure(query);
    return value > 0 ? (apr_uint32_t)value : 1;
}

static ballast_board_t *open_board(const retained_t *retained)
{
    ballast_capacity_t capacity = {retained->balancers, retained->members, retained->leases,
                                   retained->extension_size};
    ballast_board_t *board =
        ballast_board_open(ballast.pool, apr_shm_baseaddr_get(retained->segment), &capacity, &host);
    board->is_parent = true;
    board->former_leases = retained->former_leases;
    board->former_lease_count = retained->former_lease_count;
    board->threads = mpm_figure(AP_MPMQ_MAX_DAEMONS) * mpm_figure(AP_MPMQ_MAX_THREADS);
    return board;
}

static bool is_our_layout(const retained_t *retained)
{
    return retained->layout == ballast_layout();
}

static void drop_former_segment(retained_t *retained)
{
    if (retained->former_pool) {
        apr_pool_destroy(retained->former_pool);
    }
    retained->former_pool = NULL;
    retained->former_leases = NULL;
    retained->former_lease_count = 0;
}

static bool carries_leases(const ballast_board_t *board)
{
    bool carries = false;
    for (apr_uint32_t slot = 0; !carries && slot < ballast_lease_slots(board); slot++) {
        carries = board->leases[slot].carried;
    }
    return carries;
}

static ballast_board_t *reopen_board(retained_t *retained)
{
    if (!retained->segment || !is_our_layout(retained)) {
        return NULL;
    }
    ballast_board_t *board = open_board(retained);
    if (ballast_board_is_sound(board)) {
        if (!carries_leases(board)) {
            drop_former_segment(retained);
            board->former_lease_count = 0;
        }
        return board;
    }
    ap_log_error(
        APLOG_MARK, APLOG_CRIT, 0, ballast.main_server,
        "The scoreboard has been overwritten, so a new one starts from the configuration and "
        "the state file. Look for a module that corrupts memory.");
    return NULL;
}

/* Older children keep their own mapping of the old segment until they exit. */
static apr_status_t replace_board(retained_t *retained, const ballast_plan_t *plan,
                                  ballast_board_t *old)
{
    apr_uint32_t leases = LEASES_PER_THREAD * mpm_figure(AP_MPMQ_HARD_LIMIT_DAEMONS) *
                          mpm_figure(AP_MPMQ_HARD_LIMIT_THREADS);
    ballast_capacity_t capacity = {.leases = leases > FEWEST_LEASES ? leases : FEWEST_LEASES,
                                   .extension_size = BALLAST_EXTENSION_SIZE};
    ballast_plan_capacity(plan, old, &capacity);

    retained_t next = {.layout = ballast_layout(),
                       .balancers = capacity.balancers,
                       .members = capacity.members,
                       .leases = capacity.leases,
                       .extension_size = capacity.extension_size,
                       .edits = retained->edits,
                       .former_pool = retained->pool,
                       .former_leases = old ? old->leases : NULL,
                       .former_lease_count = old ? old->capacity.leases : 0};
    apr_pool_create(&next.pool, ballast.main_server->process->pool);
    apr_status_t status =
        apr_shm_create(&next.segment, ballast_board_size(&capacity), NULL, next.pool);
    if (status != APR_SUCCESS) {
        apr_pool_destroy(next.pool);
        return status;
    }
    ballast.board = open_board(&next);
    if (old) {
        ballast_board_move(ballast.board, old);
    } else {
        ballast_board_format(ballast.board);
    }
    drop_former_segment(retained);
    *retained = next;
    if (!old) {
        drop_former_segment(retained);
    }
    return APR_SUCCESS;
}

/* Runs as this code is about to be unloaded. The next may be a release with another layout. */
static apr_status_t hand_over(void *data)
{
    retained_t *retained = data;
    ballast_board_t *board = ballast.board;
    ballast.board = NULL;
    if (ap_state_query(AP_SQ_MAIN_STATE) != AP_SQ_MS_DESTROY_CONFIG || board->pid != getpid() ||
        !ballast_board_is_sound(board)) {
        return APR_SUCCESS;
    }
    apr_pool_t *pool = ballast_pool_create();
    ballast_buffer_t text;
    ballast_sink_t sink = ballast_sink_to_buffer(pool, &text);
    ballast_edit_lock(board);
    ballast_snapshot_t edits = ballast_snapshot_edits(pool, board, false);
    ballast_edit_unlock(board);
    retained->edits = ballast_state_write(&sink, &edits) ? strdup(text.text) : NULL;
    apr_pool_destroy(pool);
    return APR_SUCCESS;
}

static void take_over(const ballast_plan_t *plan, const char *edits)
{
    apr_array_header_t *saved;
    const char *error = ballast_state_read(plan->pool, edits, strlen(edits), &saved);
    const ballast_problem_t *problem =
        error ? NULL
              : ballast_restore(ballast.board, plan, saved, BALLAST_KEEP_IN_MEMORY,
                                "kept from the previous release");
    if (error || problem) {
        ap_log_error(APLOG_MARK, APLOG_ERR, 0, ballast.main_server,
                     "The edits made under the previous release are lost: %s. Make them again.",
                     error ? error : problem->detail);
        return;
    }
    for (int i = 0; i < plan->count; i++) {
        plan->balancers[i]->is_new = false;
    }
}

static void log_kept(const ballast_balancer_plan_t *balancer, const char *member, const char *what)
{
    const ballast_local_balancer_t *local = (const ballast_local_balancer_t *)balancer;
    ballast_log(local->server, APLOG_NOTICE, "%s: %s%skept %s, an edit made at run time",
                BALLAST_LABEL(balancer), member ? member : "", member ? " " : "", what);
}

static void attach_locals(void)
{
    for (int i = 0; i < ballast.locals->nelts; i++) {
        ballast_local_balancer_t *local =
            APR_ARRAY_IDX(ballast.locals, i, ballast_local_balancer_t *);
        local->roster = &ballast.board->rosters[local->plan.ref.slot];
        local->roster->attachment = local;
    }
}

const char *ballast_startup(apr_pool_t *scratch)
{
    ballast_plan_t plan = {scratch,
                           (ballast_balancer_plan_t **)ballast.locals->elts,
                           ballast.locals->nelts,
                           ballast_validate,
                           log_kept,
                           false};
    retained_t *retained = find_retained();
    bool is_reload = retained->segment != NULL;
    const char *foreign_edits =
        is_our_layout(retained) ? NULL : apr_pstrdup(scratch, retained->edits);
    free(retained->edits);
    retained->edits = NULL;
    plan.is_upgrade = foreign_edits != NULL;

    ballast.board = reopen_board(retained);
    if (!ballast.board || !ballast_plan_fits(&plan, ballast.board)) {
        apr_status_t status = replace_board(retained, &plan, ballast.board);
        if (status != APR_SUCCESS) {
            return apr_psprintf(scratch, "The scoreboard cannot be made: %pm.", &status);
        }
    }
    if (!ballast_configure(ballast.board, &plan)) {
        return "The configuration does not fit the scoreboard. Stop and start httpd.";
    }
    attach_locals();
    if (foreign_edits) {
        take_over(&plan, foreign_edits);
    }
    ballast_store_open(&plan, is_reload);
    ballast_members_prepare(scratch);
    apr_pool_cleanup_register(ballast.pool, retained, hand_over, apr_pool_cleanup_null);
    return NULL;
}
