#include "async/alarm.h"

#include <pthread.h>

/* Nearly every deadline is moved before it comes. So setting one is a store, and the thread looks
 * through all strands when the earliest may have come, though not more often than this. */
#define BETWEEN_LOOKS apr_time_from_msec(10)
#define LONGEST_SLEEP apr_time_from_sec(3600)

static ballast_word_t *bell;
static void (*on_look)(void);
static _Atomic apr_time_t earliest = APR_INT64_MAX;
static atomic_int watchers;

static bool lower_earliest(apr_time_t time)
{
    apr_time_t seen = earliest;
    while (time < seen && !atomic_compare_exchange_weak(&earliest, &seen, time)) {
    }
    return time < seen;
}

static void look_at(ballast_strand_t *strand, apr_time_t now)
{
    apr_time_t deadline = strand->deadline;
    ballast_word_t *word = strand->word;
    if (deadline > now) {
        lower_earliest(deadline);
    } else if (deadline && atomic_compare_exchange_strong(&strand->deadline, &deadline, 0)) {
        ballast_strand_wake(strand);
    }
    if (word && *word != strand->value) {
        ballast_strand_wake(strand);
    }
}

static void *keep_time(void *unused)
{
    for (apr_time_t looked = 0;;) {
        apr_uint32_t rung = *bell;
        apr_time_t now = ballast_now();
        if (watchers || (now >= earliest && now >= looked + BETWEEN_LOOKS)) {
            looked = now;
            earliest = APR_INT64_MAX;
            for (int number = 0, count = ballast_strand_count(); number < count; number++) {
                look_at(ballast_strand_at(number), now);
            }
            on_look();
        }
        apr_time_t due = earliest;
        apr_interval_time_t left =
            (due > looked + BETWEEN_LOOKS ? due : looked + BETWEEN_LOOKS) - now;
        ballast_word_wait(bell, rung, left < LONGEST_SLEEP ? left : LONGEST_SLEEP);
    }
    return unused;
}

int ballast_alarm_start(ballast_word_t *shared_bell, void (*callback)(void))
{
    pthread_t thread;
    bell = shared_bell;
    on_look = callback;
    int error = pthread_create(&thread, NULL, keep_time, NULL);
    return error ? error : pthread_detach(thread);
}

void ballast_alarm_look_by(apr_time_t time)
{
    if (lower_earliest(time)) {
        ballast_word_ring(bell);
    }
}

void ballast_alarm_set(ballast_strand_t *strand, apr_time_t deadline)
{
    strand->deadline = deadline;
    ballast_alarm_look_by(deadline);
}

void ballast_alarm_watch(ballast_strand_t *strand, ballast_word_t *word, apr_uint32_t value)
{
    strand->value = value;
    watchers += (word != NULL) - (atomic_exchange(&strand->word, word) != NULL);
}
