#include "core/health.h"

#include "core/text.h"

#include <string.h>

#define LONGEST_BACKOFF apr_time_from_sec(60)
#define CONDEMNED_FOR apr_time_from_sec(60) /* mod_proxy's default for retry= */

/* A member that stayed up this long starts again from the shortest time out. */
#define RECOVERED_AFTER apr_time_from_sec(10)

/* An error rate is an outlier if it is at least one in OUTLIER_ONE_IN, and OUTLIER_TIMES that of
 * the other members together. Both need enough attempts to mean something. */
#define OUTLIER_ONE_IN 5
#define OUTLIER_TIMES 4
#define OUTLIER_ATTEMPTS 20
#define OUTLIER_ERRORS 10

const char *const ballast_state_names[BALLAST_STATES] = {"up", "warming", "ejected", "down"};

ballast_state_t ballast_member_state(const ballast_member_t *member, apr_time_t now)
{
    const ballast_health_t *health = &member->health;
    if (ballast_failed_its_check(health) || health->fault == BALLAST_FAULT_DOWN) {
        return BALLAST_DOWN;
    }
    if (health->fault) {
        return BALLAST_EJECTED;
    }
    bool ramping = health->joined && now < health->joined + member->live.slowstart;
    return ramping ? BALLAST_WARMING : BALLAST_UP;
}

bool ballast_member_in_service(const ballast_member_t *member)
{
    return member->presence == BALLAST_PRESENT && !member->live.disabled && !member->live.stopped &&
           !ballast_failed_its_check(&member->health);
}

bool ballast_member_keeps_sessions(const ballast_member_t *member, apr_time_t now)
{
    const ballast_health_t *health = &member->health;
    return ballast_member_in_service(member) &&
           (health->fault != BALLAST_FAULT_DOWN || now >= health->until);
}

bool ballast_member_is_usable(const ballast_member_t *member, apr_time_t now)
{
    const ballast_health_t *health = &member->health;
    return ballast_member_in_service(member) && !member->live.draining &&
           (!health->fault || (now >= health->until && !health->trials));
}

#define SAME_TEXT(one, other, field)                                                               \
    (strncmp((one)->field, (other)->field, sizeof(one)->field) == 0)

bool ballast_same_check(const ballast_member_settings_t *one,
                        const ballast_member_settings_t *other)
{
    return SAME_TEXT(one, other, hcmethod) && SAME_TEXT(one, other, hcuri) &&
           SAME_TEXT(one, other, hcexpr);
}

static void announce(ballast_board_t *board, ballast_member_t *member, ballast_state_t state,
                     const char *who, const char *reason)
{
    ballast_health_t *health = &member->health;
    const char *before = ballast_state_names[health->announced % BALLAST_STATES];
    char url[BALLAST_URL_SIZE];
    BALLAST_COPY(url, member->url);
    health->announced = state;
    health->since = board->host.calendar();
    BALLAST_COPY(health->reason, state > BALLAST_WARMING ? reason : "");
    ballast_event_record(board, (ballast_news_t){member->balancer, url, who, "state", before,
                                                 ballast_state_names[state], reason});
}

void ballast_health_note_ramp(ballast_board_t *board, ballast_member_t *member, apr_time_t now)
{
    ballast_state_t state = ballast_member_state(member, now);
    if (state <= BALLAST_WARMING && state != member->health.announced) {
        announce(board, member, state, NULL,
                 state == BALLAST_WARMING ? "its slow start began" : "its slow start ended");
    }
}

/* Makes `next` the member's health, and tells of it if the state differs. */
static void become(ballast_board_t *board, ballast_member_t *member, ballast_health_t next,
                   const char *who, const char *reason)
{
    apr_time_t now = board->host.now();
    ballast_state_t before = ballast_member_state(member, now);
    if (before > BALLAST_WARMING && !next.fault && !ballast_failed_its_check(&next)) {
        next.joined = now;
    }
    member->health = next;
    ballast_state_t after = ballast_member_state(member, now);

    ballast_balancer_t *balancer = ballast_balancer_at(board, member->balancer);
    if (balancer) {
        balancer->states_epoch++;
    }
    if (before != after) {
        announce(board, member, after, who, reason);
    }
}

