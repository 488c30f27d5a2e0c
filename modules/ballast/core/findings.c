#include "core/findings.h"

#include "core/diagnosis.h"
#include "core/state.h"
#include "core/text.h"

#define FLAPPING_WITHIN apr_time_from_sec(300)
#define QUEUE_LASTS apr_time_from_sec(1)
#define FLEET_IS_LOST_AFTER apr_time_from_sec(3)

const ballast_kind_found_t ballast_kinds_found[BALLAST_KINDS_FOUND] = {
    [BALLAST_FOUND_UNAVAILABLE] = {"unavailable", "critical"},
    [BALLAST_FOUND_ALL_FAILING] = {"all-failing", "critical"},
    [BALLAST_FOUND_SPAWN] = {"spawn", "warning"},
    [BALLAST_FOUND_STUCK] = {"stuck", "warning"},
    [BALLAST_FOUND_DOWN] = {"down", "warning"},
    [BALLAST_FOUND_EJECTED] = {"ejected", "warning"},
    [BALLAST_FOUND_ERRORS] = {"errors", "warning"},
    [BALLAST_FOUND_FAILURES] = {"failures", "warning"},
    [BALLAST_FOUND_REFUSALS] = {"refusals", "warning"},
    [BALLAST_FOUND_QUEUE] = {"queue", "warning"},
    [BALLAST_FOUND_DISCOVERY] = {"discovery", "warning"},
    [BALLAST_FOUND_FLEET] = {"fleet", "warning"},
    [BALLAST_FOUND_SLOW] = {"slow", "notice"},
    [BALLAST_FOUND_FLAPPING] = {"flapping", "notice"},
};

static bool holds_stuck_requests(const ballast_member_t *member)
{
    return member->symptoms.stuck_since && member->candidate.unanswered &&
           member->health.silence.since;
}

/* A member that the operator has taken out is no trouble, unless it holds requests. Nor is one that
 * waits for its first probe. */
ballast_found_set_t ballast_member_findings(const ballast_member_t *member, apr_time_t now)
{
    const ballast_member_symptoms_t *symptoms = &member->symptoms;
    const ballast_health_t *health = &member->health;
    bool is_stuck = holds_stuck_requests(member) ||
                    (member->in_rotation && ballast_is_always_outrun(member, now));
    ballast_found_set_t found = (ballast_found_set_t)is_stuck << BALLAST_FOUND_STUCK;
    if (member->live.disabled || member->live.stopped ||
        (health->untested && !health->probe_failed)) {
        return found;
    }
    ballast_state_t state = ballast_member_state(member, now);
    if (state >= BALLAST_EJECTED) {
        bool has_left = member->live.draining && !member->candidate.busy &&
                        now - symptoms->last_sticky > apr_time_from_sec(BALLAST_RECENT_SECONDS);
        return has_left ? found
                        : found | 1U << (state == BALLAST_DOWN ? BALLAST_FOUND_DOWN
                                                               : BALLAST_FOUND_EJECTED);
    }
    apr_time_t first_flap = symptoms->dropouts[BALLAST_FLAPS - 1];
    return found | (ballast_found_set_t)(symptoms->errors_since != 0) << BALLAST_FOUND_ERRORS |
           (ballast_found_set_t)(symptoms->slow_since != 0) << BALLAST_FOUND_SLOW |
           (ballast_found_set_t)(first_flap && now - first_flap < FLAPPING_WITHIN)
               << BALLAST_FOUND_FLAPPING;
}

static apr_time_t on_calendar(const ballast_board_t *board, apr_time_t time)
{
    return board->host.calendar() - (board->host.now() - time);
}

static const char *plural(apr_uint32_t count)
{
    return count == 1 ? "" : "s";
}

static const char *last_error(apr_pool_t *pool, const ballast_member_symptoms_t *symptoms)
{
    const char *reason = ballast_result_reason(symptoms->last_result % BALLAST_RESULTS);
    return reason ? reason : apr_psprintf(pool, "it answered %u", symptoms->last_status);
}

