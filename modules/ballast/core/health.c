#include "core/health.h"

#include "core/ejection.h"
#include "core/events.h"
#include "core/state.h"
#include "core/text.h"

#include <string.h>

#define LONGEST_BACKOFF apr_time_from_sec(60)
#define CONDEMNED_FOR apr_time_from_sec(60) /* mod_proxy's default for retry= */

/* A member that stayed up this long starts again from the shortest time out. */
#define RECOVERED_AFTER apr_time_from_sec(10)

/* A trial that has no answer after this long may be a long poll, so another may begin. The time
 * doubles with each that is still open. */
#define TRIAL_DEADLINE apr_time_from_sec(2)

/* The requests that a hung member holds will show when it recovers, and each trial costs a client.
 * This is its first time out, and the deadline of its first trial. */
#define HUNG_FOR apr_time_from_sec(10)

/* The count keeps a busy site from running out of ports. */
#define CAUTIOUS_FOR apr_time_from_sec(60)
#define CAUTIOUS_REQUESTS 100

static apr_uint32_t backoffs_of(const ballast_health_t *health, apr_time_t now)
{
    return !health->fault && now - health->until > RECOVERED_AFTER ? 0 : health->backoffs;
}

static apr_interval_time_t doubled(apr_interval_time_t first, apr_uint32_t times)
{
    apr_interval_time_t longest = first > LONGEST_BACKOFF ? first : LONGEST_BACKOFF;
    apr_interval_time_t span = first << (times < 16 ? times : 16);
    return span < longest ? span : longest;
}

apr_interval_time_t ballast_health_time_out(const ballast_member_t *member,
                                            const ballast_balancer_settings_t *settings,
                                            ballast_verdict_t verdict, apr_time_t now)
{
    if (member->live.ignoreerrors) {
        return 0;
    }
    if (verdict == BALLAST_HUNG) {
        return HUNG_FOR;
    }
    if (member->live.retry != BALLAST_AUTO) {
        return member->live.retry;
    }
    return verdict == BALLAST_CONDEMNED
               ? CONDEMNED_FOR
               : doubled(settings->ejecttime, backoffs_of(&member->health, now));
}

static void take_out(ballast_board_t *board, ballast_member_t *member,
                     const ballast_balancer_settings_t *settings, ballast_verdict_t verdict,
                     const char *reason)
{
    apr_time_t now = board->host.now();
    ballast_health_t next = member->health;
    ballast_fault_t fault =
        verdict >= BALLAST_DROPS_ALL ? BALLAST_FAULT_DOWN : BALLAST_FAULT_EJECTED;

    /* Requests that fail together count as one failure. */
    if (next.fault >= fault && now < next.until) {
        return;
    }
    next.backoffs = backoffs_of(&next, now) + 1;
    member->counters.ejections += fault == BALLAST_FAULT_EJECTED && next.fault != fault;
    next.fault = fault;
    next.cause = verdict;
    next.faulted = now;
    next.fresh_passes = 0;
    next.spared = next.reprieved = false;
    next.until = now + ballast_health_time_out(member, settings, verdict, now);
    BALLAST_COPY(member->reasons.fault, reason);
    ballast_health_replace(board, member, next, NULL, reason);
}

bool ballast_health_note_grant(ballast_balancer_t *balancer, ballast_member_t *member,
                               apr_time_t now)
{
    ballast_health_t *health = &member->health;
    if (!health->silence.since || !member->candidate.unanswered) {
        health->silence = (ballast_silence_t){now, balancer->grants - member->counters.elected};
    }
    if (health->fault != BALLAST_FAULT_DOWN && (!health->fault || now < health->until)) {
        return false;
    }
    if (!health->trials || now >= health->next_trial) {
        apr_interval_time_t first = health->cause == BALLAST_HUNG ? HUNG_FOR : TRIAL_DEADLINE;
        health->next_trial = now + doubled(first, health->trials);
        balancer->states_epoch++;
    }
    health->trials++;
    return true;
}

void ballast_health_note_stale(ballast_member_t *member, apr_time_t now)
{
    member->health.went_stale = now;
    member->health.cautious = CAUTIOUS_REQUESTS;
}

