/* Fibers on strands, woken from all sides at once. Under ThreadSanitizer this checks the rules at
 * the top of strand.h and port.h. */
#include "check.h"

#include "async/alarm.h"
#include "async/fiber.h"
#include "async/port.h"
#include "async/runners.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#define PAIRS 40
#define EXCHANGES 200
#define BLOCKERS 20
#define PATIENCE apr_time_from_sec(120)

typedef struct {
    ballast_strand_t *strand;
    ballast_fiber_t *fiber;
    int fd;
    bool serves;
    int count; /* plain, so that two threads in one strand would be a race */
} player_t;

static ballast_word_t bell, word;
static atomic_int finished, faults, blocked;

static void nothing(void)
{
}

static int start_runners(void **state)
{
    (void)state;
    static bool has_started;
    finished = faults = 0;
    int error =
        has_started
            ? 0
            : ballast_runners_start(&(ballast_runners_plan_t){3, 1024, 0, &bell, nothing, nothing});
    has_started = true;
    return error;
}

static bool step(void *context)
{
    player_t *player = context;
    if (!ballast_fiber_resume(player->fiber)) {
        return true;
    }
    ballast_strand_end(player->strand);
    finished++;
    return false;
}

static void start(player_t *player, void (*run)(void *context))
{
    assert_non_null(player->strand = ballast_strand_create(step, player));
    assert_non_null(player->fiber = ballast_fiber_create(run, player));
    ballast_strand_wake(player->strand);
    ballast_strand_park(player->strand);
}

static void await_count(const atomic_int *count, int goal)
{
    for (apr_time_t end = ballast_now() + PATIENCE; *count < goal && ballast_now() < end;) {
        usleep(1000);
    }
    assert_int_equal(*count, goal);
}

static void pin(const player_t *player, bool pinned)
{
    player->strand->is_pinned = pinned;
    ballast_strand_wake(player->strand);
    ballast_fiber_pause();
}

static void receive(const player_t *player)
{
    unsigned char ball;
    while (recv(player->fd, &ball, 1, MSG_DONTWAIT) != 1) {
        if (!ballast_port_take(player->fd, player->strand, POLLIN)) {
            ballast_fiber_pause();
        }
    }
    faults += ball != player->count;
}

static void play(void *context)
{
    player_t *player = context;
    *ballast_fiber_local(BALLAST_FIBER_ERRAND) = player;
    faults += !ballast_port_open(player->fd);
    for (; player->count < EXCHANGES; player->count++) {
        bool is_pinned = player->count % 16 == 0;
        if (is_pinned) {
            pin(player, true);
        }
        pid_t thread = (pid_t)syscall(SYS_gettid);
        if (!player->serves) {
            receive(player);
        }
        faults += send(player->fd, &(unsigned char){player->count}, 1, 0) != 1;
        if (player->serves) {
            receive(player);
        }
        faults += *ballast_fiber_local(BALLAST_FIBER_ERRAND) != player;
        if (is_pinned) {
            faults += thread != syscall(SYS_gettid);
            pin(player, false);
        }
    }
}

static void play_a_round(int blockers)
{
    static player_t players[2 * PAIRS];
    for (int i = 0; i < PAIRS; i++) {
        int fds[2];
        assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, fds), 0);
        for (int side = 0; side < 2; side++) {
            players[2 * i + side] = (player_t){.fd = fds[side], .serves = side};
            start(&players[2 * i + side], play);
        }
    }
    for (int i = 0; i < 1000 && !blockers; i++) {
        ballast_strand_wake(ballast_strand_at(i % ballast_strand_count()));
    }
    await_count(&finished, 2 * PAIRS);
    assert_int_equal(faults, 0);
    for (int i = 0; i < 2 * PAIRS; i++) {
        close(players[i].fd);
    }
}

static void no_event_is_lost_though_descriptors_and_strands_are_used_again(void **state)
{
    (void)state;
    for (int round = 0; round < 3; round++) {
        finished = 0;
        play_a_round(0);
    }
}

static void block(void *context)
{
    const player_t *player = context;
    char byte;
    blocked++;
    faults += read(player->fd, &byte, 1) != 0;
}

static void steps_that_block_hold_up_no_other(void **state)
{
    (void)state;
    static player_t blockers[BLOCKERS];
    int fds[2];
    assert_int_equal(pipe(fds), 0);
    for (int i = 0; i < BLOCKERS; i++) {
        blockers[i] = (player_t){.fd = fds[0]};
        start(&blockers[i], block);
    }
    await_count(&blocked, BLOCKERS);
    play_a_round(BLOCKERS);
    close(fds[1]);
    await_count(&finished, 2 * PAIRS + BLOCKERS);
    close(fds[0]);
}

static void sleep_then_watch(void *context)
{
    const player_t *player = context;
    apr_time_t deadline = ballast_now() + apr_time_from_msec(player->count);
    while (ballast_now() < deadline) {
        ballast_alarm_set(player->strand, deadline);
        ballast_fiber_pause();
    }
    ballast_alarm_watch(player->strand, &word, 0);
    blocked++;
    while (!word) {
        ballast_fiber_pause();
    }
    ballast_alarm_watch(player->strand, NULL, 0);
}

static void deadlines_and_the_bell_wake_their_strands(void **state)
{
    (void)state;
    static player_t sleepers[PAIRS];
    blocked = 0;
    for (int i = 0; i < PAIRS; i++) {
        sleepers[i] = (player_t){.count = (PAIRS - i) * 3};
        start(&sleepers[i], sleep_then_watch);
    }
    await_count(&blocked, PAIRS);
    assert_int_equal(finished, 0);
    word = 1;
    ballast_word_ring(&bell);
    await_count(&finished, PAIRS);
}

static void a_halt_waits_for_the_steps_that_run(void **state)
{
    (void)state;
    static player_t blocker;
    int fds[2];
    assert_int_equal(pipe(fds), 0);
    blocked = 0;
    blocker.fd = fds[0];
    start(&blocker, block);
    await_count(&blocked, 1);
    assert_false(ballast_runners_halt(apr_time_from_msec(20)));
    close(fds[1]);
    assert_true(ballast_runners_halt(PATIENCE));
}

RUN_TESTS(cmocka_unit_test_setup(no_event_is_lost_though_descriptors_and_strands_are_used_again,
                                 start_runners),
          cmocka_unit_test_setup(steps_that_block_hold_up_no_other, start_runners),
          cmocka_unit_test_setup(deadlines_and_the_bell_wake_their_strands, start_runners),
          cmocka_unit_test_setup(a_halt_waits_for_the_steps_that_run, start_runners))