ballast_finding_t ballast_member_finding(apr_pool_t *pool, const ballast_roster_t *roster,
                                         const ballast_member_t *member, ballast_found_t kind)
{
    const ballast_board_t *board = roster->board;
    const ballast_member_symptoms_t *symptoms = &member->symptoms;
    apr_time_t now = board->host.now();
    ballast_slice_t recent = ballast_recent_attempts(member, now);
    ballast_finding_t found = {kind, BALLAST_DUP(pool, member->url), .since = member->health.since};
    if (kind == BALLAST_FOUND_STUCK && !holds_stuck_requests(member)) {
        found.since = on_calendar(board, symptoms->outrun.first);
        found.detail = apr_psprintf(
            pool, "it has answered none of its last %u requests before their hedges did",
            symptoms->outrun.count);
    } else if (kind == BALLAST_FOUND_STUCK) {
        apr_uint32_t count = member->candidate.unanswered;
        found.since = on_calendar(board, symptoms->stuck_since);
        found.detail =
            apr_psprintf(pool, "it leaves %u request%s unanswered, the oldest for %d s", count,
                         plural(count), (int)apr_time_sec(now - symptoms->oldest));
    } else if (kind == BALLAST_FOUND_ERRORS) {
        found.since = on_calendar(board, symptoms->errors_since);
        found.detail = apr_psprintf(pool, "%u of its last %u requests failed; the last: %s",
                                    recent.errors, recent.attempts, last_error(pool, symptoms));
    } else if (kind == BALLAST_FOUND_SLOW) {
        found.since = on_calendar(board, symptoms->slow_since);
        found.detail = apr_psprintf(pool, "it takes %d ms to answer, and the pool as a whole %d ms",
                                    (int)apr_time_as_msec(member->answer_time),
                                    (int)apr_time_as_msec(roster->balancer->symptoms.typical));
    } else if (kind == BALLAST_FOUND_FLAPPING) {
        found.since = on_calendar(board, symptoms->dropouts[BALLAST_FLAPS - 1]);
        found.detail =
            "it has dropped out " APR_STRINGIFY(BALLAST_FLAPS) " times or more in five minutes";
    } else {
        found.detail = apr_pstrndup(pool, ballast_member_reason(member), BALLAST_REASON_SIZE - 1);
    }
    return found;
}

static void add(apr_array_header_t *findings, ballast_found_t kind, apr_time_t since,
                const char *detail)
{
    APR_ARRAY_PUSH(findings, ballast_finding_t) = (ballast_finding_t){kind, NULL, since, detail};
}

