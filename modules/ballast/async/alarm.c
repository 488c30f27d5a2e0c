#include "async/alarm.h"

#include <pthread.h>

/* Nearly every deadline is moved before it comes. So setting one is a store, and the thread looks
 * through all strands when the earliest may have come, though not more often than this. */
#define BETWEEN_LOOKS apr_time_from_msec(1)
#define AND_FOR_EACH_STRAND 2 /* microseconds */
#define BETWEEN_PATROLS apr_time_from_msec(5)
#define LONGEST_SLEEP apr_time_from_sec(3600)

static ballast_word_t *bell;
static bool (*patrol)(void);
static atomic_bool is_patrolling;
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

/* These two return when they are next due. */
static apr_time_t look_if_due(apr_time_t now)
{
    static apr_time_t not_before;
    if (watchers || (now >= earliest && now >= not_before)) {
        not_before = now + BETWEEN_LOOKS + AND_FOR_EACH_STRAND * ballast_strand_count();
        earliest = APR_INT64_MAX;
        for (int number = 0, count = ballast_strand_count(); number < count; number++) {
            look_at(ballast_strand_at(number), now);
        }
    }
    apr_time_t due = earliest;
    return due > not_before ? due : not_before;
}

static apr_time_t patrol_if_due(apr_time_t now)
{
    static apr_time_t due;
    if (due && now >= due) {
        due = 0;
        is_patrolling = false;
        if (patrol()) {
            is_patrolling = true;
        }
    }
    due = due || !is_patrolling ? due : now + BETWEEN_PATROLS;
    return due ? due : now + LONGEST_SLEEP;
}

static void *keep_time(void *unused)
{
    for (;;) {
        apr_uint32_t rung = *bell;
        apr_time_t now = ballast_now();
        apr_time_t look = look_if_due(now);
        apr_time_t round = patrol_if_due(now);
        ballast_word_wait(bell, rung, (look < round ? look : round) - now);
    }
    return unused;
}

int ballast_alarm_start(ballast_word_t *shared_bell, bool (*callback)(void))
{
    pthread_t thread;
    bell = shared_bell;
    patrol = callback;
    int error = pthread_create(&thread, NULL, keep_time, NULL);
    return error ? error : pthread_detach(thread);
}

void ballast_alarm_patrol(void)
{
    if (!is_patrolling && !atomic_exchange(&is_patrolling, true)) {
        ballast_word_ring(bell);
    }
}

void ballast_alarm_set(ballast_strand_t *strand, apr_time_t deadline)
{
    strand->deadline = deadline;
    if (lower_earliest(deadline)) {
        ballast_word_ring(bell);
    }
}

void ballast_alarm_watch(ballast_strand_t *strand, ballast_word_t *word, apr_uint32_t value)
{
    strand->value = value;
    watchers += (word != NULL) - (atomic_exchange(&strand->word, word) != NULL);
}
