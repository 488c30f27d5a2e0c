#include "core/history.h"

#include <string.h>

static int bucket_of(apr_interval_time_t latency)
{
    apr_uint32_t value = latency > APR_UINT32_MAX ? APR_UINT32_MAX : (apr_uint32_t)latency;
    int power = 31 - __builtin_clz(value | 4);
    return 4 * power + (int)(value >> (power - 2) & 3);
}

static apr_uint32_t middle_of(int bucket)
{
    return (apr_uint32_t)(((apr_uint64_t)(9 + 2 * (bucket % 4)) << bucket / 4) / 8);
}

static apr_uint32_t percentile(const apr_uint32_t *latencies, apr_uint64_t total, int percent)
{
    apr_uint64_t below = 0;
    for (int bucket = 0; total && bucket < BALLAST_FINE_BUCKETS; bucket++) {
        below += latencies[bucket];
        if (below * 100 >= total * (apr_uint64_t)percent) {
            return middle_of(bucket);
        }
    }
    return 0;
}

static void close_second(ballast_history_t *history)
{
    ballast_sample_t *current = &history->current;
    apr_uint32_t recent[BALLAST_FINE_BUCKETS] = {0};
    apr_uint64_t total = 0;
    for (int second = 0; second < BALLAST_RECENT_SECONDS; second++) {
        for (int bucket = 0; bucket < BALLAST_FINE_BUCKETS; bucket++) {
            recent[bucket] += history->latencies[second][bucket];
            total += history->latencies[second][bucket];
        }
    }
    current->p50 = percentile(recent, total, 50);
    current->p95 = percentile(recent, total, 95);
    current->p99 = percentile(recent, total, 99);
    history->past[current->second % BALLAST_HISTORY_SECONDS] = *current;
    *current = (ballast_sample_t){.second = current->second + 1};
    memset(history->latencies[current->second % BALLAST_RECENT_SECONDS], 0,
           sizeof *history->latencies);
}

/* The clock is read before the lock is taken, so `now` can be a little behind the sample. */
ballast_sample_t *ballast_history_at(ballast_history_t *history, apr_time_t now)
{
    ballast_sample_t *current = &history->current;
    apr_uint32_t second = (apr_uint32_t)apr_time_sec(now);
    for (int i = 0; i < BALLAST_RECENT_SECONDS && second > current->second; i++) {
        close_second(history);
    }
    current->second = second > current->second ? second : current->second;
    return current;
}

void ballast_history_note_latency(ballast_history_t *history, apr_interval_time_t latency,
                                  apr_time_t now)
{
    apr_uint32_t second = ballast_history_at(history, now)->second;
    history->latencies[second % BALLAST_RECENT_SECONDS][bucket_of(latency > 0 ? latency : 0)]++;
}

static ballast_sample_t sample_of(const ballast_history_t *history, apr_uint32_t second)
{
    ballast_sample_t sample = history->past[second % BALLAST_HISTORY_SECONDS];
    return sample.second == second ? sample : (ballast_sample_t){.second = second};
}

ballast_sample_t ballast_history_sum(ballast_history_t *history, int seconds, apr_time_t now)
{
    ballast_sample_t sum = *ballast_history_at(history, now);
    for (int age = 1; age < seconds; age++) {
        ballast_sample_t sample = sample_of(history, sum.second - (apr_uint32_t)age);
        sum.requests += sample.requests;
        sum.retries += sample.retries;
        sum.wasted += sample.wasted;
        sum.hedges += sample.hedges;
        sum.overdue += sample.overdue;
        sum.ended += sample.ended;
        sum.failed += sample.failed;
        sum.refused += sample.refused;
        sum.limited += sample.limited;
    }
    return sum;
}

void ballast_history_read(ballast_history_t *history, apr_time_t now,
                          ballast_sample_t samples[BALLAST_HISTORY_SECONDS])
{
    apr_uint32_t first = ballast_history_at(history, now)->second - BALLAST_HISTORY_SECONDS;
    for (apr_uint32_t i = 0; i < BALLAST_HISTORY_SECONDS; i++) {
        samples[i] = sample_of(history, first + i);
    }
}
