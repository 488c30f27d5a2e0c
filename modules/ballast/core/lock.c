#include "core/lock.h"

#include <errno.h>
#include <linux/futex.h>
#include <poll.h>
#include <signal.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define CONTENDED 0x80000000U
#define ABANDONED 0x7fffffffU
#define SPINS 100
#define CHECK_HOLDER_EVERY apr_time_from_msec(20)

apr_time_t ballast_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return apr_time_make(now.tv_sec, now.tv_nsec / 1000);
}

static bool wait_timed_out(ballast_word_t *word, apr_uint32_t value, apr_interval_time_t timeout)
{
    /* Not a timespec, which is wider than this call expects on a 32-bit system with 64-bit time. */
    long span[] = {(long)apr_time_sec(timeout), (long)apr_time_usec(timeout) * 1000};
    return syscall(SYS_futex, word, FUTEX_WAIT, value, span, NULL, 0) < 0 && errno == ETIMEDOUT;
}

void ballast_word_wait(ballast_word_t *word, apr_uint32_t value, apr_interval_time_t timeout)
{
    wait_timed_out(word, value, timeout);
}

void ballast_word_wake(ballast_word_t *word)
{
    syscall(SYS_futex, word, FUTEX_WAKE, 1, NULL, NULL, 0);
}

/* A pidfd also tells of a process that has exited but is not reaped yet, which kill() does not. */
bool ballast_has_exited(pid_t pid)
{
    struct pollfd process = {.fd = (int)syscall(SYS_pidfd_open, pid, 0), .events = POLLIN};
    if (process.fd < 0) {
        return pid <= 0 || (kill(pid, 0) < 0 && errno == ESRCH);
    }
    bool exited = poll(&process, 1, 0) == 1;
    close(process.fd);
    return exited;
}

static bool replace(ballast_lock_t *lock, apr_uint32_t seen, apr_uint32_t wanted)
{
    return atomic_compare_exchange_strong(&lock->word, &seen, wanted);
}

bool ballast_lock(ballast_lock_t *lock, pid_t self, apr_interval_time_t patience)
{
    for (int spin = 0; spin < SPINS; spin++) {
        if (!atomic_load_explicit(&lock->word, memory_order_relaxed) &&
            replace(lock, 0, (apr_uint32_t)self)) {
            return true;
        }
    }

    /* Whoever has slept cannot know whether others still do, so it keeps CONTENDED set. */
    apr_uint32_t mine = (apr_uint32_t)self | CONTENDED;
    apr_time_t deadline = patience ? ballast_now() + patience : 0;
    for (;;) {
        apr_uint32_t seen = atomic_load(&lock->word);
        apr_uint32_t holder = seen & ~CONTENDED;
        if (!seen || holder == ABANDONED) {
            if (replace(lock, seen, mine)) {
                return !seen;
            }
        } else if (deadline && ballast_now() >= deadline) {
            lock->word = mine;
            return false;
        } else if (replace(lock, seen, seen | CONTENDED) &&
                   wait_timed_out(&lock->word, seen | CONTENDED, CHECK_HOLDER_EVERY) &&
                   ballast_has_exited((pid_t)holder) && replace(lock, seen | CONTENDED, mine)) {
            return false;
        }
    }
}

/* Sets the word to `next` if `holder` holds the lock, and wakes a sleeper. */
static void hand_on(ballast_lock_t *lock, pid_t holder, apr_uint32_t next)
{
    apr_uint32_t seen = atomic_load_explicit(&lock->word, memory_order_relaxed);
    while ((seen & ~CONTENDED) == (apr_uint32_t)holder) {
        if (atomic_compare_exchange_weak(&lock->word, &seen, next)) {
            if (seen & CONTENDED) {
                ballast_word_wake(&lock->word);
            }
            return;
        }
    }
}

void ballast_unlock(ballast_lock_t *lock, pid_t self)
{
    hand_on(lock, self, 0);
}

bool ballast_lock_is_held(const ballast_lock_t *lock, pid_t self)
{
    return (lock->word & ~CONTENDED) == (apr_uint32_t)self;
}

void ballast_lock_forget(ballast_lock_t *lock, pid_t dead)
{
    hand_on(lock, dead, ABANDONED);
}