bool ballast_health_take_caution(ballast_member_t *member, apr_time_t now)
{
    ballast_health_t *health = &member->health;
    bool cautious = health->cautious && now - health->went_stale < CAUTIOUS_FOR;
    health->cautious -= cautious;
    return cautious;
}

void ballast_health_note_result(ballast_board_t *board, ballast_member_t *member,
                                ballast_result_t result)
{
    ballast_health_t *health = &member->health;
    bool failed = ballast_result_is_failure(result);
    if (ballast_result_is_answer(result)) {
        health->silence.since = 0;
        health->dropping = 0;
        health->deserted = 0;
        health->failing = failed ? health->failing + 1 : 0;
        if (!failed && health->fault && health->cause == BALLAST_HUNG) {
            ballast_health_clear_fault(board, member, NULL, "it answered a request");
        }
        return;
    }
    health->failing += failed;
    if (result == BALLAST_RESULT_STALE) {
        ballast_health_note_stale(member, board->host.now());
    }
    switch (result) {
    case BALLAST_RESULT_NO_CONNECTION:
    case BALLAST_RESULT_STALE:
    case BALLAST_RESULT_RESET:
    case BALLAST_RESULT_RESET_AGAIN:
    case BALLAST_RESULT_VANISHED:
        health->dropping = health->dropping ? health->dropping : board->host.now();
        break;
    case BALLAST_RESULT_GARBLED:
    case BALLAST_RESULT_TIMEOUT:
        health->dropping = 0;
        break;
    default:
        break;
    }
}

bool ballast_health_note_desertion(ballast_balancer_t *balancer, ballast_member_t *member)
{
    enum { IN_A_ROW = 3, ANSWERS_PER_DESERTION = 10 };
    ballast_health_t *health = &member->health;
    if (!health->deserted++) {
        health->endings_mark = balancer->endings;
    }
    apr_uint32_t answered = balancer->endings.answered - health->endings_mark.answered;
    apr_uint32_t deserted =
        ++balancer->endings.deserted - health->endings_mark.deserted - health->deserted;
    return health->deserted >= IN_A_ROW && answered >= health->deserted / 2 &&
           deserted <= answered / ANSWERS_PER_DESERTION;
}

static void end_time_out(ballast_roster_t *roster, ballast_member_t *member, apr_time_t now)
{
    if (now < member->health.until) {
        member->health.until = now;
        roster->balancer->states_epoch++;
    }
}

void ballast_health_find_hangs(ballast_roster_t *roster, apr_time_t now)
{
    const ballast_balancer_settings_t *settings = &roster->balancer->live;
    for (int i = 0; i < roster->count; i++) {
        ballast_member_t *member = roster->members[i];
        const ballast_health_t *health = &member->health;
        if (health->fault && health->cause == BALLAST_HUNG && !member->candidate.unanswered) {
            end_time_out(roster, member, now);
        }
        int hung = health->fault || member->live.ignoreerrors || !member->in_rotation
                       ? 0
                       : ballast_hung_requests(roster, member, now);

        /* ejectmax keeps load off the others, and a member that hangs takes none. */
        if (hung && settings->ejectafter && settings->ejectmax) {
            char reason[BALLAST_REASON_SIZE];
            apr_snprintf(reason, sizeof reason,
                         "it has left %d requests unanswered while the other members answer", hung);
            take_out(roster->board, member, settings, BALLAST_HUNG, reason);
        }
    }
}

/* Whether the member is the only one of its lbset and role that can take new requests. */
static bool serves_alone(const ballast_roster_t *roster, const ballast_member_t *member)
{
    for (int i = 0; i < roster->count; i++) {
        const ballast_member_t *other = roster->members[i];
        if (ballast_is_sibling(member, other) && !other->health.fault &&
            other->live.standby == member->live.standby &&
            other->live.spare == member->live.spare) {
            return false;
        }
    }
    return true;
}

/* Members that all went away together are likely to return together. So when the first is back,
 * the others are tried and probed at once, before it has to take everything. */
