#include "core/outcome.h"

#include <math.h>

/* The least response time charged for a failure, so that failing fast never looks good. */
#define FAILURE_LATENCY apr_time_from_sec(1)

/* `latency` is a mean of about this many answers at most. */
#define MOST_EVIDENCE 12

/* After a pause this long, earlier answers weigh as much as this many. */
#define PAUSE apr_time_from_sec(1)
#define EVIDENCE_AFTER_PAUSE 1

/* Whether the member gave no answer, and that was neither the client's doing nor ours. */
static bool is_unanswered(const ballast_outcome_t *outcome)
{
    return outcome->result == BALLAST_RESULT_STALE || (ballast_result_is_failure(outcome->result) &&
                                                       !ballast_result_is_answer(outcome->result));
}

void ballast_measure_latency(ballast_member_t *member, const ballast_outcome_t *outcome,
                             apr_time_t now)
{
    ballast_candidate_t *candidate = &member->candidate;
    bool failed =
        outcome->status ? outcome->status >= 500 : ballast_result_is_failure(outcome->result);

    /* An attempt that was outrun would have taken longer than it did, but may have begun late. */
    bool was_slow = outcome->was_outrun && outcome->latency > candidate->latency;
    if (!outcome->status && !failed && !was_slow) {
        /* It has had its try, and has not shown that it is fast again. */
        candidate->measured = outcome->was_outrun ? now : candidate->measured;
        return;
    }
    apr_interval_time_t least = failed ? FAILURE_LATENCY : 100;
    float sample = (float)(outcome->latency > least ? outcome->latency : least);
    if (now - candidate->measured > PAUSE && member->evidence > EVIDENCE_AFTER_PAUSE) {
        member->evidence = EVIDENCE_AFTER_PAUSE;
    }
    member->evidence += member->evidence < MOST_EVIDENCE;
    float mean = candidate->latency ? (float)candidate->latency : sample;
    candidate->latency = lrintf(mean * powf(sample / mean, 1.0F / (float)member->evidence));
    candidate->measured = now;
    if (outcome->status) {
        apr_interval_time_t shown = member->answer_time ? member->answer_time : outcome->latency;
        member->answer_time =
            shown + (outcome->latency - shown) / (apr_interval_time_t)member->evidence;
    }
}

static void count_answer(ballast_member_counters_t *counters, const ballast_outcome_t *outcome)
{
    counters->responses[outcome->status < 600 ? outcome->status / 100 - 1 : 4]++;
    counters->buckets[ballast_bucket_of(outcome->latency)]++;
    counters->latency_sum += (apr_uint64_t)outcome->latency;
}

void ballast_count_connect(ballast_member_t *member, const ballast_outcome_t *outcome)
{
    apr_interval_time_t time = outcome->connect_time;
    if (time) {
        apr_interval_time_t mean = member->connect_time ? member->connect_time : time;
        member->connect_time = mean + (time - mean) / MOST_EVIDENCE;
        member->counters.connects++;
        member->counters.connect_sum += (apr_uint64_t)time;
    }
}

void ballast_count_outcome(ballast_balancer_t *balancer, ballast_member_t *member,
                           const ballast_outcome_t *outcome, bool sticky, apr_time_t now)
{
    ballast_candidate_t *candidate = &member->candidate;
    apr_uint64_t bytes = outcome->sent + outcome->received;
    member->counters.sent += outcome->sent;
    member->counters.received += outcome->received;
    member->counters.failed += is_unanswered(outcome);
    *(sticky ? &candidate->recent_sticky_bytes : &candidate->recent_bytes) += bytes;
    ballast_history_at(&balancer->history, now)->errors +=
        is_unanswered(outcome) || outcome->status >= 500;
    if (outcome->status >= 100) {
        count_answer(&member->counters, outcome);
        balancer->typical_bytes =
            balancer->typical_bytes ? (7 * balancer->typical_bytes + bytes) / 8 : bytes;
    }
}
