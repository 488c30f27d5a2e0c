#include "httpd/request/blame.h"

static ballast_result_t kind_of(const ballast_attempt_t *attempt)
{
    ballast_result_t result = attempt->outcome.result;
    return result == BALLAST_RESULT_RESET_AGAIN ? BALLAST_RESULT_RESET : result;
}

/* Whether another attempt, `last` or an earlier one, failed as this one did. */
static bool is_shared(const ballast_attempt_t *attempt, const ballast_attempt_t *last)
{
    for (const ballast_attempt_t *other = last; other; other = other->previous) {
        if (other != attempt && other->ruling.verdict >= BALLAST_FAILED &&
            kind_of(other) == kind_of(attempt) &&
            other->outcome.status == attempt->outcome.status) {
            return true;
        }
    }
    return false;
}

void ballast_blame_weigh(ballast_attempt_t *attempt)
{
    ballast_outcome_t *outcome = &attempt->outcome;
    const ballast_ruling_t *ruling = &attempt->ruling;
    outcome->reason = ballast_result_reason(outcome->result);
    if (!outcome->reason && ruling->verdict > BALLAST_ANSWERED) {
        outcome->reason =
            apr_psprintf(attempt->request->r->pool, "it answered %d", outcome->status);
    }

    /* A failed trial cannot wait, or the next trial would begin. */
    ballast_blame_t blame =
        ruling->blame == BALLAST_BLAME_UNLESS_SHARED && attempt->reservation.trial
            ? BALLAST_BLAME_FIRST
            : ruling->blame;
    bool now = blame == BALLAST_BLAME_ALWAYS ||
               (blame == BALLAST_BLAME_FIRST && !is_shared(attempt, attempt));
    outcome->verdict = now ? ruling->verdict : BALLAST_NO_VERDICT;
    attempt->verdict_is_held = blame >= BALLAST_BLAME_UNLESS_SHARED;
}

static bool is_to_blame(const ballast_attempt_t *attempt, const ballast_attempt_t *last)
{
    if (attempt->ruling.blame == BALLAST_BLAME_IF_SERVED) {
        return ballast_result_is_answer(last->outcome.result);
    }

    /* A retry is futile because requests are failing on every member. */
    bool futile = last->next && last->next->reservation.decision.reason == BALLAST_RETRY_FUTILE;
    return last->ruling.verdict == BALLAST_ANSWERED || (!futile && !is_shared(attempt, last));
}

void ballast_blame_settle(ballast_attempt_t *last)
{
    for (ballast_attempt_t *attempt = last; attempt; attempt = attempt->previous) {
        if (attempt->verdict_is_held && is_to_blame(attempt, last)) {
            ballast_blame(&attempt->reservation, attempt->ruling.verdict, attempt->outcome.reason);
        }
        attempt->verdict_is_held = false;
    }
}