static void add_of_traffic(const ballast_roster_t *roster, apr_array_header_t *findings,
                           apr_time_t now)
{
    apr_pool_t *pool = findings->pool;
    const ballast_board_t *board = roster->board;
    ballast_balancer_t *balancer = roster->balancer;
    const apr_time_t *since = balancer->symptoms.since;
    ballast_sample_t recent = ballast_history_sum(&balancer->history, BALLAST_RECENT_SECONDS, now);
    if (since[BALLAST_FOUND_ALL_FAILING] && balancer->symptoms.failing) {
        add(findings, BALLAST_FOUND_ALL_FAILING,
            on_calendar(board, since[BALLAST_FOUND_ALL_FAILING]),
            apr_psprintf(pool, "every request fails: the last %u in a row",
                         balancer->symptoms.failing));
    } else if (since[BALLAST_FOUND_FAILURES] && recent.failed > recent.refused) {
        /* An answer that breaks off may have begun long before. */
        apr_uint32_t all = recent.ended > recent.failed ? recent.ended : recent.failed;
        add(findings, BALLAST_FOUND_FAILURES, on_calendar(board, since[BALLAST_FOUND_FAILURES]),
            apr_psprintf(pool, "%u of %u requests in the last %d s failed for their clients",
                         recent.failed, all, BALLAST_RECENT_SECONDS));
    }
    if (since[BALLAST_FOUND_REFUSALS] && recent.refused + recent.limited) {
        add(findings, BALLAST_FOUND_REFUSALS, on_calendar(board, since[BALLAST_FOUND_REFUSALS]),
            apr_psprintf(pool, "%u of %u requests in the last %d s were refused, %s",
                         recent.refused + recent.limited, recent.requests + recent.limited,
                         BALLAST_RECENT_SECONDS,
                         recent.refused > recent.limited ? "for lack of a member"
                         : !*balancer->live.ratelimit    ? "under clientlimit"
                         : !balancer->live.clientlimit   ? "under ratelimit"
                                                         : "under clientlimit or ratelimit"));
    }
    apr_uint32_t waiting = balancer->waiting;
    if (since[BALLAST_FOUND_QUEUE] && waiting && now - since[BALLAST_FOUND_QUEUE] >= QUEUE_LASTS) {
        add(findings, BALLAST_FOUND_QUEUE, on_calendar(board, since[BALLAST_FOUND_QUEUE]),
            apr_psprintf(pool, "%u request%s waiting for a member", waiting, plural(waiting)));
    }
}

static const char *spawn_failure(apr_pool_t *pool, const ballast_balancer_t *balancer)
{
    const ballast_spawning_t *spawning = &balancer->spawning;
    return spawning->enabled && *spawning->failure
               ? apr_pstrcat(pool, "a spawned process ", BALLAST_DUP(pool, spawning->failure), NULL)
               : NULL;
}

static void add_of_sources(const ballast_roster_t *roster, apr_array_header_t *findings,
                           apr_time_t now)
{
    apr_pool_t *pool = findings->pool;
    const ballast_board_t *board = roster->board;
    const ballast_balancer_t *balancer = roster->balancer;
    apr_time_t since = balancer->symptoms.since[BALLAST_FOUND_SPAWN];
    const char *failure = spawn_failure(pool, balancer);
    if (failure) {
        add(findings, BALLAST_FOUND_SPAWN, on_calendar(board, since ? since : now), failure);
    }
    for (int i = 0; i < ballast_discovery_count(balancer); i++) {
        const ballast_discovery_t *line = &balancer->discoveries[i];
        if (*line->error) {
            add(findings, BALLAST_FOUND_DISCOVERY, line->failing_since,
                apr_pstrcat(pool, ballast_rules_of(line->source)->name, " ",
                            BALLAST_DUP(pool, line->target), ": ", BALLAST_DUP(pool, line->error),
                            NULL));
        }
    }
    apr_time_t lost = board->header->fleet.lost;
    if (*balancer->fleet.name && lost && now - lost > FLEET_IS_LOST_AFTER) {
        add(findings, BALLAST_FOUND_FLEET, on_calendar(board, lost),
            apr_pstrcat(pool, "this server misses the fleet's edits, as etcd cannot be used: ",
                        BALLAST_DUP(pool, board->header->fleet.error), NULL));
    }
}

void ballast_own_findings(const ballast_roster_t *roster, apr_array_header_t *findings)
{
    apr_time_t now = roster->board->host.now();
    apr_time_t since = roster->balancer->symptoms.since[BALLAST_FOUND_UNAVAILABLE];
    if (ballast_is_unavailable(roster)) {
        const char *failure = spawn_failure(findings->pool, roster->balancer);
        add(findings, BALLAST_FOUND_UNAVAILABLE, on_calendar(roster->board, since ? since : now),
            apr_pstrcat(findings->pool,
                        roster->count ? "no member is fit to take new requests"
                                      : "the balancer has no members",
                        failure ? ": " : NULL, failure, NULL));
    }
    add_of_traffic(roster, findings, now);
    add_of_sources(roster, findings, now);
}
