#include "group.h"

#include "http.h"
#include "member.h"
#include "output.h"
#include "text.h"
#include "view.h"

#include <string.h>

json_t *group_members(const json_t *members, const char *group)
{
    json_t *chosen = must(json_array());
    size_t i;
    json_t *member;
    json_array_foreach (members, i, member) {
        if (strcmp(text_at(member_settings(member), "group"), group) == 0) {
            json_array_append(chosen, member);
        }
    }
    return chosen;
}

static json_t *members_on(const target_t *target)
{
    return group_members(json_object_get(target->balancer, "members"), target->api->options->group);
}

outcome_t group_find(const site_t *site)
{
    EACH_SERVER (target, site) {
        json_auto_t *members = members_on(target);
        if (!json_array_size(members)) {
            return site_blame(site, target,
                              fail(CTL_REFUSED, "No member of balancer://%s has the group \"%s\".",
                                   text_at(target->balancer, "name"), site->options->group));
        }
    }
    return CTL_OK;
}

static outcome_t call(target_t *target, const char *method, const json_t *body, json_t **reply)
{
    char *group = http_escape(target->api->options->group);
    char *verb = text_format("groups/%s", group);
    json_decref(target->member);
    target->member = NULL;
    outcome_t outcome = target_send(target, method, verb, body, "members", reply);
    free(verb);
    free(group);
    const json_t *members = json_object_get(*reply, "members");
    for (size_t i = 0; body && !outcome && i < json_array_size(members); i++) {
        outcome = target_end_local_edits(target, text_at(json_array_get(members, i), "id"), body);
    }
    return outcome;
}

static outcome_t report(const target_t *target, const json_t *reply, outcome_t outcome)
{
    const json_t *members = json_object_get(reply, "members");
    if (!outcome && target->api->options->given & OPTION_JSON) {
        say_json(reply);
        return outcome;
    }
    for (size_t i = 0; !outcome && i < json_array_size(members); i++) {
        view_summary(json_array_get(members, i));
    }
    return outcome;
}

outcome_t group_patch(target_t *target, const json_t *settings)
{
    json_auto_t *reply = NULL;
    outcome_t outcome = call(target, "PATCH", settings, &reply);
    return report(target, reply, outcome);
}

static outcome_t patch_aloud(target_t *target, void *settings)
{
    return group_patch(target, settings);
}

/* Members may have joined the group since it was found, so the answer says whom to wait for. */
static outcome_t patch_quietly(target_t *target, void *settings)
{
    json_auto_t *reply = NULL;
    outcome_t outcome = call(target, "PATCH", settings, &reply);
    json_object_set(target->balancer, "members", json_object_get(reply, "members"));
    return outcome;
}

static outcome_t show(target_t *target, void *unused)
{
    (void)unused;
    json_auto_t *reply = NULL;
    outcome_t outcome = call(target, "GET", NULL, &reply);
    return report(target, reply, outcome);
}

/* The manager no longer shows such a member's requests. */
static outcome_t check_departures(const json_t *before, const json_t *now)
{
    size_t i;
    const json_t *member;
    json_array_foreach (before, i, member) {
        if (member_in_flight(member) > 0 && !member_with_id(now, text_at(member, "id"))) {
            return fail(CTL_REFUSED,
                        "%s has left the group, and may still have requests in flight.",
                        member_label(member));
        }
    }
    return CTL_OK;
}

/* Does to one of the members what `act` does to a target's own, and updates its entry. */
static outcome_t act_on(const target_t *target, json_t *member,
                        outcome_t (*act)(target_t *, const char *), const char *word)
{
    target_t own = {target->api, target->balancer, json_incref(member)};
    outcome_t outcome = act(&own, word);
    json_object_update(member, own.member);
    json_decref(own.member);
    return outcome;
}

static outcome_t set_flag(target_t *target, const char *flag)
{
    return target_set_flags(target, true, (const char *[]){flag, NULL});
}

static const char *flag_for_newcomers(const json_t *members)
{
    bool all_disabled = true;
    for (size_t i = 0; i < json_array_size(members); i++) {
        all_disabled &= member_flag(json_array_get(members, i), "disabled");
    }
    return all_disabled ? "disabled" : "draining";
}

/* A member that joins during the wait is taken out like the others. */
static outcome_t follow_members(target_t *target, bool *has_edited)
{
    json_auto_t *before = target_members(target);
    json_auto_t *reply = NULL;
    outcome_t outcome = call(target, "GET", NULL, &reply);
    json_t *now = json_object_get(reply, "members");
    outcome = outcome ? outcome : check_departures(before, now);
    for (size_t i = 0; !outcome && i < json_array_size(now); i++) {
        json_t *member = json_array_get(now, i);
        if (!member_hold(member) && !member_with_id(before, text_at(member, "id"))) {
            *has_edited = true;
            outcome = act_on(target, member, set_flag, flag_for_newcomers(before));
        }
    }
    json_object_set(target->balancer, "members", now);
    return outcome;
}

static outcome_t refresh(site_t *site, bool *has_edited)
{
    outcome_t outcome = CTL_OK;
    EACH_SERVER (target, site) {
        outcome = outcome ? outcome : site_blame(site, target, follow_members(target, has_edited));
    }
    return outcome;
}

static outcome_t close_requests(target_t *target, void *unused)
{
    (void)unused;
    json_auto_t *members = target_members(target);
    outcome_t outcome = CTL_OK;
    for (size_t i = 0; !outcome && i < json_array_size(members); i++) {
        outcome = act_on(target, json_array_get(members, i), target_post, "close");
    }
    return outcome;
}

static outcome_t shut(site_t *site)
{
    json_auto_t *settings = must(json_pack("{sb}", "disabled", true));
    outcome_t outcome = site_change(site, patch_quietly, settings);
    return outcome ? outcome : site_change(site, close_requests, NULL);
}

outcome_t group_take_out(site_t *site, const char *flag, const drain_t *drain)
{
    json_auto_t *settings = must(json_pack("{sb}", flag, true));
    outcome_t outcome = site_change(site, drain ? patch_quietly : patch_aloud, settings);
    if (outcome || !drain) {
        return outcome;
    }
    drain_t of_all = *drain;
    of_all.group = &(drain_group_t){refresh, shut};
    outcome = drain_to_the_end(site, of_all);
    return outcome
               ? fail(outcome,
                      "%s The group is left %s. To put it back: ballastctl enable %s --group %s",
                      failure_text(), flag, text_at(site->servers->balancer, "name"),
                      site->options->group)
               : site_change(site, show, NULL);
}