static apr_uint32_t backoffs_of(const ballast_health_t *health, apr_time_t now)
{
    return !health->fault && now - health->until > RECOVERED_AFTER ? 0 : health->backoffs;
}

apr_interval_time_t ballast_health_time_out(const ballast_member_t *member,
                                            const ballast_balancer_settings_t *settings,
                                            ballast_verdict_t verdict, apr_time_t now)
{
    if (member->live.ignoreerrors) {
        return 0;
    }
    if (member->live.retry != BALLAST_AUTO) {
        return member->live.retry;
    }
    if (verdict == BALLAST_CONDEMNED) {
        return CONDEMNED_FOR;
    }
    apr_uint32_t backoffs = backoffs_of(&member->health, now);
    apr_interval_time_t first = settings->ejecttime;
    apr_interval_time_t longest = first > LONGEST_BACKOFF ? first : LONGEST_BACKOFF;
    apr_interval_time_t span = first << (backoffs < 16 ? backoffs : 16);
    return span < longest ? span : longest;
}

static void take_out(ballast_board_t *board, ballast_member_t *member,
                     const ballast_balancer_settings_t *settings, ballast_verdict_t verdict,
                     const char *reason)
{
    apr_time_t now = board->host.now();
    ballast_health_t next = member->health;
    ballast_fault_t fault =
        verdict >= BALLAST_UNREACHABLE ? BALLAST_FAULT_DOWN : BALLAST_FAULT_EJECTED;

    /* Requests that fail together are one piece of news. */
    if (next.fault >= fault && now < next.until) {
        return;
    }
    next.backoffs = backoffs_of(&next, now) + 1;
    member->counters.ejections += fault == BALLAST_FAULT_EJECTED && next.fault != fault;
    next.fault = fault;
    next.until = now + ballast_health_time_out(member, settings, verdict, now);
    become(board, member, next, NULL, reason);
}

/* Whether `other` shares `member`'s traffic, or would but for an ejection. */
static bool is_peer(const ballast_member_t *member, const ballast_member_t *other)
{
    bool reserve = (other->live.standby || other->live.spare) && !other->in_rotation &&
                   other->health.fault != BALLAST_FAULT_EJECTED;
    return other != member && other->live.lbset == member->live.lbset && !reserve &&
           ballast_member_in_service(other) && !other->live.draining &&
           other->health.fault != BALLAST_FAULT_DOWN;
}

static bool may_eject(const ballast_roster_t *roster, const ballast_member_t *member,
                      const ballast_balancer_settings_t *settings)
{
    apr_int64_t active = 1;
    apr_int64_t ejected = 1;
    for (int i = 0; i < roster->count; i++) {
        const ballast_member_t *other = roster->members[i];
        if (is_peer(member, other)) {
            active++;
            ejected += other->health.fault == BALLAST_FAULT_EJECTED;
        }
    }
    return settings->ejectafter && ejected * 100 <= settings->ejectmax * active;
}

static bool is_outlier(const ballast_roster_t *roster, const ballast_member_t *member)
{
    apr_uint64_t attempts = member->health.tally.attempts;
    apr_uint64_t errors = member->health.tally.errors;
    if (attempts < OUTLIER_ATTEMPTS || errors < OUTLIER_ERRORS ||
        errors * OUTLIER_ONE_IN < attempts) {
        return false;
    }
    apr_uint64_t other_attempts = 0;
    apr_uint64_t other_errors = 0;
    for (int i = 0; i < roster->count; i++) {
        const ballast_member_t *other = roster->members[i];
        if (is_peer(member, other) && !other->health.fault) {
            other_attempts += other->health.tally.attempts;
            other_errors += other->health.tally.errors;
        }
    }
    return other_attempts >= OUTLIER_ATTEMPTS &&
           errors * other_attempts >= OUTLIER_TIMES * other_errors * attempts;
}

