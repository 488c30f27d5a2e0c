#include "async/crew.h"

#include "async/alarm.h"
#include "async/port.h"

#include <errno.h>
#include <pthread.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define MOST_THREADS 1024
#define STUCK_AFTER apr_time_from_msec(20)
#define IDLE_MS 10000

typedef struct {
    _Alignas(64) _Atomic apr_time_t busy_since; /* or 0 */
    bool is_taken;
} seat_t;

static ballast_crew_plan_t plan;
static seat_t seats[MOST_THREADS], pinned_seat;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER; /* for `is_taken` */
static atomic_int threads, idle, stuck, seats_used;
static atomic_bool halted;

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

static bool may_leave(void)
{
    int seen = idle;
    return seen > 1 && atomic_compare_exchange_strong(&idle, &seen, seen - 1);
}

static void *work(void *own);

static bool has_room(void)
{
    return threads < plan.usual + stuck && threads < MOST_THREADS;
}

static int add_thread(void)
{
    pthread_mutex_lock(&mutex);
    int number = 0;
    while (number < MOST_THREADS - 1 && seats[number].is_taken) {
        number++;
    }
    int error = EAGAIN;
    if (has_room()) {
        idle++;
        error = start_thread(work, &seats[number]);
        idle -= error != 0;
    }
    if (!error) {
        seats[number].is_taken = true;
        seats_used = number < seats_used ? seats_used : number + 1;
        threads++;
    }
    pthread_mutex_unlock(&mutex);
    return error;
}

static void find_relief(void)
{
    if (!has_room() || add_thread() != 0) {
        ballast_alarm_look_by(ballast_now() + STUCK_AFTER);
    }
}

static void *work(void *own)
{
    seat_t *seat = own;
    plan.on_start();
    for (bool came = true; came || !may_leave();) {
        ballast_strand_t *strand = NULL;
        came = ballast_ports_await(IDLE_MS, &strand);
        if (strand) {
            if (--idle == 0) {
                find_relief();
            }
            run(seat, strand);
            idle++;
        }
    }
    plan.on_end();
    pthread_mutex_lock(&mutex);
    seat->is_taken = false;
    threads--;
    pthread_mutex_unlock(&mutex);
    return NULL;
}

static void *work_pinned(void *seat)
{
    plan.on_start();
    for (eventfd_t count;;) {
        eventfd_read(ballast_run_queue_signal(true), &count);
        ballast_strand_t *strand = ballast_run_queue_next(true);
        if (strand) {
            run(seat, strand);
        }
    }
    return NULL;
}

static int count_busy_since(apr_time_t time)
{
    int count = 0;
    for (int number = 0; number < seats_used; number++) {
        apr_time_t since = seats[number].busy_since;
        count += since && since <= time;
    }
    return count;
}

static void look_for_stuck_threads(void)
{
    stuck = idle ? 0 : count_busy_since(ballast_now() - STUCK_AFTER);
    if (!idle) {
        find_relief();
    }
}

int ballast_crew_start(const ballast_crew_plan_t *given)
{
    plan = *given;
    if (!ballast_strands_init() || !ballast_ports_init(plan.descriptors)) {
        return errno;
    }
    int error = ballast_alarm_start(plan.bell, look_for_stuck_threads);
    error = error ? error : start_thread(work_pinned, &pinned_seat);
    return error ? error : add_thread();
}

bool ballast_crew_halt(apr_interval_time_t patience)
{
    halted = true;
    for (apr_time_t end = ballast_now() + patience; ballast_now() < end; usleep(1000)) {
        if (!count_busy_since(APR_INT64_MAX) && !pinned_seat.busy_since) {
            return true;
        }
    }
    return false;
}
