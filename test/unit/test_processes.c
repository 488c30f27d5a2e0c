/* Real processes on one scoreboard, some of which are killed at random moments. */
#include "check.h"
#include "rig.h"

#include "core/edit/draft.h"
#include "core/text.h"
#include "core/upkeep.h"
#include "formats/statefile.h"

#include <signal.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define MEMBERS 40

static pid_t start(void (*work)(void))
{
    pid_t child = fork();
    assert_true(child >= 0);
    if (!child) {
        alarm(60);
        rig.board->pid = getpid();
        work();
        _exit(0);
    }
    return child;
}

static void make_requests(void)
{
    for (int i = 0; i < 80000; i++) {
        rig_request(NULL, BALLAST_ANSWERED);
    }
}

TEST(shares_are_exact_over_processes)
{
    rig_start(3, &ballast_byrequests);
    rig_set(0, "loadfactor", "5");
    rig_set(1, "loadfactor", "2");
    for (int i = 0; i < 4; i++) {
        start(make_requests);
    }
    for (int i = 0, status; i < 4; i++) {
        assert_true(wait(&status) > 0 && status == 0);
    }
    assert_int_equal(rig_member(0)->counters.elected, 200000);
    assert_int_equal(rig_member(1)->counters.elected, 80000);
    assert_int_equal(rig_member(2)->counters.elected, 40000);
}

static void hold_the_lock(void)
{
    ballast_balancer_lock(rig.board, rig.roster->balancer);
    rig_member(0)->candidate.busy = 99;
}

TEST(a_lock_whose_holder_has_exited_is_taken_before_anyone_reports_that)
{
    siginfo_t unreaped;
    rig_start(1, &ballast_byrequests);
    pid_t child = start(hold_the_lock);
    assert_int_equal(waitid(P_PID, (id_t)child, &unreaped, WEXITED | WNOWAIT), 0);
    assert_int_equal(rig_request(NULL, BALLAST_ANSWERED), 0);
    assert_int_equal(rig_member(0)->candidate.busy, 0);
    assert_int_equal(wait(NULL), child);
}

/* Each edit gives every member one and the same new load factor. */
static void edit_and_request(void)
{
    for (int round = 0; round < 20000; round++) {
        ballast_edit_t *edit = ballast_edit_create(rig.pool, "test", "");
        for (int i = 0; i < MEMBERS; i++) {
            ballast_edit_push(edit,
                              rig_change(i, "loadfactor", apr_itoa(rig.pool, 2 + round % 90)));
        }
        ballast_edit_submit(rig.board, edit);
        for (int i = 0; i < 20; i++) {
            rig_request(NULL, BALLAST_ANSWERED);
        }
    }
}

static int readings_left;

/* A commit reads the clock once for each member. */
static apr_time_t fatal_clock(void)
{
    if (rig.board->header->committing && !readings_left--) {
        kill(getpid(), SIGKILL);
    }
    return rig.now;
}

static void die_in_a_commit(void)
{
    rig.board->host.now = fatal_clock;
    edit_and_request();
}

/* A commit is too short for a kill from outside to hit it reliably. */
static void kill_an_editor(bool committing)
{
    readings_left = (int)rig_random(3 * MEMBERS);
    pid_t child = start(committing ? die_in_a_commit : edit_and_request);
    if (!committing) {
        usleep(500 + rig_random(3000));
        kill(child, SIGKILL);
    }
    assert_int_equal(waitpid(child, NULL, 0), child);
    assert_true(!committing || rig.board->header->committing);
    ballast_board_forget(rig.board, child);
}

TEST(an_edit_is_whole_or_absent_wherever_its_process_is_killed)
{
    rig_start(MEMBERS, &ballast_byrequests);
    for (int round = 0; round < 120; round++) {
        kill_an_editor(round % 3 == 0);
        rig.now += BALLAST_UPKEEP_EVERY;
        assert_true(ballast_upkeep(rig.board));
        for (int i = 0; i < MEMBERS; i++) {
            assert_int_equal(rig_member(i)->live.loadfactor, rig_member(0)->live.loadfactor);
            assert_int_equal(rig_member(i)->candidate.busy, 0);
            assert_false(rig_member(i)->draft.open);
        }
    }
    assert_true(rig_member(0)->live.loadfactor > 100);
}

