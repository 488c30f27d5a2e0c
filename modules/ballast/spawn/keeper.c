#include "spawn/keeper.h"

#include "core/text.h"
#include "spawn/listener.h"
#include "spawn/policy.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define START_DEADLINE apr_time_from_sec(60)
#define SHORTEST_IDLE_RUN apr_time_from_msec(100)
#define KNOCK_EVERY_MS 5
#define LOOK_EVERY_MS 250
#define MOST_SWEEPS 2000 /* of a millisecond each */
#define PIPE_READS 64    /* empty a full pipe */

typedef struct {
    ballast_spawn_context_t context;
    ballast_place_t *place;
    const ballast_program_t *program;
    int signals, listener, knock, output[2];
    bool stopping;
    bool displaced;      /* someone else has its address, so a new place must take over */
    bool unheard;        /* its last note was lost, so it does not wait with the next */
    ballast_note_t line; /* of output, as far as it has come */
    apr_size_t length;

    /* The current process. */
    bool running, proven;
    int status;
} keeper_t;

static void close_once(int *fd)
{
    if (*fd >= 0) {
        close(*fd);
        *fd = -1;
    }
}

static void send_note(keeper_t *keeper, ballast_note_t *note, apr_size_t length)
{
    note->place = (apr_uint32_t)(keeper->place - keeper->context.yard->places);
    int flags = MSG_NOSIGNAL | (keeper->unheard || keeper->context.yard->closed ? MSG_DONTWAIT : 0);
    keeper->unheard =
        send(keeper->context.notes, note, offsetof(ballast_note_t, text) + length, flags) < 0;
}

static void complain(keeper_t *keeper, const char *text)
{
    ballast_note_t note = {.is_trouble = true};
    BALLAST_COPY(note.text, text);
    send_note(keeper, &note, strlen(note.text));
}

static void enter_phase(const keeper_t *keeper, ballast_phase_t phase)
{
    if (atomic_exchange(&keeper->place->phase, phase) != phase) {
        ballast_ring(keeper->context.notes);
    }
}

static void end_line(keeper_t *keeper)
{
    if (keeper->length) {
        send_note(keeper, &keeper->line, keeper->length);
        keeper->length = 0;
    }
}

/* Returns whether there was any. */
static bool relay_output(keeper_t *keeper)
{
    char bytes[4096];
    ssize_t count = read(keeper->output[0], bytes, sizeof bytes);
    for (ssize_t i = 0; i < count; i++) {
        if (bytes[i] != '\n' && bytes[i] != '\r' && bytes[i]) {
            keeper->line.text[keeper->length++] = bytes[i];
        }
        if (bytes[i] == '\n' || keeper->length == sizeof keeper->line.text - 1) {
            end_line(keeper);
        }
    }
    return count > 0;
}

/* Returns whether any child is left. */
static bool reap(keeper_t *keeper)
{
    int status;
    pid_t pid;
    while ((pid = waitpid(-1, &status, WNOHANG)) > 0) {
        if (keeper->running && pid == keeper->place->process) {
            keeper->running = false;
            keeper->status = status;
        }
    }
    return pid == 0;
}

/* Sleeps for at most `ms`, and deals with whatever has happened. */
static void attend(keeper_t *keeper, int ms)
{
    struct pollfd watched[] = {{keeper->signals, POLLIN, 0},
                               {keeper->stopping ? -1 : keeper->context.httpd, POLLIN, 0},
                               {keeper->knock, POLLIN, 0},
                               {keeper->output[0], POLLIN, 0},
                               {keeper->stopping ? -1 : keeper->context.lifeline, 0, 0}};
    poll(watched, BALLAST_COUNT_OF(watched), ms);
    struct signalfd_siginfo signal;
    while (read(keeper->signals, &signal, sizeof signal) > 0) {
        keeper->stopping |= signal.ssi_signo == SIGTERM;
    }
    keeper->stopping |= watched[1].revents || watched[4].revents || keeper->place->dismissed ||
                        keeper->context.yard->closed;
    if (watched[2].revents) {
        /* A process that dies with a socket of its own resets the connections that wait there. */
        keeper->proven = !(watched[2].revents & POLLERR);
        close_once(&keeper->knock);
    }
    if (watched[3].revents) {
        relay_output(keeper);
    }
    reap(keeper);
}