static void consider_ejection(ballast_roster_t *roster, ballast_member_t *member,
                              const ballast_balancer_settings_t *settings, const char *last)
{
    const ballast_health_t *health = &member->health;
    char reason[BALLAST_REASON_SIZE];
    if (health->failures == 1 && settings->ejectafter == 1) {
        BALLAST_COPY(reason, last);
    } else if (health->failures >= settings->ejectafter) {
        apr_snprintf(reason, sizeof reason, "%u failures in a row, the last: %s", health->failures,
                     last);
    } else if (is_outlier(roster, member)) {
        apr_snprintf(reason, sizeof reason, "%u errors in %u requests, far above the other members",
                     health->tally.errors, health->tally.attempts);
    } else {
        return;
    }
    if (may_eject(roster, member, settings)) {
        take_out(roster->board, member, settings, BALLAST_FAILED, reason);
    }
}

/* A member that was down and now answers badly is better than it was. It stays out only as an
 * ejected member would. */
static void fail_trial(ballast_roster_t *roster, ballast_member_t *member,
                       const ballast_balancer_settings_t *settings, const char *reason)
{
    if (may_eject(roster, member, settings)) {
        take_out(roster->board, member, settings, BALLAST_FAILED, reason);
    } else {
        ballast_health_clear_fault(roster->board, member, NULL,
                                   "its time out has ended, and it may not be ejected");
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
    if (verdict >= BALLAST_UNREACHABLE) {
        take_out(roster->board, member, settings, verdict, reason);
    } else if (!health->fault) {
        health->tally.attempts++;
        health->tally.errors += verdict != BALLAST_ANSWERED;
        health->failures = verdict == BALLAST_FAILED ? health->failures + 1 : 0;
        if (verdict != BALLAST_ANSWERED) {
            consider_ejection(roster, member, settings, reason);
        }
    } else if (trial && verdict == BALLAST_ANSWERED) {
        ballast_health_clear_fault(roster->board, member, NULL, "it answered a request");
    } else if (trial) {
        fail_trial(roster, member, settings, reason);
    }
}

static ballast_health_t without_fault(const ballast_board_t *board, ballast_health_t health)
{
    health.fault = BALLAST_NO_FAULT;
    health.until = board->host.now();
    health.failures = 0;
    health.tally = (ballast_tally_t){0};
    return health;
}

void ballast_health_clear_fault(ballast_board_t *board, ballast_member_t *member, const char *who,
                                const char *reason)
{
    if (member->health.fault) {
        become(board, member, without_fault(board, member->health), who, reason);
    }
}

void ballast_health_set_check(ballast_board_t *board, ballast_member_t *member, bool failed,
                              const char *who, const char *reason)
{
    ballast_health_t next = member->health;
    if (next.check_failed != failed) {
        next.check_failed = failed;
        become(board, member, next, who, reason);
    }
}

void ballast_health_note_probe(ballast_board_t *board, ballast_member_t *member,
                               const char *failure)
{
    ballast_health_t *health = &member->health;
    bool failed = failure != NULL;
    member->counters.probesfailed += failed;
    member->counters.probespassed += !failed;
    health->probe_dissent = failed == (health->probe_failed != 0) ? 0 : health->probe_dissent + 1;
    if (health->probe_dissent < (failed ? member->live.probefails : member->live.probepasses)) {
        return;
    }

    /* The outage that the probes saw explains the member's fault too, so both end together. */
    ballast_health_t next = failed ? *health : without_fault(board, *health);
    char reason[BALLAST_REASON_SIZE];
    apr_snprintf(reason, sizeof reason, "its probe %s%s", failed ? "failed: " : "passed",
                 failed ? failure : "");
    next.probe_failed = failed;
    next.probe_dissent = 0;
    if (failed) {
        BALLAST_COPY(next.reason, reason);
    }
    become(board, member, next, NULL, reason);
}

void ballast_health_forget_probes(ballast_board_t *board, ballast_member_t *member, const char *who)
{
    ballast_health_t next = member->health;
    next.probe_failed = false;
    next.probe_dissent = 0;
    next.next_probe = 0;
    become(board, member, next, who, "its probe changed");
}
