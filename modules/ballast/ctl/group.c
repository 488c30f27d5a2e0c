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

/* The servers may not all have the same members. */
static outcome_t await_members(const site_t *site, target_t *target, drain_t drain)
{
    site_t own = {site->options, target, target->api, 1};
    json_auto_t *members = members_on(target);
    outcome_t outcome = CTL_OK;
    for (size_t i = 0; !outcome && i < json_array_size(members); i++) {
        outcome = target_find_member(target, text_at(json_array_get(members, i), "id"));
        outcome = outcome ? outcome : drain_to_the_end(&own, drain);
    }
    return site_blame(site, target, outcome);
}

outcome_t group_take_out(site_t *site, const char *flag, const drain_t *drain)
{
    json_auto_t *settings = must(json_pack("{sb}", flag, true));
    outcome_t outcome = site_change(site, drain ? patch_quietly : patch_aloud, settings);
    if (outcome || !drain) {
        return outcome;
    }
    EACH_SERVER (target, site) {
        outcome = outcome ? outcome : await_members(site, target, *drain);
    }
    return outcome
               ? fail(outcome,
                      "%s The group is left %s. To put it back: ballastctl enable %s --group %s",
                      failure_text(), flag, text_at(site->servers->balancer, "name"),
                      site->options->group)
               : site_change(site, show, NULL);
}
