#include "core/glance.h"

#include "core/diagnosis.h"
#include "core/text.h"
#include "methods/methods.h"

static apr_uint32_t version_of(const ballast_member_t *member, const ballast_glance_t *glance)
{
    char reason[BALLAST_REASON_SIZE];
    BALLAST_COPY(reason, ballast_member_reason(member));
    apr_uint64_t flags = glance->findings << 8 | glance->state << 4 | glance->drains << 2 |
                         !member->health.untested << 1 | !member->health.probe_failed;
    apr_uint64_t hash = ballast_mix(member->revision) + (apr_uint64_t)member->health.since;
    hash = ballast_mix(hash) + flags + ((apr_uint64_t)glance->local_edits << 32);
    return (apr_uint32_t)(ballast_mix(hash) + (*reason ? ballast_hash(reason) : 0) +
                          member->source);
}

ballast_glance_t ballast_glance(apr_pool_t *pool, const ballast_board_t *board,
                                const ballast_member_t *member, bool with_particulars,
                                apr_time_t now)
{
    const ballast_member_counters_t *counters = &member->counters;
    ballast_slice_t recent = ballast_recent_attempts(member, now);
    apr_time_t last_sticky = member->symptoms.last_sticky;
    ballast_glance_t glance = {
        .ref = {ballast_member_slot(board, member), member->generation},
        .id = member->candidate.id,
        .discovery = member->origin.discovery,
        .group = member->group ? BALLAST_DUP(pool, member->live.group) : "",
        .findings = ballast_member_findings(member, now),
        .busy = member->candidate.busy,
        .streams = member->streams,
        .attempts = recent.attempts,
        .errors = recent.errors,
        .edits = (apr_uint16_t)(__builtin_popcountll(member->overridden) +
                                (member->source == BALLAST_SOURCE_API)),
        .state = ballast_member_state(member, now),
        .drains = ballast_member_drains(member),
        .disabled = member->live.disabled,
        .stopped = member->live.stopped,
        .share = member->in_rotation && !member->health.fault ? member->portion : 0,
        .answer_time = member->answer_time,
        .sticky_age = !last_sticky        ? -1
                      : now > last_sticky ? now - last_sticky
                                          : 0,
        .failed = counters->failed,
        .server_errors = counters->responses[4],
        .sent = counters->sent,
        .received = counters->received,
    };
    if (!ballast_rules_of(member->source)->is_local) {
        glance.local_edits =
            (apr_uint16_t)(__builtin_popcountll(member->local.fields) + !!member->local.membership);
    }
    glance.version = version_of(member, &glance);
    glance.url = with_particulars || glance.findings ? BALLAST_DUP(pool, member->url) : NULL;
    if (with_particulars) {
        ballast_particulars_t particulars = {*counters, member->live.loadfactor,
                                             member->live.maxbusy};
        glance.particulars = apr_pmemdup(pool, &particulars, sizeof particulars);
    }
    return glance;
}
