#include "core/ejection.h"

#include "core/state.h"

/* An error rate is an outlier if it is at least one in OUTLIER_ONE_IN, and OUTLIER_TIMES that of
 * the other members together. Both need enough attempts to mean something. */
#define OUTLIER_ONE_IN 5
#define OUTLIER_TIMES 4
#define OUTLIER_ATTEMPTS 20
#define OUTLIER_ERRORS 10

/* A member may hang once it has answered nothing for this long, and for SILENT_TIMES its usual
 * response time, with HUNG_REQUESTS that have each waited for HUNG_WAIT. */
#define SILENT_FOR apr_time_from_msec(1500)
#define SILENT_TIMES 3
#define HUNG_REQUESTS 3
#define HUNG_WAIT apr_time_from_msec(500)

/* How unlikely it must be that the member merely drew the slow requests. The bar is higher while
 * its siblings show that there are such requests, by holding one for LONG_WAIT. */
#define CHANCE 0.05
#define CHANCE_AMONG_LONG_POLLS 0.001
#define LONG_WAIT apr_time_from_sec(1)

bool ballast_is_sibling(const ballast_member_t *member, const ballast_member_t *other)
{
    bool reserve = (other->live.standby || other->live.spare || other->group != member->group) &&
                   !other->in_rotation && other->health.fault != BALLAST_FAULT_EJECTED;
    return other != member && other->live.lbset == member->live.lbset && !reserve &&
           ballast_member_in_service(other) && !ballast_member_drains(other) &&
           other->health.fault != BALLAST_FAULT_DOWN;
}

bool ballast_may_eject(const ballast_roster_t *roster, const ballast_member_t *member,
                       const ballast_balancer_settings_t *settings)
{
    apr_int64_t active = 1;
    apr_int64_t ejected = 1;
    for (int i = 0; i < roster->count; i++) {
        const ballast_member_t *other = roster->members[i];
        if (ballast_is_sibling(member, other)) {
            active++;
            ejected += other->health.fault == BALLAST_FAULT_EJECTED;
        }
    }
    return settings->ejectafter && ejected * 100 <= settings->ejectmax * active;
}

static bool is_sound_sibling(const ballast_member_t *member, const ballast_member_t *other)
{
    return ballast_is_sibling(member, other) && !other->health.fault;
}

static bool is_silent(const ballast_member_t *member, apr_time_t now)
{
    apr_time_t since = member->health.silence.since;
    return member->candidate.unanswered && since && now - since >= HUNG_WAIT;
}

bool ballast_all_siblings_fail(const ballast_roster_t *roster, const ballast_member_t *member,
                               apr_time_t now)
{
    bool has_siblings = false;
    for (int i = 0; i < roster->count; i++) {
        if (is_sound_sibling(member, roster->members[i])) {
            if (!roster->members[i]->health.failing && !is_silent(roster->members[i], now)) {
                return false;
            }
            has_siblings = true;
        }
    }
    return has_siblings;
}

bool ballast_is_outlier(const ballast_roster_t *roster, const ballast_member_t *member)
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
        if (is_sound_sibling(member, other)) {
            other_attempts += other->health.tally.attempts;
            other_errors += other->health.tally.errors;
        }
    }
    return other_attempts >= OUTLIER_ATTEMPTS &&
           errors * other_attempts >= OUTLIER_TIMES * other_errors * attempts;
}

/* The member cannot answer before it has the body. One that hangs stops taking that. */
static bool is_uploading(const ballast_lease_t *lease, apr_time_t now)
{
    return lease->last_read > now - HUNG_WAIT;
}

apr_uint32_t ballast_count_uploads(const ballast_roster_t *roster, const ballast_member_t *member,
                                   apr_time_t now)
{
    const ballast_board_t *board = roster->board;
    apr_uint32_t count = 0;
    for (apr_uint32_t slot = 0, slots = ballast_lease_slots(board); slot < slots; slot++) {
        const ballast_lease_t *lease = &board->leases[slot];
        count += lease->state == BALLAST_LEASE_HELD && lease->balancer == member->balancer &&
                 lease->unanswered && ballast_member_at(board, lease->member) == member &&
                 is_uploading(lease, now);
    }
    return count;
}

/* The requests that await an answer, of those that began while one member has been silent. */
typedef struct {
    int own; /* that have waited for HUNG_WAIT */
    int others;
    bool long_polls; /* a sibling has held a request for LONG_WAIT, whenever that began */
} waiting_t;

static waiting_t count_waiting(const ballast_roster_t *roster, const ballast_member_t *member,
                               apr_time_t now)
{
    const ballast_board_t *board = roster->board;
    waiting_t waiting = {0};
    for (apr_uint32_t slot = 0, slots = ballast_lease_slots(board); slot < slots; slot++) {
        const ballast_lease_t *lease = &board->leases[slot];
        if (lease->state != BALLAST_LEASE_HELD || lease->balancer != member->balancer ||
            !lease->unanswered) {
            continue;
        }
        const ballast_member_t *holder = ballast_member_at(board, lease->member);
        bool in_silence = lease->started >= member->health.silence.since;
        if (holder == member) {
            waiting.own +=
                in_silence && now - lease->started >= HUNG_WAIT && !is_uploading(lease, now);
        } else if (holder) {
            waiting.others += in_silence;
            waiting.long_polls |= !holder->health.fault && now - lease->started >= LONG_WAIT;
        }
    }
    return waiting;
}

/* A method that levels load may give one member nothing but long polls, though never many more. */
static bool holds_far_more(const ballast_roster_t *roster, const ballast_member_t *member)
{
    apr_uint64_t siblings = 0;
    apr_uint64_t unanswered = 0;
    for (int i = 0; i < roster->count; i++) {
        if (is_sound_sibling(member, roster->members[i])) {
            siblings++;
            unanswered += roster->members[i]->candidate.unanswered;
        }
    }
    return member->candidate.unanswered * siblings >= unanswered + HUNG_REQUESTS * siblings;
}

/* Fisher's exact test: of the requests since the silence began, some still wait. If the member were
 * like the others, how likely is it that every one of its own is among those? */
static double chance_of(waiting_t waiting, apr_uint64_t answered_by_others)
{
    double chance = 1;
    for (int i = 1; i <= waiting.own; i++) {
        chance *= (waiting.others + i) / ((double)answered_by_others + waiting.others + i);
    }
    return chance;
}

int ballast_hung_requests(const ballast_roster_t *roster, const ballast_member_t *member,
                          apr_time_t now)
{
    const ballast_silence_t *silence = &member->health.silence;
    apr_interval_time_t silent_for = now - silence->since;
    if (!silence->since || member->candidate.unanswered < HUNG_REQUESTS ||
        silent_for < SILENT_FOR || silent_for < SILENT_TIMES * member->candidate.latency ||
        !ballast_member_has_room(member) || ballast_all_siblings_fail(roster, member, now)) {
        return 0;
    }
    waiting_t waiting = count_waiting(roster, member, now);
    if (waiting.own < HUNG_REQUESTS || (waiting.long_polls && !holds_far_more(roster, member))) {
        return 0;
    }
    apr_uint64_t to_others = roster->balancer->grants - member->counters.elected - silence->mark;
    double chance = chance_of(waiting, to_others - (apr_uint64_t)waiting.others);
    return chance <= (waiting.long_polls ? CHANCE_AMONG_LONG_POLLS : CHANCE) ? waiting.own : 0;
}