static void kill_children(void)
{
    char text[4096];
    apr_snprintf(text, sizeof text, "/proc/self/task/%d/children", getpid());
    int fd = open(text, O_RDONLY);
    ssize_t count = fd < 0 ? 0 : read(fd, text, sizeof text - 1);
    text[count > 0 ? count : 0] = '\0';
    close_once(&fd);

    /* The space shows that the number is whole. */
    char *end = text;
    for (long pid; (pid = strtol(end, &end, 10)) > 0 && *end == ' ';) {
        kill((pid_t)pid, SIGKILL);
    }
}

/* Returns whether anyone was there. A new process has no group of its own for a moment. */
static bool signal_group(const keeper_t *keeper, int number)
{
    pid_t process = keeper->place->process;
    return process > 1 &&
           (kill(-process, number) == 0 || (keeper->running && kill(process, number) == 0));
}

/* Each descendant becomes our child when its parent dies, whatever session it has moved to. */
static void end_descendants(keeper_t *keeper)
{
    signal_group(keeper, SIGKILL);
    keeper->place->process = 0;
    keeper->running = false;
    for (int sweep = 0; reap(keeper) && sweep < MOST_SWEEPS; sweep++) {
        kill_children();
        poll(NULL, 0, 1);
    }
    for (int i = 0; i < PIPE_READS && relay_output(keeper); i++) {
    }
    end_line(keeper);
}

/* The whole group gets its time, since the process may be a script that the signal ends at once. */
static void stop_process(keeper_t *keeper)
{
    apr_time_t deadline = keeper->context.now() + BALLAST_STOP_DEADLINE;
    signal_group(keeper, SIGTERM);
    while (signal_group(keeper, 0) && keeper->context.now() < deadline) {
        attend(keeper, LOOK_EVERY_MS);
    }
    if (signal_group(keeper, 0)) {
        complain(keeper, "ignored SIGTERM, so it is killed");
    }
}

static bool start_process(keeper_t *keeper)
{
    keeper->proven = false;
    if (keeper->listener < 0 &&
        !ballast_listener_open(keeper->place, keeper->program, &keeper->listener)) {
        keeper->displaced = errno == EADDRINUSE;
        return false;
    }
    pid_t pid =
        ballast_program_start(keeper->program, keeper->place, keeper->listener, keeper->output[1]);
    keeper->running = pid > 0;
    keeper->place->process = pid > 0 ? pid : 0;
    return keeper->running;
}

/* Returns when the process has exited, must be stopped, or has taken too long to start. In a place
 * that is serving, the knock may wait behind a long request, so there it has no deadline. */
static void watch_process(keeper_t *keeper, apr_time_t deadline)
{
    while (keeper->running && !keeper->stopping) {
        if (keeper->proven) {
            enter_phase(keeper, BALLAST_READY);
        } else if (keeper->place->phase != BALLAST_READY && keeper->context.now() > deadline) {
            return;
        } else if (keeper->knock < 0) {
            keeper->knock = ballast_listener_knock(keeper->place, keeper->program);
        }
        attend(keeper, keeper->proven || keeper->knock >= 0 ? LOOK_EVERY_MS : KNOCK_EVERY_MS);
    }

    /* It may have answered the knock and exited between the last poll and the reaping. */
    if (!keeper->running && keeper->knock >= 0) {
        attend(keeper, 0);
    }
}

static void describe_end(const keeper_t *keeper, char *text, apr_size_t size)
{
    int status = keeper->status;
    if (keeper->running) {
        apr_snprintf(text, size, "accepted no connection within %d s",
                     (int)apr_time_sec(START_DEADLINE));
    } else if (WIFSIGNALED(status)) {
        apr_snprintf(text, size, "was killed by signal %d (%s)", WTERMSIG(status),
                     strsignal(WTERMSIG(status)));
    } else {
        apr_snprintf(text, size, "exited with status %d", WEXITSTATUS(status));
    }
}

