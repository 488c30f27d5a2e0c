#include "core/journal.h"

#include <stdlib.h>

bool ballast_journal_count(ballast_roster_t *roster, apr_interval_time_t waited, bool failed)
{
    ballast_balancer_t *balancer = roster->balancer;
    ballast_balancer_symptoms_t *symptoms = &balancer->symptoms;
    apr_time_t now = roster->board->host.now();
    int bucket = ballast_bucket_of(waited);
    ballast_balancer_lock(roster->board, balancer);
    ballast_sample_t *sample = ballast_history_at(&balancer->history, now);
    sample->ended++;
    if (waited >= 0) {
        ballast_history_note_latency(&balancer->history, waited, now);
        balancer->counters.waits[bucket]++;
        balancer->counters.wait_sum += (apr_uint64_t)waited;
    }
    if (failed) {
        sample->failed++;
        balancer->counters.failed++;
        symptoms->first_failure = symptoms->failing ? symptoms->first_failure : now;
        symptoms->last_failure = now;
    }
    symptoms->failing = failed ? symptoms->failing + 1 : 0;
    bool is_slow = waited > balancer->journal.bar || now >= balancer->journal.bar_until;
    ballast_balancer_unlock(roster->board, balancer);
    return is_slow && waited >= 0;
}

void ballast_journal_count_break(ballast_roster_t *roster)
{
    ballast_balancer_t *balancer = roster->balancer;
    apr_time_t now = roster->board->host.now();
    ballast_balancer_lock(roster->board, balancer);
    ballast_history_at(&balancer->history, now)->failed++;
    balancer->counters.failed++;
    ballast_balancer_unlock(roster->board, balancer);
}

static apr_interval_time_t wait_of(const ballast_kept_request_t *request, apr_time_t now)
{
    return request->when && now - request->ended < BALLAST_SLOWEST_WITHIN ? request->waited : -1;
}

static ballast_kept_request_t *quickest(ballast_journal_t *journal, apr_time_t now)
{
    ballast_kept_request_t *found = journal->slowest;
    for (int i = 1; i < BALLAST_SLOWEST_KEPT; i++) {
        found =
            wait_of(&journal->slowest[i], now) < wait_of(found, now) ? &journal->slowest[i] : found;
    }
    return found;
}

void ballast_journal_keep(ballast_roster_t *roster, const ballast_kept_request_t *request,
                          bool failed)
{
    ballast_journal_t *journal = &roster->balancer->journal;
    apr_time_t now = request->ended;
    ballast_balancer_lock(roster->board, roster->balancer);
    if (failed) {
        journal->failed[journal->failed_count++ % BALLAST_FAILED_KEPT] = *request;
    }
    ballast_kept_request_t *place = quickest(journal, now);
    if (request->waited > wait_of(place, now)) {
        *place = *request;
    }
    journal->bar = wait_of(quickest(journal, now), now);
    journal->bar_until = APR_INT64_MAX;
    for (int i = 0; i < BALLAST_SLOWEST_KEPT; i++) {
        apr_time_t until = journal->slowest[i].ended + BALLAST_SLOWEST_WITHIN;
        journal->bar_until = until < journal->bar_until ? until : journal->bar_until;
    }
    ballast_balancer_unlock(roster->board, roster->balancer);
}

apr_array_header_t *ballast_journal_failed(apr_pool_t *pool, ballast_roster_t *roster)
{
    const ballast_journal_t *journal = &roster->balancer->journal;
    apr_array_header_t *list = apr_array_make(pool, BALLAST_FAILED_KEPT, sizeof *journal->failed);
    ballast_balancer_lock(roster->board, roster->balancer);
    for (apr_uint64_t i = journal->failed_count; i && list->nelts < BALLAST_FAILED_KEPT; i--) {
        APR_ARRAY_PUSH(list, ballast_kept_request_t) =
            journal->failed[(i - 1) % BALLAST_FAILED_KEPT];
    }
    ballast_balancer_unlock(roster->board, roster->balancer);
    return list;
}

static int slower_first(const void *one, const void *other)
{
    const ballast_kept_request_t *first = one;
    const ballast_kept_request_t *second = other;
    return (first->waited < second->waited) - (first->waited > second->waited);
}

apr_array_header_t *ballast_journal_slowest(apr_pool_t *pool, ballast_roster_t *roster)
{
    const ballast_journal_t *journal = &roster->balancer->journal;
    apr_array_header_t *list = apr_array_make(pool, BALLAST_SLOWEST_KEPT, sizeof *journal->slowest);
    apr_time_t now = roster->board->host.now();
    ballast_balancer_lock(roster->board, roster->balancer);
    for (int i = 0; i < BALLAST_SLOWEST_KEPT; i++) {
        if (wait_of(&journal->slowest[i], now) >= 0) {
            APR_ARRAY_PUSH(list, ballast_kept_request_t) = journal->slowest[i];
        }
    }
    ballast_balancer_unlock(roster->board, roster->balancer);
    qsort(list->elts, (size_t)list->nelts, sizeof *journal->slowest, slower_first);
    return list;
}
