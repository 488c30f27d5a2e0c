/* Strands: work that proceeds in steps, on whichever thread is free, and waits between them.
 *
 * A strand is RUNNING, WOKEN or PARKED. One thread at a time has a strand that is not PARKED, or
 * else it stands in a queue. Waking a PARKED strand makes it RUNNING; waking a RUNNING one makes it
 * WOKEN, and it then takes another step instead of parking. So no wake-up is lost, and a step must
 * be ready for one that has no cause. Strands are never freed, so waking one that has ended does no
 * harm.
 */
#ifndef BALLAST_ASYNC_STRAND_H
#define BALLAST_ASYNC_STRAND_H

#include "core/lock.h"

typedef struct ballast_strand {
    /* Returns true to wait, or false once it has called ballast_strand_end(). */
    bool (*step)(void *context);
    void *context;
    int number;     /* small, and unique among the process's strands */
    bool is_pinned; /* its steps run on one special thread. Only a step may change this */

    /* See alarm.h. */
    _Atomic apr_time_t deadline;
    ballast_word_t *_Atomic word;
    ballast_word_t value;

    atomic_int state;
    struct ballast_strand *next;
} ballast_strand_t;

/* Once in a process. False, with errno set, if that fails. */
bool ballast_strands_init(void);

/* The strand is RUNNING and the caller's. NULL if there is no room for it. */
ballast_strand_t *ballast_strand_create(bool (*step)(void *context), void *context);
void ballast_strand_end(ballast_strand_t *strand);

/* Hands a strand that the caller has to the threads, to wait. */
void ballast_strand_park(ballast_strand_t *strand);

/* Makes sure that the strand takes another step. */
void ballast_strand_wake(ballast_strand_t *strand);

/* Steps the strand until it waits, ends, or needs the other kind of thread. */
void ballast_strand_run(ballast_strand_t *strand, bool on_pinned_thread);

/* The next strand in a queue, which is then the caller's; or NULL. */
ballast_strand_t *ballast_run_queue_next(bool pinned);

/* An eventfd that is written when the queue has a strand and a thread sleeps. A thread counts
 * itself with a `change` of 1, looks at the queue once more, and only then waits for this. */
int ballast_run_queue_signal(bool pinned);
void ballast_run_queue_count_sleeper(bool pinned, int change);

/* All strands that have ever been made, by number. */
int ballast_strand_count(void);
ballast_strand_t *ballast_strand_at(int number);

#endif