/* A store in memory. `meanwhile` happens during its first write. */
static struct {
    const char *text;
    void (*meanwhile)(void);
    int writes;
} disk;

static const char *render(apr_pool_t *pool, ballast_board_t *board)
{
    ballast_buffer_t text;
    ballast_sink_t sink = ballast_sink_to_buffer(pool, &text);
    ballast_snapshot_t edits = ballast_snapshot_edits(pool, board, true);
    return ballast_state_write(&sink, &edits) ? text.text : NULL;
}

static ballast_problem_t *open_disk(apr_pool_t *pool, int *handle)
{
    (void)pool;
    *handle = 0;
    return NULL;
}

static ballast_problem_t *write_disk(apr_pool_t *pool, int handle, const char *text)
{
    (void)pool;
    (void)handle;
    assert_int_equal(rig.board->header->edit_lock.word, 0);
    assert_false(rig_member(1)->live.draining);
    disk.text = text;
    if (!disk.writes++) {
        disk.meanwhile();
    }
    return NULL;
}

static void close_disk(int handle)
{
    (void)handle;
}

static const ballast_problem_t *drain_while(void (*meanwhile)(void))
{
    static const ballast_store_t store = {render, open_disk, write_disk, close_disk};
    rig_start(2, &ballast_byrequests);
    rig.plan.keeping = BALLAST_KEEP_ON_DISK;
    rig_reload();
    rig_set(0, "loadfactor", "7");
    disk.meanwhile = meanwhile;
    disk.writes = 0;
    ballast_edit_t *edit = ballast_edit_create(rig.pool, "test", "");
    edit->store = &store;
    ballast_edit_push(edit, rig_change(1, "draining", "On"));
    return ballast_edit_submit(rig.board, edit);
}

static void beat_an_override(void)
{
    rig.plan.members[0].settings.loadfactor = 300;
    rig_reload();
}

TEST(an_edit_that_a_reload_overtakes_is_stored_with_what_the_reload_did)
{
    assert_null(drain_while(beat_an_override));
    assert_true(rig_member(1)->live.draining);
    assert_non_null(strstr(disk.text, "draining"));
    assert_null(strstr(disk.text, "loadfactor"));
}

static void drop_the_member(void)
{
    rig.plan.member_count = 1;
    rig_reload();
}

TEST(an_edit_that_a_reload_cancelled_is_neither_acknowledged_nor_stored)
{
    const ballast_problem_t *problem = drain_while(drop_the_member);
    assert_true(problem && problem->kind == BALLAST_NOT_FOUND);
    assert_int_equal(disk.writes, 2);
    assert_null(strstr(disk.text, "draining"));
}

static void stop_within_both_locks(void)
{
    ballast_edit_lock(rig.board);
    ballast_balancer_lock(rig.board, rig.roster->balancer);
    raise(SIGSTOP);
    rig_member(0)->candidate.busy = 99;
    ballast_draft_open_balancer(rig.roster->balancer);
    ballast_balancer_unlock(rig.board, rig.roster->balancer);
    ballast_edit_unlock(rig.board);
}

TEST(a_stopped_holder_loses_its_locks_and_repairs_the_records_when_it_continues)
{
    int status;
    rig_start(1, &ballast_byrequests);
    pid_t child = start(stop_within_both_locks);
    assert_int_equal(waitpid(child, &status, WUNTRACED), child);
    assert_int_equal(rig_request(NULL, BALLAST_ANSWERED), 0);
    rig_set(0, "loadfactor", "2");

    kill(child, SIGCONT);
    assert_true(waitpid(child, &status, 0) == child && status == 0);
    assert_int_equal(rig_member(0)->candidate.busy, 0);
    assert_false(rig.roster->balancer->draft.open);
}

RUN_TESTS(
    cmocka_unit_test(shares_are_exact_over_processes),
    cmocka_unit_test(an_edit_that_a_reload_overtakes_is_stored_with_what_the_reload_did),
    cmocka_unit_test(an_edit_that_a_reload_cancelled_is_neither_acknowledged_nor_stored),
    cmocka_unit_test(a_stopped_holder_loses_its_locks_and_repairs_the_records_when_it_continues),
    cmocka_unit_test(a_lock_whose_holder_has_exited_is_taken_before_anyone_reports_that),
    cmocka_unit_test(an_edit_is_whole_or_absent_wherever_its_process_is_killed))
