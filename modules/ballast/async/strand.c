#include "async/strand.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/eventfd.h>

#define STRANDS_PER_BLOCK 256
#define MOST_BLOCKS 4096

enum { RUNNING, WOKEN, PARKED };

typedef struct {
    pthread_mutex_t mutex;
    ballast_strand_t *first, *last;
    int signal;
    atomic_int sleepers;
} queue_t;

static queue_t queues[2] = {{.mutex = PTHREAD_MUTEX_INITIALIZER},
                            {.mutex = PTHREAD_MUTEX_INITIALIZER}};

static pthread_mutex_t supply_mutex = PTHREAD_MUTEX_INITIALIZER;
static ballast_strand_t *blocks[MOST_BLOCKS];
static atomic_int count;
static ballast_strand_t *ended;

bool ballast_strands_init(void)
{
    return (queues[false].signal = eventfd(0, EFD_CLOEXEC)) >= 0 &&
           (queues[true].signal = eventfd(0, EFD_CLOEXEC)) >= 0;
}

int ballast_strand_count(void)
{
    return count;
}

ballast_strand_t *ballast_strand_at(int number)
{
    return &blocks[number / STRANDS_PER_BLOCK][number % STRANDS_PER_BLOCK];
}

static ballast_strand_t *make_strand(void)
{
    int number = count;
    int block = number / STRANDS_PER_BLOCK;
    if (block == MOST_BLOCKS ||
        (!blocks[block] &&
         !(blocks[block] = calloc(STRANDS_PER_BLOCK, sizeof(ballast_strand_t))))) {
        return NULL;
    }
    ballast_strand_at(number)->number = number;
    count = number + 1;
    return ballast_strand_at(number);
}

ballast_strand_t *ballast_strand_create(bool (*step)(void *context), void *context)
{
    pthread_mutex_lock(&supply_mutex);
    ballast_strand_t *strand = ended ? ended : make_strand();
    ended = ended ? ended->next : NULL;
    pthread_mutex_unlock(&supply_mutex);
    if (strand) {
        strand->step = step;
        strand->context = context;
    }
    return strand;
}

void ballast_strand_end(ballast_strand_t *strand)
{
    strand->deadline = 0;
    pthread_mutex_lock(&supply_mutex);
    strand->next = ended;
    ended = strand;
    pthread_mutex_unlock(&supply_mutex);
}

static void enqueue(ballast_strand_t *strand)
{
    queue_t *queue = &queues[strand->is_pinned];
    strand->next = NULL;
    pthread_mutex_lock(&queue->mutex);
    bool was_empty = !queue->first;
    *(was_empty ? &queue->first : &queue->last->next) = strand;
    queue->last = strand;
    pthread_mutex_unlock(&queue->mutex);
    if (was_empty && queue->sleepers) {
        eventfd_write(queue->signal, 1);
    }
}

int ballast_run_queue_signal(bool pinned)
{
    return queues[pinned].signal;
}

void ballast_run_queue_count_sleeper(bool pinned, int change)
{
    queues[pinned].sleepers += change;
}

/* The taker may be busy for long, so it calls another thread to the rest. */
ballast_strand_t *ballast_run_queue_next(bool pinned)
{
    queue_t *queue = &queues[pinned];
    pthread_mutex_lock(&queue->mutex);
    ballast_strand_t *strand = queue->first;
    queue->first = strand ? strand->next : NULL;
    bool has_more = queue->first != NULL;
    pthread_mutex_unlock(&queue->mutex);
    if (has_more && queue->sleepers) {
        eventfd_write(queue->signal, 1);
    }
    return strand;
}

static bool try_to_park(ballast_strand_t *strand)
{
    int state = RUNNING;
    if (atomic_compare_exchange_strong(&strand->state, &state, PARKED)) {
        return true;
    }
    atomic_exchange(&strand->state, RUNNING);
    return false;
}

void ballast_strand_park(ballast_strand_t *strand)
{
    if (!try_to_park(strand)) {
        enqueue(strand);
    }
}

void ballast_strand_wake(ballast_strand_t *strand)
{
    int state = strand->state;
    while (
        !atomic_compare_exchange_weak(&strand->state, &state, state == PARKED ? RUNNING : WOKEN)) {
    }
    if (state == PARKED) {
        enqueue(strand);
    }
}

void ballast_strand_run(ballast_strand_t *strand, bool on_pinned_thread)
{
    while (strand->is_pinned == on_pinned_thread) {
        if (!strand->step(strand->context) || try_to_park(strand)) {
            return;
        }
    }
    enqueue(strand);
}
