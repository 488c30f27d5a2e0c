#include "core/diagnosis.h"

#include "core/ejection.h"
#include "core/state.h"

#include <math.h>

#define LOOK_EVERY apr_time_from_msec(450)

/* A finding is raised at the first share of errors, and lasts down to the second. */
#define MANY_ERRORS 0.02
#define FEW_ERRORS 0.01
#define FEWEST_ERRORS 2

#define LATEST_SLICES 2 /* in which a change shows before it does in all */
#define SLOW_TIMES 3.0
#define STILL_SLOW_TIMES 2.0
#define SLOW_MARGIN apr_time_from_msec(50)
#define SLOW_IS_FORGOTTEN apr_time_from_sec(60)

#define STUCK_AFTER apr_time_from_sec(3)
#define SURELY_STUCK_AFTER apr_time_from_sec(65) /* longer than the usual long polls */
#define FEWEST_STUCK 3
#define FEWEST_OUTRUN 6
#define ANSWERS_TO_KNOW 10 /* after which a member's usual speed is known */

#define FEWEST_FAILING 4
#define FAILING_IS_FORGOTTEN apr_time_from_sec(15)

static apr_uint32_t slice_number(apr_time_t now)
{
    return (apr_uint32_t)(apr_time_sec(now) / BALLAST_SLICE_SECONDS);
}

static ballast_slice_t *slice_at(ballast_member_t *member, apr_time_t now)
{
    apr_uint32_t number = slice_number(now);
    ballast_slice_t *slice = &member->symptoms.slices[number % BALLAST_SLICES];
    if (slice->number != number) {
        *slice = (ballast_slice_t){.number = number};
    }
    return slice;
}

static float log_of(apr_interval_time_t latency)
{
    return logf((float)latency / 1000 + 1);
}

void ballast_note_symptoms(ballast_balancer_t *balancer, ballast_member_t *member,
                           const ballast_outcome_t *outcome, apr_time_t now)
{
    ballast_slice_t *slice = slice_at(member, now);
    if (outcome->status >= 500 || ballast_result_is_failure(outcome->result)) {
        slice->attempts++;
        slice->errors++;
        member->symptoms.last_result = outcome->result;
        member->symptoms.last_status = (apr_uint32_t)outcome->status;
    } else if (outcome->status) {
        float latency = log_of(outcome->latency);
        slice->attempts++;
        slice->logs += latency;
        slice->squares += latency * latency;
    }
    ballast_balancer_symptoms_t *symptoms = &balancer->symptoms;
    if (outcome->status) {
        member->symptoms.outrun.count = 0;
        symptoms->last_answer = now;
        if (outcome->latency > symptoms->longest && member->health.cause != BALLAST_HUNG) {
            symptoms->longest = outcome->latency;
        }
    }
}

void ballast_note_outrun(ballast_member_t *member, apr_time_t now)
{
    __typeof__(member->symptoms.outrun) *run = &member->symptoms.outrun;
    run->first = run->count++ ? run->first : now;
    run->last = now;
}

bool ballast_is_always_outrun(const ballast_member_t *member, apr_time_t now)
{
    const __typeof__(member->symptoms.outrun) *run = &member->symptoms.outrun;
    return run->count >= FEWEST_OUTRUN && run->last - run->first >= STUCK_AFTER &&
           now - run->last < apr_time_from_sec(BALLAST_RECENT_SECONDS);
}

void ballast_note_cut_answer(ballast_member_t *member, apr_time_t now)
{
    ballast_slice_t *slice = slice_at(member, now);
    slice->errors += slice->errors < slice->attempts;
    member->symptoms.last_result = BALLAST_RESULT_CUT_SHORT;
}

static void add(ballast_slice_t *sum, const ballast_slice_t *more)
{
    sum->attempts += more->attempts;
    sum->errors += more->errors;
    sum->logs += more->logs;
    sum->squares += more->squares;
}

static ballast_slice_t sum_of(const ballast_member_t *member, apr_uint32_t slices, apr_time_t now)
{
    ballast_slice_t sum = {.number = slice_number(now)};
    for (int i = 0; i < BALLAST_SLICES; i++) {
        const ballast_slice_t *slice = &member->symptoms.slices[i];
        if (slice->number + slices > slice_number(now)) {
            add(&sum, slice);
            sum.number = slice->errors && slice->number < sum.number ? slice->number : sum.number;
        }
    }
    return sum;
}

ballast_slice_t ballast_recent_attempts(const ballast_member_t *member, apr_time_t now)
{
    return sum_of(member, BALLAST_SLICES, now);
}