static void follow_return(ballast_roster_t *roster, const ballast_member_t *first)
{
    apr_time_t now = roster->board->host.now();
    if (!serves_alone(roster, first)) {
        return;
    }
    for (int i = 0; i < roster->count; i++) {
        ballast_member_t *member = roster->members[i];
        ballast_health_t *health = &member->health;
        bool fixed_time = member->live.retry != BALLAST_AUTO || health->cause == BALLAST_CONDEMNED;
        if (health->fault == BALLAST_FAULT_DOWN &&
            (!fixed_time || roster->balancer->live.forcerecovery)) {
            end_time_out(roster, member, now);
            health->next_trial = now;
            health->backoffs = 0;
            health->reprieved = true;
        }
        if (health->probe_failed && health->next_probe > now) {
            health->next_probe = now;
        }
    }
    roster->balancer->states_epoch++;
}

static void set_spared(ballast_roster_t *roster, ballast_member_t *member, bool spared)
{
    if (member->health.spared != spared) {
        member->health.spared = spared;
        roster->balancer->states_epoch++;
    }
}

static void consider_ejection(ballast_roster_t *roster, ballast_member_t *member,
                              const ballast_balancer_settings_t *settings, const char *last)
{
    const ballast_health_t *health = &member->health;
    bool in_a_row = health->failures >= settings->ejectafter;
    char reason[BALLAST_REASON_SIZE];
    if (health->failures == 1 && settings->ejectafter == 1) {
        BALLAST_COPY(reason, last);
    } else if (in_a_row) {
        apr_snprintf(reason, sizeof reason, "%u failures in a row, the last: %s", health->failures,
                     last);
    } else if (ballast_is_outlier(roster, member)) {
        apr_snprintf(reason, sizeof reason, "%u errors in %u requests, far above the other members",
                     health->tally.errors, health->tally.attempts);
    } else {
        return;
    }

    /* Under ejectmax=100% the operator wants a standby or the next lbset to take over. */
    if (settings->ejectmax < 100 &&
        ballast_all_siblings_fail(roster, member, roster->board->host.now())) {
        return;
    }
    if (ballast_may_eject(roster, member, settings)) {
        take_out(roster->board, member, settings, BALLAST_FAILED, reason);
    } else if (in_a_row && settings->ejectafter && settings->ejectmax) {
        set_spared(roster, member, true);
    }
}

/* A member that was down and now answers badly is better than it was. It stays out only as an
 * ejected member would. */
static void fail_trial(ballast_roster_t *roster, ballast_member_t *member,
                       const ballast_balancer_settings_t *settings, const char *reason)
{
    if (ballast_may_eject(roster, member, settings)) {
        take_out(roster->board, member, settings, BALLAST_FAILED, reason);
    } else {
        ballast_health_clear_fault(roster->board, member, NULL,
                                   "its time out has ended, and it may not be ejected");
    }
}

static void judge_trial(ballast_roster_t *roster, ballast_member_t *member,
                        const ballast_balancer_settings_t *settings, ballast_verdict_t verdict,
                        const char *reason)
{
    bool was_down = member->health.fault == BALLAST_FAULT_DOWN;
    if (verdict == BALLAST_ANSWERED) {
        ballast_health_clear_fault(roster->board, member, NULL, "it answered a request");
    } else {
        fail_trial(roster, member, settings, reason);
    }
    if (was_down && verdict == BALLAST_ANSWERED) {
        follow_return(roster, member);
    }
}

void ballast_health_judge(ballast_roster_t *roster, ballast_member_t *member,
                          const ballast_balancer_settings_t *settings, ballast_verdict_t verdict,
                          bool trial, const char *reason)
{
    ballast_health_t *health = &member->health;
    if (verdict == BALLAST_NO_VERDICT || member->live.ignoreerrors) {
        return;
    }
    if (verdict == BALLAST_DROPS_ALL && !health->dropping) {
        /* It has answered while the verdict was held back. */
        verdict = BALLAST_FAILED;
    }
    if (verdict >= BALLAST_DROPS_ALL) {
        take_out(roster->board, member, settings, verdict, reason);
    } else if (!health->fault) {
        health->tally.attempts++;
        health->tally.errors += verdict != BALLAST_ANSWERED;
        health->failures = verdict == BALLAST_FAILED ? health->failures + 1 : 0;
        set_spared(roster, member, health->spared && health->failures);
        if (verdict != BALLAST_ANSWERED) {
            consider_ejection(roster, member, settings, reason);
        }
    } else if (trial) {
        judge_trial(roster, member, settings, verdict, reason);
    }
}

