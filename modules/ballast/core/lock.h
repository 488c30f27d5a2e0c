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
} ballast_lock_t;

/* The monotonic clock, on which waits are timed. The rest of core takes time from its host. */
apr_time_t ballast_now(void);

/* Takes the lock for process `self`; other threads of `self` wait like anyone else. With a
 * `patience` above 0 it is taken by force after that long. Returns false if the last holder never
 * released it: the caller holds it all the same, and must repair what it guards. */
bool ballast_lock(ballast_lock_t *lock, pid_t self, apr_interval_time_t patience);

void ballast_unlock(ballast_lock_t *lock, pid_t self);

/* False if the lock has been taken from `self` by force. */
bool ballast_lock_is_held(const ballast_lock_t *lock, pid_t self);

/* Says that `dead` has exited, before its id can pass to a new process. Takes no lock. */
void ballast_lock_forget(ballast_lock_t *lock, pid_t dead);

/* Also true of a process that nobody has reaped yet. */
bool ballast_has_exited(pid_t pid);

/* Sleeps while *word equals `value`, until woken or for at most `timeout`. May return early. */
void ballast_word_wait(ballast_word_t *word, apr_uint32_t value, apr_interval_time_t timeout);
void ballast_word_wake(ballast_word_t *word);

#endif
