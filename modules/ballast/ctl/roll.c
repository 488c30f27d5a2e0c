/* A rolling restart: one member at a time, and never the next until this one is back.
 *
 * The balancer's setting `rolling` is the roll's mark: the id of the member that it has reached,
 * "+" if that is discovered and else "-", and a digest of the members before it. It is set in the
 * edit that drains that member, and dropped after the last. */
#include "commands.h"

#include "child.h"
#include "drain.h"
#include "group.h"
#include "member.h"
#include "output.h"
#include "pace.h"
#include "readiness.h"
#include "text.h"

#include <stdio.h>
#include <string.h>

#define USUAL_TIMEOUT 300
#define DIGEST_LENGTH 6

typedef struct {
    site_t *site;
    json_t *members;                    /* in the order of their turns */
    json_t *rolled, *skipped, *earlier; /* URLs */
    size_t start;                       /* the index of the member that --resume begins with */
    char *mark;                         /* for the member whose turn it is */
    bool is_marked;
} roll_t;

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

/* Its group is closed or has no share, though it could serve. */
static bool is_shut_out(const json_t *balancer, const json_t *member)
{
    size_t i;
    const json_t *group;
    json_array_foreach (json_object_get(balancer, "groups"), i, group) {
        if (strcmp(text_at(group, "name"), text_at(member_settings(member), "group")) == 0) {
            return json_is_true(json_object_get(group, "closed")) ||
                   (number_at(group, "usable") > 0 && number_at(group, "share") <= 0);
        }
    }
    return false;
}

