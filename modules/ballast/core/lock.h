/* A lock between processes that survives the death of its holder, and sleeping on a shared word.
 *
 * A robust pthread mutex would do the same, but it keeps list pointers inside the mutex and writes
 * through them on unlock. The parent takes these locks as root in memory that children can write,
 * so the lock is one futex word that holds a process id and nothing that could be followed.
 */
#ifndef BALLAST_LOCK_H
#define BALLAST_LOCK_H

#include <apr_time.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <sys/types.h>

typedef _Atomic apr_uint32_t ballast_word_t;

typedef struct {
    ballast_word_t word;
    ballast_word_t turns; /* moves with each holder, so that a waiter can tell when one stalls */
} ballast_lock_t;

/* When a waiter takes the lock by force. All zeros mean never. */
typedef struct {
    apr_interval_time_t one_turn; /* once another process has held it for this long at a stretch */
    bool only_if_stopped;         /* and, with this, has been stopped by a signal or a debugger */
    apr_interval_time_t in_all;   /* once it has waited for this long, whoever held it */
} ballast_patience_t;

typedef struct {
    bool orderly;  /* false if the last holder never released it */
    pid_t stalled; /* the living process that it was taken from, or 0 */
} ballast_takeover_t;

/* The monotonic clock, on which waits are timed. The rest of core takes time from its host. */
apr_time_t ballast_now(void);

/* Takes the lock for process `self`; other threads of `self` wait like anyone else. Unless the
 * takeover was orderly, the caller must repair what the lock guards. */
ballast_takeover_t ballast_lock(ballast_lock_t *lock, pid_t self, ballast_patience_t patience);

/* Returns false, and does nothing, if the lock has been taken from `self` by force. */
bool ballast_unlock(ballast_lock_t *lock, pid_t self);

/* False if the lock has been taken from `self` by force. */
bool ballast_lock_is_held(const ballast_lock_t *lock, pid_t self);

/* Says that `dead` has exited, before its id can pass to a new process. Takes no lock. */
void ballast_lock_forget(ballast_lock_t *lock, pid_t dead);

/* Also true of a process that nobody has reaped yet. */
bool ballast_has_exited(pid_t pid);

/* Sleeps while *word equals `value`, until woken or for at most `timeout`. May return early. */
void ballast_word_wait(ballast_word_t *word, apr_uint32_t value, apr_interval_time_t timeout);
void ballast_word_wake(ballast_word_t *word);

/* Changes the word, and wakes all who sleep on it. */
void ballast_word_ring(ballast_word_t *word);

#endif
