/* Whatever a child writes into the scoreboard, and whenever, the parent's work on it must end, and
 * stay within its own memory. The sanitizers are what judge the second part. */
#include "check.h"
#include "rig.h"

#include "core/edit/draft.h"
#include "core/text.h"
#include "formats/statefile.h"

#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define MEMBERS 6

static void spawn(ballast_action_t action, const char *url)
{
    ballast_edit_t *edit = ballast_edit_create(rig.pool, "supervisor", "");
    edit->source = BALLAST_SOURCE_SPAWN;
    ballast_edit_push(edit, (ballast_change_t){action, BALLAST_NAME_OF(&rig.plan), .member = url});
    ballast_edit_submit(rig.board, edit);
}

static void start_a_busy_board(apr_uint64_t seed)
{
    rig_start(MEMBERS, &ballast_byrequests);
    rig_add_second(2);
    rig_set(-1, "retrymax", "2");
    rig_set(0, "route", "other");
    rig_set(1, "loadfactor", "2");
    rig_submit(
        (ballast_change_t){BALLAST_ADD, BALLAST_NAME_OF(&rig.plan), .member = "http://added"});
    rig_submit((ballast_change_t){BALLAST_REMOVE, BALLAST_NAME_OF(&rig.plan), .member = "m2"});
    for (int i = 0; i < MEMBERS; i++) {
        ballast_reservation_t reservation = rig_reservation(NULL);
        ballast_acquire(&reservation);
    }
    rig.board->is_parent = true;
    rig.seed = seed << 32;
}

static void scribble_on(void *record, apr_size_t size, apr_size_t from)
{
    static const apr_uint32_t edges[] = {0, 1, 2, 3, 8, 0x7fffffff, 0x80000000, 0xffffffff};
    apr_uint32_t *words = record;
    apr_uint32_t count = (apr_uint32_t)((size - from) / sizeof *words);
    apr_uint32_t first = rig_random(rig_random(2) && count > 40 ? 40 : count);
    apr_uint32_t length = rig_random(4) ? 1 + rig_random(2) : rig_random(count);
    apr_uint32_t same = rig_random(2) ? edges[rig_random(BALLAST_COUNT_OF(edges))] : 0x41414141;
    bool varied = !rig_random(3);
    for (apr_uint32_t i = first; i < first + length && i < count; i++) {
        words[from / sizeof *words + i] = varied ? rig_random(APR_UINT32_MAX) : same;
    }
}

/* The locks are spared: one that names a live process costs the parent its whole patience. */
static void scribble(void)
{
    ballast_board_t *board = rig.board;
    switch (rig_random(8)) {
    case 0:
        scribble_on(board->header, offsetof(ballast_header_t, events.edits.entries),
                    offsetof(ballast_header_t, committing));
        break;
    case 1:
        scribble_on(&board->leases[rig_random(MEMBERS)], sizeof *board->leases, 0);
        break;
    case 2:
    case 3:
        scribble_on(&board->balancers[rig_random(3)], offsetof(ballast_balancer_t, history),
                    sizeof(ballast_lock_t));
        break;
    default:
        scribble_on(&board->members[rig_random(MEMBERS + 4)], sizeof *board->members, 0);
    }
}

static void outgrow(void)
{
    ballast_plan_t plan = rig_whole_plan();
    ballast_capacity_t capacity = {.leases = 16};
    ballast_plan_capacity(&plan, rig.board, &capacity);
    ballast_board_t *larger = rig_board_create(&capacity);
    larger->is_parent = true;
    ballast_board_move(larger, rig.board);
    rig.board = larger;
}

/* It goes on even after a verdict of unsound, since the garbage may come just after the check. */
static void act_as_the_parent(void)
{
    ballast_buffer_t text;
    ballast_sink_t sink = ballast_sink_to_buffer(rig.pool, &text);
    ballast_board_forget(rig.board, getpid() + 1);
    ballast_board_is_sound(rig.board);
    ballast_edit_lock(rig.board);
    ballast_snapshot_t edits = ballast_snapshot_edits(rig.pool, rig.board, false);
    ballast_edit_unlock(rig.board);
    assert_true(ballast_state_write(&sink, &edits));

    ballast_plan_t plan = rig_whole_plan();
    if (!ballast_plan_fits(&plan, rig.board) || !rig_random(8)) {
        outgrow();
    }
    rig.plan.member_count = 1 + (int)rig_random(MEMBERS);
    apr_array_header_t *saved;
    if (rig_reload() && !ballast_state_read(rig.pool, text.text, text.length, &saved)) {
        ballast_restore(rig.board, &plan, saved, BALLAST_KEEP_NOTHING, "");
    }

    /* The supervisor's share. */
    spawn(BALLAST_ADD, "http://spawned");
    spawn(BALLAST_REMOVE, "http://spawned");
}

TEST(the_parent_survives_garbage_that_was_there_before)
{
    for (int round = 0; round < rig_rounds(400); round++) {
        start_a_busy_board((apr_uint64_t)round);
        for (apr_uint32_t count = 1 + rig_random(40); count; count--) {
            scribble();
        }
        act_as_the_parent();
    }
}

TEST(the_parent_survives_garbage_that_keeps_coming)
{
    for (int round = 0; round < rig_rounds(20); round++) {
        start_a_busy_board((apr_uint64_t)round);
        pid_t child = fork();
        while (!child && prctl(PR_SET_PDEATHSIG, SIGKILL) == 0) {
            scribble();
        }
        for (int i = 0; i < 4; i++) {
            act_as_the_parent();
        }
        kill(child, SIGKILL);
        assert_int_equal(waitpid(child, NULL, 0), child);
    }
}

TEST(a_scoreboard_that_is_overwritten_whole_is_unsound)
{
    start_a_busy_board(0);
    assert_true(ballast_board_is_sound(rig.board));
    for (int byte = 0; byte < 256; byte += 85) {
        memset(rig.board->header, byte, sizeof *rig.board->header);
        assert_false(ballast_board_is_sound(rig.board));
    }
}

static ballast_lock_t *contested;

static void pass_the_lock_on(int signal_number)
{
    contested->word = contested->word & 1 ? (apr_uint32_t)signal_number * 2 : 1;
}

TEST(a_lock_that_is_never_free_is_taken_when_patience_ends)
{
    ballast_lock_t lock = {.word = 1};
    contested = &lock;
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = pass_the_lock_on}, NULL);
    ualarm(1000, 1000);
    bool orderly = ballast_lock(&lock, getpid(), (ballast_patience_t){.in_all = MS(50)}).orderly;
    ualarm(0, 0);
    assert_false(orderly);
}

RUN_TESTS(cmocka_unit_test(the_parent_survives_garbage_that_was_there_before),
          cmocka_unit_test(the_parent_survives_garbage_that_keeps_coming),
          cmocka_unit_test(a_scoreboard_that_is_overwritten_whole_is_unsound),
          cmocka_unit_test(a_lock_that_is_never_free_is_taken_when_patience_ends))
