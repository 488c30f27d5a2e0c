#include "core/state.h"

#include "core/events.h"
#include "core/text.h"

#include <string.h>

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

const char *ballast_member_reason(const ballast_member_t *member)
{
    const ballast_health_t *health = &member->health;
    if (health->untested && !*member->reasons.probe) {
        return "it has not passed its first probe yet";
    }
    if (health->untested || health->probe_failed) {
        return member->reasons.probe;
    }
    if (health->check_failed || health->fault) {
        return health->check_failed ? member->reasons.check : member->reasons.fault;
    }
    if (member->origin.lingering) {
        return "its source no longer lists it, so it takes only its own sessions";
    }
    return health->probe_drains ? member->reasons.probe : "";
}

bool ballast_member_in_service(const ballast_member_t *member)
{
    return member->presence == BALLAST_PRESENT && !member->live.disabled && !member->live.stopped &&
           !ballast_failed_its_check(&member->health);
}

static bool is_open_to_trial(const ballast_health_t *health, apr_time_t now)
{
    return now >= health->until && (!health->trials || now >= health->next_trial);
}

bool ballast_member_may_be_tried(const ballast_member_t *member, apr_time_t now)
{
    const ballast_health_t *health = &member->health;
    return ballast_member_in_service(member) &&
           (health->fault != BALLAST_FAULT_DOWN || now >= health->until);
}

bool ballast_member_keeps_sessions(const ballast_member_t *member, apr_time_t now)
{
    const ballast_health_t *health = &member->health;
    return ballast_member_in_service(member) &&
           (health->fault != BALLAST_FAULT_DOWN || health->reprieved || member->live.retry == 0 ||
            is_open_to_trial(health, now));
}

bool ballast_member_is_usable(const ballast_member_t *member, apr_time_t now)
{
    const ballast_health_t *health = &member->health;
    return ballast_member_in_service(member) && !ballast_member_drains(member) &&
           (!health->fault || is_open_to_trial(health, now));
}

#define SAME_TEXT(one, other, field)                                                               \
    (strncmp((one)->field, (other)->field, sizeof(one)->field) == 0)

bool ballast_same_check(const ballast_member_settings_t *one,
                        const ballast_member_settings_t *other)
{
    return SAME_TEXT(one, other, hcmethod) && SAME_TEXT(one, other, hcuri) &&
           SAME_TEXT(one, other, hcexpr);
}

bool ballast_same_probe(const ballast_member_settings_t *one,
                        const ballast_member_settings_t *other)
{
    return SAME_TEXT(one, other, probe) && SAME_TEXT(one, other, probescheme) &&
           one->probeport == other->probeport && SAME_TEXT(one, other, probehost) &&
           SAME_TEXT(one, other, probestatus) && SAME_TEXT(one, other, probedrain) &&
           SAME_TEXT(one, other, probebody);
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
    ballast_event_record(board, (ballast_event_text_t){member->balancer, url, who, "state", before,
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

void ballast_health_replace(ballast_board_t *board, ballast_member_t *member, ballast_health_t next,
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
    if (before <= BALLAST_WARMING && after > BALLAST_WARMING) {
        apr_time_t *dropouts = member->symptoms.dropouts;
        memmove(dropouts + 1, dropouts, (BALLAST_FLAPS - 1) * sizeof *dropouts);
        *dropouts = now;
    }
    if (before != after) {
        announce(board, member, after, who, reason);
    }
}

ballast_health_t ballast_health_without_fault(const ballast_board_t *board, ballast_health_t health)
{
    health.fault = BALLAST_NO_FAULT;
    health.until = board->host.now();
    health.failures = 0;
    health.reprieved = false;
    health.silence.since = 0;
    health.tally = (ballast_tally_t){0};
    return health;
}

void ballast_health_clear_fault(ballast_board_t *board, ballast_member_t *member, const char *who,
                                const char *reason)
{
    if (member->health.fault) {
        ballast_health_replace(board, member, ballast_health_without_fault(board, member->health),
                               who, reason);
    }
}

void ballast_health_set_check(ballast_board_t *board, ballast_member_t *member, bool failed,
                              const char *who, const char *reason)
{
    ballast_health_t next = member->health;
    if (next.check_failed != failed) {
        next.check_failed = failed;
        BALLAST_COPY(member->reasons.check, reason);
        ballast_health_replace(board, member, next, who, reason);
    }
}

void ballast_health_forget_probes(ballast_board_t *board, ballast_member_t *member, const char *who)
{
    ballast_health_t next = member->health;
    next.probe_failed = next.probe_drains = false;
    next.untested = next.untested && *member->live.probe && member->live.probefirst;
    *member->reasons.probe = '\0';
    next.probe_dissent = 0;
    next.next_probe = 0;
    ballast_health_replace(board, member, next, who, "its probe changed");
}