apr_interval_time_t ballast_recent_span(apr_time_t now)
{
    return apr_time_from_sec(BALLAST_RECENT_SECONDS) +
           now % apr_time_from_sec(BALLAST_SLICE_SECONDS);
}

static void keep_since(apr_time_t *since, bool holds, apr_time_t began)
{
    apr_time_t next = !holds ? 0 : *since ? *since : began;
    if (next != *since) {
        *since = next;
    }
}

static bool are_many(apr_uint32_t errors, apr_uint32_t of, bool were_many)
{
    return were_many ? errors > FEW_ERRORS * of
                     : errors >= FEWEST_ERRORS && errors > MANY_ERRORS * of;
}

static double variance_of(const ballast_slice_t *sum, double count)
{
    return fmax(sum->squares / count - pow(sum->logs / count, 2), 0);
}

/* A t-test of the logarithms, since a member may only have drawn the dear requests. The variance is
 * the larger of its own and the others'. */
static bool is_slow(const ballast_member_t *member, const ballast_slice_t *own,
                    const ballast_slice_t *all, apr_time_t now)
{
    ballast_slice_t others = {0, all->attempts - own->attempts, all->errors - own->errors,
                              all->logs - own->logs, all->squares - own->squares};
    double count = own->attempts - own->errors;
    double other_count = others.attempts - others.errors;
    bool was_slow = member->symptoms.slow_since != 0;
    if (count < 1 || other_count < 1) {
        return was_slow && now - member->candidate.measured < SLOW_IS_FORGOTTEN && other_count >= 1;
    }
    double excess = own->logs / count - others.logs / other_count;
    double gap = 1000 * (exp(own->logs / count) - exp(others.logs / other_count));
    if (gap < SLOW_MARGIN || excess < log(was_slow ? STILL_SLOW_TIMES : SLOW_TIMES)) {
        return false;
    }
    double variance = fmax(variance_of(own, count), variance_of(&others, other_count));
    double doubt = sqrt(variance * (1 / count + 1 / other_count));
    return was_slow || (count >= 3 && other_count >= 6 && excess > (count < 8 ? 7 : 5) * doubt);
}

static bool is_unusual(const ballast_roster_t *roster, apr_interval_time_t wait)
{
    return wait > roster->balancer->symptoms.longest * 3 / 2;
}

/* Where no other member answers there is none to compare with. Then a member is held against what
 * the balancer has seen before, long polls included. Only time tells a hang from a slow request if
 * it has seen little, or if the method has avoided the member after one request. */
static bool is_overdue(const ballast_roster_t *roster, const ballast_member_t *member,
                       apr_uint32_t requests, apr_time_t now)
{
    const ballast_balancer_symptoms_t *symptoms = &roster->balancer->symptoms;
    apr_interval_time_t silent_for = now - member->health.silence.since;
    if (!requests || silent_for < STUCK_AFTER || !is_unusual(roster, silent_for)) {
        return false;
    }
    bool are_enough = !ballast_member_has_room(member) ||
                      (requests >= FEWEST_STUCK && now - symptoms->last_answer >= STUCK_AFTER);
    return silent_for >= SURELY_STUCK_AFTER ||
           (are_enough && roster->balancer->endings.answered >= ANSWERS_TO_KNOW);
}

/* Counting the uploads takes a scan, so it comes second. */
static bool is_stuck(const ballast_roster_t *roster, const ballast_member_t *member, apr_time_t now)
{
    apr_time_t since = member->health.silence.since;
    if (!since || !member->candidate.unanswered) {
        return false;
    }
    if (member->symptoms.stuck_since == since ||
        (member->health.fault && member->health.cause == BALLAST_HUNG)) {
        return true;
    }

    /* What is left on a member that takes no new requests may be long polls alone. */
    bool is_suspect = member->in_rotation || is_unusual(roster, now - since);
    apr_uint32_t unanswered = member->candidate.unanswered;
    return (is_overdue(roster, member, unanswered, now) &&
            is_overdue(roster, member, unanswered - ballast_count_uploads(roster, member, now),
                       now)) ||
           (is_suspect && now - since >= STUCK_AFTER && ballast_hung_requests(roster, member, now));
}

static void find_oldest(const ballast_roster_t *roster)
{
    const ballast_board_t *board = roster->board;
    apr_uint32_t balancer = ballast_balancer_slot(board, roster->balancer);
    for (apr_uint32_t slot = 0, slots = ballast_lease_slots(board); slot < slots; slot++) {
        const ballast_lease_t *lease = &board->leases[slot];
        if (lease->state != BALLAST_LEASE_HELD || lease->balancer != balancer ||
            !lease->unanswered) {
            continue;
        }
        ballast_member_t *member = ballast_member_at(board, lease->member);
        if (member && member->symptoms.stuck_since && lease->started < member->symptoms.oldest) {
            member->symptoms.oldest = lease->started;
        }
    }
}

