/* A rolling restart: one member at a time, and never the next until this one is back. */
#include "commands.h"

#include "child.h"
#include "drain.h"
#include "member.h"
#include "output.h"
#include "pace.h"
#include "readiness.h"
#include "text.h"

#define USUAL_TIMEOUT 300

typedef struct {
    json_t *rolled, *skipped; /* the members' URLs */
} record_t;

static bool is_reserve(const json_t *members, const json_t *member)
{
    size_t i;
    const json_t *other;
    json_array_foreach (members, i, other) {
        if (!member_hold(other) && member_is_up(other) &&
            number_at(member_settings(other), "lbset") <
                number_at(member_settings(member), "lbset")) {
            return true;
        }
    }
    return member_flag(member, "standby") || member_flag(member, "spare");
}

/* Better to refuse now than to stop halfway, at a member that can never be proven. */
static outcome_t check_plan(const options_t *options, const json_t *members)
{
    bool needs_traffic = false;
    size_t i;
    const json_t *member;
    json_array_foreach (members, i, member) {
        if (member_hold(member) || readiness_proof(options, member) != PROOF_TRAFFIC) {
            continue;
        }
        if (is_reserve(members, member)) {
            return fail(CTL_REFUSED,
                        "%s is in reserve and has no health check, so nothing would show that it "
                        "is back. Use --ready. Nothing was changed.",
                        member_label(member));
        }
        needs_traffic = true;
    }
    if (needs_traffic) {
        remark(
            "With no --ready and no health check, real requests must show that a member is back.");
    }
    return CTL_OK;
}

static outcome_t take_out(target_t *target)
{
    const options_t *options = target->api->options;
    drain_t drain = {.idle = options->idle,
                     .deadline = options_deadline(options, USUAL_TIMEOUT + options->idle),
                     .yields = !(options->given & OPTION_IDLE)};
    remark("%s: draining", member_label(target->member));
    outcome_t outcome = target_set_flags(target, true, (const char *[]){"draining", NULL});
    outcome = outcome ? outcome : drain_wait(target, drain);
    if (!outcome &&
        (member_flag(target->member, "disabled") || member_flag(target->member, "stopped"))) {
        return fail(CTL_REFUSED, "Someone else has taken the member out. See ballastctl events.");
    }
    outcome =
        outcome ? outcome : target_set_flags(target, true, (const char *[]){"disabled", NULL});

    /* A sticky request may have come in since the last look. */
    drain = (drain_t){.deadline = options_deadline(options, USUAL_TIMEOUT)};
    outcome = outcome ? outcome : drain_wait(target, drain);
    return outcome ? outcome : pace_check();
}

static outcome_t restart(target_t *target)
{
    const options_t *options = target->api->options;
    outcome_t outcome = take_out(target);
    if (!outcome) {
        remark("%s: disabled, running %s", member_label(target->member), options->rest[0]);
        outcome = child_run(target, options->rest);
    }
    outcome = outcome ? outcome : readiness_await(target, options_deadline(options, USUAL_TIMEOUT));
    if (outcome) {
        return target_left(target, outcome);
    }
    remark("%s: back", member_label(target->member));
    return CTL_OK;
}

/* The member is read again, since its turn may come long after the roll began. */
static outcome_t take_turn(target_t *target, const json_t *listed, record_t record)
{
    outcome_t outcome = pace_check();
    if (outcome) {
        return outcome;
    }
    outcome = target_find_member(target, text_at(listed, "id"));
    if (outcome && !target->api->not_found) {
        return outcome;
    }
    const char *excuse = outcome ? "no longer a member" : member_hold(target->member);
    if (excuse) {
        remark("%s: skipped, because it is %s", member_label(listed), excuse);
    }
    outcome = excuse ? CTL_OK : restart(target);
    if (!outcome) {
        json_array_append(excuse ? record.skipped : record.rolled, json_object_get(listed, "url"));
    }
    return outcome;
}

outcome_t command_roll(target_t *target, char **words)
{
    (void)words;
    const options_t *options = target->api->options;
    const json_t *members = json_object_get(target->balancer, "members");
    json_auto_t *result = must(json_pack("{s[] s[]}", "rolled", "skipped"));
    record_t record = {json_object_get(result, "rolled"), json_object_get(result, "skipped")};
    outcome_t outcome = check_plan(options, members);
    for (size_t i = 0; !outcome && i < json_array_size(members); i++) {
        outcome = take_turn(target, json_array_get(members, i), record);
    }
    if (options->given & OPTION_JSON) {
        say_json(result);
    } else {
        say("Rolled %zu of %zu members, skipped %zu.", json_array_size(record.rolled),
            json_array_size(members), json_array_size(record.skipped));
    }
    return outcome;
}