/* Runs one process to its end, which it puts into words. */
static ballast_run_t run_process(keeper_t *keeper, char *end, apr_size_t size)
{
    apr_time_t started = keeper->context.now();
    if (!start_process(keeper)) {
        apr_snprintf(end, size, "could not be started (%s)", strerror(errno));
        return (ballast_run_t){0};
    }
    watch_process(keeper, started + START_DEADLINE);
    describe_end(keeper, end, size);
    ballast_run_t run = {.was_serving = keeper->place->phase == BALLAST_READY,
                         .proven = keeper->proven,
                         .clean = !keeper->running && keeper->status == 0,
                         .lifetime = keeper->context.now() - started};
    if (keeper->running && keeper->stopping) {
        stop_process(keeper);
    }
    if (ballast_program_binds(keeper->program)) {
        close_once(&keeper->knock);
        if (run.was_serving) {
            enter_phase(keeper, BALLAST_STARTING);
        }
    }
    end_descendants(keeper);
    return run;
}

/* Closing the socket sends the requests in its backlog to other members. */
static void back_off(keeper_t *keeper, const char *end, int strikes, apr_interval_time_t pause)
{
    ballast_place_t *place = keeper->place;
    apr_snprintf(place->failure, sizeof place->failure,
                 "%s; failure %d in a row, so the next start waits %d ms", end, strikes,
                 (int)apr_time_as_msec(pause));
    enter_phase(keeper, BALLAST_FAILING);
    complain(keeper, place->failure);
    close_once(&keeper->knock);
    close_once(&keeper->listener);

    apr_time_t until = keeper->context.now() + pause;
    for (apr_time_t left = pause; left > 0 && !keeper->stopping;
         left = until - keeper->context.now()) {
        int ms = (int)apr_time_as_msec(left) + 1;
        attend(keeper, ms < LOOK_EVERY_MS ? ms : LOOK_EVERY_MS);
    }
}

/* A program that exits well after each connection would do so for every knock, without end. A
 * request in the backlog cuts the wait short. */
static void pace(const keeper_t *keeper, const ballast_run_t *run)
{
    if (run->lifetime < SHORTEST_IDLE_RUN) {
        struct pollfd backlog = {keeper->listener, POLLIN, 0};
        poll(&backlog, 1, (int)apr_time_as_msec(SHORTEST_IDLE_RUN - run->lifetime));
    }
}

static void keep(keeper_t *keeper)
{
    int strikes = 0;
    while (!keeper->stopping && !keeper->displaced) {
        char end[96];
        ballast_run_t run = run_process(keeper, end, sizeof end);
        apr_interval_time_t pause = ballast_pause_after(&run, &strikes);
        if (keeper->stopping) {
            return;
        }
        if (pause) {
            back_off(keeper, end, strikes, pause);
        } else if (run.clean) {
            pace(keeper, &run);
        } else {
            complain(keeper, end);
        }
    }
}

/* A session of its own lets the keeper clear up after a SIGKILL to httpd's process group. */
static bool settle_in(keeper_t *keeper)
{
    const int kept[] = {keeper->context.notes, keeper->context.httpd, keeper->context.lifeline};
    int null = open("/dev/null", O_RDWR);
    for (int fd = 0; fd <= STDERR_FILENO; fd++) {
        dup2(null, fd);
    }
    ballast_close_others(STDERR_FILENO + 1, kept, BALLAST_COUNT_OF(kept));
    setsid();
    prctl(PR_SET_NAME, "ballast-keeper");
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    (void)signal(SIGCHLD, SIG_DFL);

    sigset_t heard;
    sigemptyset(&heard);
    sigaddset(&heard, SIGCHLD);
    sigaddset(&heard, SIGTERM);
    sigaddset(&heard, SIGURG);
    keeper->signals = signalfd(-1, &heard, SFD_NONBLOCK);
    return keeper->signals >= 0 && pipe(keeper->output) == 0 &&
           fcntl(keeper->output[0], F_SETFL, O_NONBLOCK) == 0;
}

bool ballast_keeper_start(const ballast_spawn_context_t *context, ballast_place_t *place,
                          const ballast_program_t *program)
{
    place->phase = BALLAST_STARTING;
    pid_t pid = fork();
    if (pid < 0) {
        place->phase = BALLAST_VACANT;
        return false;
    }
    if (pid > 0) {
        place->keeper = pid;
        return true;
    }
    keeper_t keeper = {*context, place, program, .listener = -1, .knock = -1};
    place->keeper = getpid();
    if (settle_in(&keeper)) {
        keep(&keeper);
    } else {
        /* Ending at once would have the supervisor fork keepers without pause. */
        complain(&keeper, strerror(errno));
        sleep(1);
    }
    ballast_listener_remove(place);
    enter_phase(&keeper, BALLAST_ENDED);
    _exit(0);
}