static void diagnose_members(const ballast_roster_t *roster, apr_time_t now)
{
    ballast_slice_t all = {0};
    ballast_slice_t all_latest = {0};
    for (int i = 0; i < roster->count; i++) {
        ballast_slice_t own = ballast_recent_attempts(roster->members[i], now);
        ballast_slice_t latest = sum_of(roster->members[i], LATEST_SLICES, now);
        add(&all, &own);
        add(&all_latest, &latest);
    }
    roster->balancer->symptoms.typical =
        lrint(1000 * expm1(all.logs / fmax(all.attempts - all.errors, 1)));
    bool any_stuck = false;
    for (int i = 0; i < roster->count; i++) {
        ballast_member_t *member = roster->members[i];
        ballast_member_symptoms_t *symptoms = &member->symptoms;
        ballast_slice_t own = ballast_recent_attempts(member, now);
        keep_since(&symptoms->errors_since,
                   are_many(own.errors, own.attempts, symptoms->errors_since),
                   apr_time_from_sec((apr_time_t)own.number * BALLAST_SLICE_SECONDS));
        ballast_slice_t latest = sum_of(member, LATEST_SLICES, now);
        bool slow = is_slow(member, &own, &all, now) || is_slow(member, &latest, &all_latest, now);
        keep_since(&symptoms->slow_since, slow && member->in_rotation, now);
        keep_since(&symptoms->stuck_since, is_stuck(roster, member, now),
                   member->health.silence.since);
        if (symptoms->stuck_since) {
            symptoms->oldest = now;
            any_stuck = true;
        }
    }
    if (any_stuck) {
        find_oldest(roster);
    }
}

/* A configuration may close every group, and let its rules place all requests. */
static bool is_served_by_rules(const ballast_roster_t *roster)
{
    ballast_balancer_t *balancer = roster->balancer;
    ballast_grouping_t configured = ballast_grouping_of(&balancer->configured, false);
    bool all_closed = true;
    for (int i = 0; all_closed && i < roster->count; i++) {
        all_closed = ballast_group_is_closed(&configured, roster->members[i]->group);
    }
    return all_closed;
}

/* A pool that starts its processes on demand is well without any. */
bool ballast_is_unavailable(const ballast_roster_t *roster)
{
    const ballast_spawning_t *spawning = &roster->balancer->spawning;
    bool any_fit =
        spawning->enabled && !spawning->is_closed && !*spawning->failure && !roster->count;
    bool by_rules = roster->balancer->has_group_rules && is_served_by_rules(roster);
    for (int i = 0; !any_fit && i < roster->count; i++) {
        const ballast_member_t *member = roster->members[i];
        any_fit = ballast_member_in_service(member) && !ballast_member_drains(member) &&
                  !member->health.fault && (by_rules || !ballast_is_barred(roster, member, 0));
    }
    return !any_fit;
}

void ballast_diagnose(ballast_roster_t *roster, apr_time_t now)
{
    ballast_balancer_t *balancer = roster->balancer;
    ballast_balancer_symptoms_t *symptoms = &balancer->symptoms;
    if (now < symptoms->next_look) {
        return;
    }
    symptoms->next_look = now + LOOK_EVERY;
    symptoms->longest -= symptoms->longest / 2000; /* it halves in ten minutes */
    diagnose_members(roster, now);

    apr_time_t *since = symptoms->since;
    ballast_sample_t recent = ballast_history_sum(&balancer->history, BALLAST_RECENT_SECONDS, now);
    apr_uint32_t refused = recent.refused + recent.limited;
    keep_since(&since[BALLAST_FOUND_UNAVAILABLE], ballast_is_unavailable(roster), now);
    keep_since(&since[BALLAST_FOUND_ALL_FAILING],
               symptoms->failing >= FEWEST_FAILING &&
                   now - symptoms->last_failure < FAILING_IS_FORGOTTEN,
               symptoms->first_failure);
    keep_since(&since[BALLAST_FOUND_FAILURES],
               are_many(recent.failed, recent.ended, since[BALLAST_FOUND_FAILURES]), now);
    keep_since(&since[BALLAST_FOUND_REFUSALS],
               are_many(refused, recent.requests + recent.limited, since[BALLAST_FOUND_REFUSALS]),
               now);
    keep_since(&since[BALLAST_FOUND_QUEUE], balancer->waiting, now);
    keep_since(&since[BALLAST_FOUND_SPAWN],
               balancer->spawning.enabled && *balancer->spawning.failure, now);
}
