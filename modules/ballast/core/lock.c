#include "core/lock.h"

#include <errno.h>
#include <linux/futex.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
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

void ballast_word_ring(ballast_word_t *word)
{
    ++*word;
    syscall(SYS_futex, word, FUTEX_WAKE, APR_INT32_MAX, NULL, NULL, 0);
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

/* The parent does not count: it would go on with a reload that others had undone by then. */
static bool is_stopped(pid_t pid)
{
    char path[32];
    char line[128] = "";
    snprintf(path, sizeof path, "/proc/%d/stat", (int)pid);
    FILE *file = pid == getppid() ? NULL : fopen(path, "re");
    if (!file) {
        return false;
    }
    const char *name_end = fgets(line, sizeof line, file) ? strrchr(line, ')') : NULL;
    fclose(file);
    return name_end && name_end[1] && (name_end[2] == 'T' || name_end[2] == 't');
}

/* Sleeps are counted instead of time, since the waiter may have been paused along with the holder.
 */
static bool has_stalled(pid_t holder, pid_t self, int sleeps, const ballast_patience_t *patience)
{
    return patience->one_turn && holder != self &&
           sleeps * CHECK_HOLDER_EVERY >= patience->one_turn &&
           (!patience->only_if_stopped || is_stopped(holder));
}

static ballast_takeover_t wait_for(ballast_lock_t *lock, pid_t self, ballast_patience_t patience)
{
    /* Whoever has slept cannot know whether others still do, so it keeps CONTENDED set. */
    apr_uint32_t mine = (apr_uint32_t)self | CONTENDED;
    apr_time_t deadline = patience.in_all ? ballast_now() + patience.in_all : 0;
    apr_uint32_t turn = lock->turns;
    int sleeps = 0;
    for (;;) {
        apr_uint32_t seen = atomic_load(&lock->word);
        pid_t holder = (pid_t)(seen & ~CONTENDED);
        if (!seen || holder == (pid_t)ABANDONED) {
            if (replace(lock, seen, mine)) {
                return (ballast_takeover_t){.orderly = !seen};
            }
        } else if (deadline && ballast_now() >= deadline) {
            lock->word = mine;
            return (ballast_takeover_t){.stalled = holder};
        } else if (replace(lock, seen, seen | CONTENDED) &&
                   wait_timed_out(&lock->word, seen | CONTENDED, CHECK_HOLDER_EVERY)) {
            apr_uint32_t latest = lock->turns;
            sleeps = latest == turn ? sleeps + 1 : 0;
            turn = latest;
            bool exited = ballast_has_exited(holder);
            if ((exited || has_stalled(holder, self, sleeps, &patience)) &&
                replace(lock, seen | CONTENDED, mine)) {
                return (ballast_takeover_t){.stalled = exited ? 0 : holder};
            }
        }
    }
}

static bool spin_for(ballast_lock_t *lock, pid_t self)
{
    for (int spin = 0; spin < SPINS; spin++) {
        if (!atomic_load_explicit(&lock->word, memory_order_relaxed) &&
            replace(lock, 0, (apr_uint32_t)self)) {
            return true;
        }
    }
    return false;
}

ballast_takeover_t ballast_lock(ballast_lock_t *lock, pid_t self, ballast_patience_t patience)
{
    ballast_takeover_t takeover = spin_for(lock, self) ? (ballast_takeover_t){.orderly = true}
                                                       : wait_for(lock, self, patience);
    apr_uint32_t turn = atomic_load_explicit(&lock->turns, memory_order_relaxed);
    atomic_store_explicit(&lock->turns, turn + 1, memory_order_relaxed);
    return takeover;
}

/* Sets the word to `next` and wakes a sleeper. False if `holder` does not hold the lock. */
static bool hand_on(ballast_lock_t *lock, pid_t holder, apr_uint32_t next)
{
    apr_uint32_t seen = atomic_load_explicit(&lock->word, memory_order_relaxed);
    while ((seen & ~CONTENDED) == (apr_uint32_t)holder) {
        if (atomic_compare_exchange_weak(&lock->word, &seen, next)) {
            if (seen & CONTENDED) {
                ballast_word_wake(&lock->word);
            }
            return true;
        }
    }
    return false;
}

bool ballast_unlock(ballast_lock_t *lock, pid_t self)
{
    return hand_on(lock, self, 0);
}

bool ballast_lock_is_held(const ballast_lock_t *lock, pid_t self)
{
    return (lock->word & ~CONTENDED) == (apr_uint32_t)self;
}

void ballast_lock_forget(ballast_lock_t *lock, pid_t dead)
{
    hand_on(lock, dead, ABANDONED);
}