/* Better to refuse now than to stop halfway, at a member that can never be proven. */
static outcome_t check_plan(const options_t *options, const json_t *balancer, const json_t *members)
{
    bool needs_traffic = false;
    size_t i;
    const json_t *member;
    json_array_foreach (members, i, member) {
        if (member_hold(member) || readiness_proof(options, member) != PROOF_TRAFFIC) {
            continue;
        }
        if (is_reserve(members, member) || is_shut_out(balancer, member)) {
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

static const json_t *members_of(const target_t *target)
{
    return json_object_get(target->balancer, "members");
}

static outcome_t check_alike(const target_t *one, const target_t *other)
{
    size_t i;
    const json_t *member;
    json_array_foreach (members_of(one), i, member) {
        if (!member_with_id(members_of(other), text_at(member, "id"))) {
            return fail(CTL_REFUSED, "%s has the member %s, and %s has not. Nothing was changed.",
                        one->api->address, text_at(member, "url"), other->api->address);
        }
    }
    return CTL_OK;
}

/* Configured members come first, and the others by their URLs. So every server has one order, and a
 * roll can be resumed through any. */
static json_t *in_order(const json_t *members)
{
    json_t *order = must(json_array());
    size_t i;
    json_t *member;
    json_array_foreach (members, i, member) {
        size_t place = json_array_size(order);
        while (place && json_is_true(json_object_get(json_array_get(order, place - 1), "added")) &&
               (!json_is_true(json_object_get(member, "added")) ||
                strcmp(text_at(json_array_get(order, place - 1), "url"), text_at(member, "url")) >
                    0)) {
            place--;
        }
        json_array_insert(order, place, member);
    }
    return order;
}

static const char *mark_of(const target_t *target)
{
    return text_at(member_settings(target->balancer), "rolling");
}

/* `members` may be NULL. */
static const json_t *marked_in(const json_t *members, const target_t *target)
{
    char *id = text_format("%.*s", (int)strcspn(mark_of(target), "-+"), mark_of(target));
    const json_t *member = member_with_id(members, id);
    free(id);
    return member;
}

/* Ids are hashes, so the sum of their beginnings tells one set of members from another. */
static char *mark_at(const json_t *members, size_t index)
{
    unsigned long digest = 0;
    for (size_t i = 0; i < index; i++) {
        char start[DIGEST_LENGTH + 1];
        snprintf(start, sizeof start, "%s", text_at(json_array_get(members, i), "id"));
        digest = (digest + strtoul(start, NULL, 16)) % (1UL << 4 * DIGEST_LENGTH);
    }
    const json_t *member = json_array_get(members, index);
    return text_format("%s%c%0*lx", text_at(member, "id"), member_is_discovered(member) ? '+' : '-',
                       DIGEST_LENGTH, digest);
}

/* It would return from its source as the roll has left it, with no mark to tell of that. */
static bool has_unlisted_mark(const target_t *target)
{
    return strchr(mark_of(target), '+') && json_object_get(target->balancer, "discovery") &&
           !marked_in(members_of(target), target) &&
           !marked_in(json_object_get(target->balancer, "removed"), target);
}

/* If other members now come before the marked one, nothing tells which have had their turns. */
static void resume_at(roll_t *roll, size_t index, const char *mark)
{
    char *expected = mark_at(roll->members, index);
    roll->start = index;
    if (index && !text_starts_with(expected, mark)) {
        remark("The members have changed since the roll stopped, so each gets a turn again.");
        json_array_insert(roll->members, 0, json_array_get(roll->members, index));
        json_array_remove(roll->members, index + 1);
        roll->start = 0;
    }
    free(expected);
}

/* The servers may be at different members. Then the earliest that is still held counts, or else the
 * earliest. */
static bool find_mark(roll_t *roll, bool must_be_held)
{
    for (size_t i = 0; i < json_array_size(roll->members); i++) {
        EACH_SERVER (target, roll->site) {
            if (marked_in(roll->members, target) == json_array_get(roll->members, i) &&
                (!must_be_held || member_hold(marked_in(members_of(target), target)))) {
                resume_at(roll, i, mark_of(target));
                return true;
            }
        }
    }
    return false;
}

/* Once its member has been put back by hand, an unfinished roll only starts over. */
static outcome_t find_start(roll_t *roll)
{
    bool resumes = roll->site->options->given & OPTION_RESUME;
    const json_t *held = NULL;
    EACH_SERVER (target, roll->site) {
        if (has_unlisted_mark(target)) {
            return fail(CTL_REFUSED,
                        "An earlier roll has stopped at a member that its source no longer lists. "
                        "Once that is back, use --resume. If it is gone for good, first run: "
                        "ballastctl reset %s rolling. Nothing was changed.",
                        text_at(target->balancer, "name"));
        }
        const json_t *member = marked_in(members_of(target), target);
        held = member && member_hold(member) ? member : held;
        roll->is_marked |= *mark_of(target) != '\0';
    }
    if (held && !resumes) {
        return fail(CTL_REFUSED,
                    "An earlier roll has stopped at %s, or is still running. To finish it, add "
                    "--resume. To start over, first enable that member. Nothing was changed.",
                    member_label(held));
    }
    if (resumes && !roll->is_marked) {
        return fail(CTL_REFUSED, "There is no unfinished roll. To begin one, leave out --resume.");
    }
    return resumes && !find_mark(roll, held != NULL) && held
               ? fail(CTL_REFUSED,
                      "The unfinished roll is at %s, which is not of this "
                      "group. Nothing was changed.",
                      member_label(held))
               : CTL_OK;
}

static outcome_t check_all(roll_t *roll)
{
    site_t *site = roll->site;
    outcome_t outcome = find_start(roll);
    EACH_SERVER (target, site) {
        outcome = outcome ? outcome : check_alike(site->servers, target);
        outcome = outcome ? outcome : check_alike(target, site->servers);
    }
    return outcome ? outcome : check_plan(site->options, site->servers->balancer, roll->members);
}

/* An earlier release has no `rolling`. */
static outcome_t mark_and_drain(target_t *target, void *mark)
{
    if (!json_object_get(member_settings(target->balancer), "rolling")) {
        return target_set_flags(target, true, (const char *[]){"draining", NULL});
    }
    const char *name = text_at(target->balancer, "name");
    const char *id = text_at(target->member, "id");
    json_auto_t *batch =
        must(json_pack("[{ss s{ss}} {ss ss s{sb}}]", "balancer", name, "settings", "rolling", mark,
                       "balancer", name, "member", id, "settings", "draining", true));
    json_auto_t *reply = NULL;
    outcome_t outcome = api_call(target->api, "POST", "batch", batch, "balancers", &reply);
    if (!outcome) {
        json_object_set_new(json_object_get(target->member, "settings"), "draining", json_true());
    }
    return outcome;
}

static outcome_t unmark(target_t *target, void *unused)
{
    (void)unused;
    json_auto_t *settings = must(json_pack("{sn}", "rolling"));
    json_decref(target->member);
    target->member = NULL;
    return json_object_get(member_settings(target->balancer), "rolling")
               ? target_patch(target, settings)
               : CTL_OK;
}

static bool has_anywhere(const site_t *site, const char *flag)
{
    bool found = false;
    EACH_SERVER (target, site) {
        found |= member_flag(target->member, flag);
    }
    return found;
}

static outcome_t take_out(roll_t *roll)
{
    site_t *site = roll->site;
    const options_t *options = site->options;
    double usual = USUAL_TIMEOUT + options->grace;
    bool was_disabled = has_anywhere(site, "disabled");
    bool is_quiet;
    drain_t drain = {options->idle, options_deadline(options, usual + options->idle),
                     drain_grace_end(options), .yields = !(options->given & OPTION_IDLE)};
    remark("%s: draining", member_label(site->servers->member));
    outcome_t outcome = site_change(site, mark_and_drain, roll->mark);
    roll->is_marked |= !outcome;
    outcome = outcome ? outcome : site_refresh(site);
    outcome = outcome || was_disabled ? outcome : drain_wait(site, drain, &is_quiet);
    if (!outcome &&
        ((has_anywhere(site, "disabled") && !was_disabled) || has_anywhere(site, "stopped"))) {
        return fail(CTL_REFUSED, "Someone else has taken the member out. See ballastctl events.");
    }
    outcome = outcome ? outcome : site_set_flags(site, true, (const char *[]){"disabled", NULL});

    /* A sticky request may have come in since the last look. */
    drain = (drain_t){.deadline = options_deadline(options, usual), .grace_end = drain.grace_end};
    outcome = outcome ? outcome : drain_to_the_end(site, drain);
    return outcome ? outcome : pace_check();
}

static outcome_t restart(roll_t *roll)
{
    site_t *site = roll->site;
    const options_t *options = site->options;
    outcome_t outcome = take_out(roll);
    if (!outcome) {
        remark("%s: disabled, running %s", member_label(site->servers->member), options->rest[0]);
        outcome = child_run(site->servers, options->rest);
    }
    outcome = outcome ? outcome : readiness_await(site, options_deadline(options, USUAL_TIMEOUT));
    if (outcome) {
        return site_left(site, outcome);
    }
    remark("%s: back", member_label(site->servers->member));
    return CTL_OK;
}

/* A hold is the roll's own only where its mark is. */
static const char *foreign_hold(const roll_t *roll)
{
    EACH_SERVER (target, roll->site) {
        bool is_own = roll->site->options->given & OPTION_RESUME &&
                      text_starts_with(mark_of(target), text_at(target->member, "id"));
        if (member_hold(target->member) && !is_own) {
            return member_hold(target->member);
        }
    }
    return NULL;
}

/* The member is read again, since its turn may come long after the roll began. */
static outcome_t take_turn(roll_t *roll, const json_t *listed)
{
    outcome_t outcome = pace_check();
    if (outcome) {
        return outcome;
    }
    outcome = site_find_member(roll->site, text_at(listed, "id"));
    if (outcome && !roll->site->servers->api->not_found) {
        return outcome;
    }
    const char *excuse = outcome ? "no longer a member" : foreign_hold(roll);
    if (excuse) {
        remark("%s: skipped, because it is %s", member_label(listed), excuse);
    }
    outcome = excuse ? CTL_OK : restart(roll);
    if (!outcome) {
        json_array_append(excuse ? roll->skipped : roll->rolled, json_object_get(listed, "url"));
    }
    return outcome;
}

static outcome_t take_turns(roll_t *roll)
{
    outcome_t outcome = CTL_OK;
    for (size_t i = 0; !outcome && i < json_array_size(roll->members); i++) {
        const json_t *member = json_array_get(roll->members, i);
        if (i >= roll->start) {
            free(roll->mark);
            roll->mark = mark_at(roll->members, i);
            outcome = take_turn(roll, member);
        } else {
            json_array_append(roll->earlier, json_object_get(member, "url"));
        }
    }
    outcome = outcome || !roll->is_marked ? outcome : site_change(roll->site, unmark, NULL);
    if (outcome && roll->is_marked) {
        remark("The roll is unfinished. To go on, run it again with --resume.");
    }
    return outcome;
}

static void say_result(const roll_t *roll)
{
    size_t earlier = json_array_size(roll->earlier);
    if (roll->site->options->given & OPTION_JSON) {
        json_auto_t *result =
            must(json_pack("{sO sO sO*}", "rolled", roll->rolled, "skipped", roll->skipped,
                           "earlier", earlier ? roll->earlier : NULL));
        say_json(result);
        return;
    }
    say("Rolled %zu of %zu members, skipped %zu.", json_array_size(roll->rolled),
        json_array_size(roll->members), json_array_size(roll->skipped));
    if (earlier) {
        say("The other %zu had had %s before the roll stopped.", earlier,
            earlier == 1 ? "its turn" : "their turns");
    }
}

outcome_t command_roll(site_t *site, char **words)
{
    (void)words;
    const char *group = site->options->group;
    json_auto_t *all = in_order(members_of(site->servers));
    json_auto_t *members = group ? group_members(all, group) : json_incref(all);
    json_auto_t *lists = must(json_pack("[[][][]]"));
    roll_t roll = {site, members, json_array_get(lists, 0), json_array_get(lists, 1),
                   .earlier = json_array_get(lists, 2)};
    EACH_SERVER (target, site) {
        target->api->outlasts_etcd = true;
    }
    outcome_t outcome = check_all(&roll);
    outcome = outcome ? outcome : take_turns(&roll);
    say_result(&roll);
    free(roll.mark);
    return outcome;
}
