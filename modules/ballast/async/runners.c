#include "async/runners.h"

#include "async/alarm.h"
#include "async/port.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define MOST_THREADS 1024
#define STUCK_AFTER apr_time_from_msec(50) /* even if it computes */
#define EVENTS_AT_ONCE 64
#define IDLE_MS 5000
#define BETWEEN_LEAVES apr_time_from_msec(20)

typedef struct {
    _Alignas(64) _Atomic apr_time_t busy_since; /* or 0 */
    _Atomic pid_t thread;
    bool is_taken;
} seat_t;

static ballast_runners_plan_t plan;
static seat_t seats[MOST_THREADS], pinned_seat;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER; /* for `is_taken` */
static atomic_int threads, idle, seats_used;
static atomic_bool halted, has_surplus, was_short;
static _Atomic apr_time_t next_leave;

static void run(seat_t *seat, ballast_strand_t *strand)
{
    seat->busy_since = ballast_now();
    if (!halted) {
        ballast_strand_run(strand, seat == &pinned_seat);
    }
    atomic_store_explicit(&seat->busy_since, 0, memory_order_release);
}

static int start_thread(void *(*work)(void *seat), seat_t *seat)
{
    pthread_t thread;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    if (plan.stack_size) {
        pthread_attr_setstacksize(&attributes, plan.stack_size);
    }
    int error = pthread_create(&thread, &attributes, work, seat);
    pthread_attr_destroy(&attributes);
    return error;
}

/* Events go round, so a thread that is not needed may still never be idle for long. */
static bool has_been_calm(void)
{
    apr_time_t now = ballast_now();
    apr_time_t due = next_leave;
    return now >= due && atomic_compare_exchange_strong(&next_leave, &due, now + BETWEEN_LEAVES);
}

/* For a thread that is counted as idle. */
static bool leaves(bool has_waited_in_vain)
{
    if (threads <= plan.width || !(has_waited_in_vain || (idle > 1 && has_been_calm()) ||
                                   (has_surplus && atomic_exchange(&has_surplus, false)))) {
        return false;
    }
    pthread_mutex_lock(&mutex);
    bool may = threads > plan.width;
    threads -= may;
    pthread_mutex_unlock(&mutex);
    return may;
}

static void cease_to_be_idle(void)
{
    if (--idle == 0) {
        atomic_store_explicit(&was_short, true, memory_order_relaxed);
        ballast_alarm_patrol();
    }
}

/* The events go through the run queue, so that none waits behind a step that blocks. Returns false
 * if nothing has come for long. */
static bool find_work(ballast_strand_t **strand)
{
    struct epoll_event events[EVENTS_AT_ONCE];
    if ((*strand = ballast_run_queue_next(false))) {
        return true;
    }
    ballast_run_queue_count_sleeper(false, 1);
    *strand = ballast_run_queue_next(false);
    int count = *strand ? 0 : ballast_ports_await(events, EVENTS_AT_ONCE, IDLE_MS);
    ballast_run_queue_count_sleeper(false, -1);
    ballast_ports_deliver(events, count);
    *strand = *strand ? *strand : ballast_run_queue_next(false);
    return *strand || count;
}

static void *work(void *own)
{
    seat_t *seat = own;
    seat->thread = gettid();
    plan.on_start();
    for (bool came = true; !leaves(!came);) {
        ballast_strand_t *strand = NULL;
        came = find_work(&strand);
        if (strand) {
            cease_to_be_idle();
            run(seat, strand);
            idle++;
        }
    }
    cease_to_be_idle();
    plan.on_end();
    pthread_mutex_lock(&mutex);
    seat->is_taken = false;
    pthread_mutex_unlock(&mutex);
    return NULL;
}

static int add_threads(int count)
{
    int error = 0;
    pthread_mutex_lock(&mutex);
    for (int number = 0; count && !error && number < MOST_THREADS; number++) {
        if (seats[number].is_taken) {
            continue;
        }
        idle++;
        if ((error = start_thread(work, &seats[number]))) {
            idle--;
        } else {
            seats[number].is_taken = true;
            seats_used = number < seats_used ? seats_used : number + 1;
            threads++;
            count--;
        }
    }
    pthread_mutex_unlock(&mutex);
    return error;
}

static void *work_pinned(void *seat)
{
    plan.on_start();
    ballast_run_queue_count_sleeper(true, 1);
    for (eventfd_t count;;) {
        ballast_strand_t *strand = ballast_run_queue_next(true);
        if (strand) {
            run(seat, strand);
        } else {
            eventfd_read(ballast_run_queue_signal(true), &count);
        }
    }
    return NULL;
}

/* Only the kernel can tell a thread that sleeps from one that waits for a core. */
static bool is_runnable(pid_t thread)
{
    char text[64] = "";
    snprintf(text, sizeof text, "/proc/self/task/%d/stat", (int)thread);
    int fd = open(text, O_RDONLY | O_CLOEXEC);
    if (fd < 0) {
        return false;
    }
    ssize_t length = read(fd, text, sizeof text - 1);
    close(fd);
    text[length > 0 ? length : 0] = '\0';
    return strstr(text, ") R") != NULL;
}

static bool patrol(void)
{
    apr_time_t now = ballast_now();
    int blocked = 0;
    for (int number = 0; !idle && number < seats_used; number++) {
        apr_time_t since = seats[number].busy_since;
        blocked += since && (now - since > STUCK_AFTER || !is_runnable(seats[number].thread));
    }
    int running = threads - blocked;
    next_leave = now + apr_time_from_msec(IDLE_MS);
    if (!idle && running < plan.width) {
        /* Many steps that block may be waiting behind those that do. */
        add_threads(running ? plan.width - running : blocked + 1);
    } else if (!idle && running > plan.width) {
        has_surplus = true;
    }
    return atomic_exchange(&was_short, false) || !idle;
}

static bool is_anyone_busy(void)
{
    bool busy = pinned_seat.busy_since != 0;
    for (int number = 0; number < seats_used; number++) {
        busy |= seats[number].busy_since != 0;
    }
    return busy;
}

int ballast_runners_start(const ballast_runners_plan_t *given)
{
    plan = *given;
    if (!ballast_strands_init() || !ballast_ports_init(plan.descriptors)) {
        return errno;
    }
    int error = ballast_alarm_start(plan.bell, patrol);
    error = error ? error : start_thread(work_pinned, &pinned_seat);
    return error ? error : add_threads(plan.width);
}

bool ballast_runners_halt(apr_interval_time_t patience)
{
    halted = true;
    for (apr_time_t end = ballast_now() + patience; ballast_now() < end; usleep(1000)) {
        if (!is_anyone_busy()) {
            return true;
        }
    }
    return false;
}