/* A member may restart between two probes, which then never see it fail. A pass proves no more than
 * the probe asks: a member that fails requests, though it can be reached, only gets its trial. */
static void note_fresh_pass(ballast_roster_t *roster, ballast_member_t *member)
{
    ballast_health_t *health = &member->health;
    bool only_connects = strcmp(member->live.probe, "tcp") == 0;
    if (++health->fresh_passes < member->live.probepasses || health->cause == BALLAST_HUNG ||
        (only_connects && health->cause == BALLAST_CONDEMNED)) {
        return;
    }
    if (health->fault == BALLAST_FAULT_DOWN &&
        (!only_connects || health->cause == BALLAST_UNREACHABLE)) {
        ballast_health_clear_fault(roster->board, member, NULL, "its probe passed");
        follow_return(roster, member);
    } else {
        end_time_out(roster, member, roster->board->host.now());
    }
}

/* For what a probe shows that is no change of state. */
static void tell_of_probe(const ballast_roster_t *roster, const ballast_member_t *member,
                          const char *old, const char *new, const char *why)
{
    char url[BALLAST_URL_SIZE];
    BALLAST_COPY(url, member->url);
    ballast_event_record(roster->board, (ballast_event_text_t){member->balancer, url, NULL,
                                                               "probing", old, new, why});
}

static void follow_drain(ballast_roster_t *roster, ballast_member_t *member, bool drains)
{
    if (member->health.probe_drains == drains) {
        return;
    }
    member->health.probe_drains = drains;
    member->health.joined = drains ? member->health.joined : roster->board->host.now();
    roster->balancer->states_epoch++;
    tell_of_probe(roster, member, drains ? "passing" : "draining", drains ? "draining" : "passing",
                  drains ? member->reasons.probe : "its probe passed");
}

/* The outage that the probes saw explains the member's fault too, so both end together. */
static void turn_verdict(ballast_roster_t *roster, ballast_member_t *member, bool failed)
{
    const ballast_health_t *health = &member->health;
    ballast_health_t next = failed ? *health : ballast_health_without_fault(roster->board, *health);
    next.probe_failed = failed;
    next.probe_dissent = 0;
    roster->balancer->first_passes += next.untested && !failed;
    next.untested = next.untested && failed;
    if (next.untested) {
        tell_of_probe(roster, member, "untested", "failing", member->reasons.probe);
    }
    ballast_health_replace(roster->board, member, next, NULL,
                           failed ? member->reasons.probe : "its probe passed");
    if (!failed) {
        follow_return(roster, member);
    }
}

void ballast_health_note_probe(ballast_roster_t *roster, ballast_member_t *member, apr_time_t began,
                               ballast_probe_result_t result, const char *why)
{
    ballast_health_t *health = &member->health;
    bool failed = result == BALLAST_PROBE_FAILED;
    member->counters.probesfailed += failed;
    member->counters.probespassed += result == BALLAST_PROBE_PASSED;
    bool still_drains = health->probe_drains && !health->probe_failed &&
                        health->probe_dissent + 1 < member->live.probefails;
    if (failed ? !still_drains : result == BALLAST_PROBE_DRAINS) {
        apr_snprintf(member->reasons.probe, sizeof member->reasons.probe, "%s: %s",
                     failed ? "its probe failed" : "it asks for its own sessions only", why);
    }
    if (failed) {
        health->fresh_passes = 0;
    } else {
        follow_drain(roster, member, result == BALLAST_PROBE_DRAINS);
    }
    if (!failed && health->fault && !health->probe_failed && began > health->faulted) {
        note_fresh_pass(roster, member);
    }
    health->probe_dissent = failed == (health->probe_failed != 0) ? 0 : health->probe_dissent + 1;
    if (health->probe_dissent >= (failed ? member->live.probefails : member->live.probepasses) ||
        (!failed && health->untested && !health->probe_failed)) {
        turn_verdict(roster, member, failed);
    }
}
