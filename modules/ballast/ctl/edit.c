/* The commands that make one edit. */
#include "commands.h"

#include "address.h"
#include "drain.h"
#include "group.h"
#include "http.h"
#include "member.h"
#include "output.h"
#include "text.h"
#include "view.h"

#include <math.h>
#include <string.h>
#include <strings.h>

static outcome_t report(const target_t *target, outcome_t outcome)
{
    if (!outcome) {
        bool json = target->api->options->given & OPTION_JSON;
        (json ? say_json : view_summary)(target_subject(target));
    }
    return outcome;
}

static outcome_t patch(target_t *target, const json_t *settings)
{
    return target->api->options->group ? group_patch(target, settings)
                                       : report(target, target_patch(target, settings));
}

static outcome_t take_out(site_t *site, const char *flag)
{
    const options_t *options = site->options;
    drain_t drain = {options->idle, options_deadline(options, INFINITY),
                     .grace_end = drain_grace_end(options)};
    bool waits = options->given & (OPTION_WAIT | OPTION_IDLE | OPTION_TIMEOUT | OPTION_GRACE);
    if (options->group) {
        return group_take_out(site, flag, waits ? &drain : NULL);
    }
    outcome_t outcome = site_set_flags(site, true, (const char *[]){flag, NULL});
    if (!outcome && waits && (outcome = drain_to_the_end(site, drain))) {
        return site_left(site, outcome);
    }
    EACH_SERVER (target, site) {
        output_from(site->count > 1 ? target->api->address : NULL);
        report(target, outcome);
    }
    return outcome;
}

outcome_t command_drain(site_t *site, char **words)
{
    (void)words;
    return take_out(site, "draining");
}

outcome_t command_disable(site_t *site, char **words)
{
    (void)words;
    return take_out(site, "disabled");
}

static bool any_has(const target_t *target, const char *flag)
{
    const char *group = target->api->options->group;
    json_auto_t *all = target_members(target);
    json_auto_t *members = group ? group_members(all, group) : json_incref(all);
    bool found = false;
    for (size_t i = 0; i < json_array_size(members); i++) {
        found |= member_flag(json_array_get(members, i), flag);
    }
    return found;
}

outcome_t command_enable(target_t *target, char **words)
{
    (void)words;
    static const char *const holds[] = {"draining", "disabled", "stopped"};
    json_auto_t *settings = must(json_object());
    for (size_t i = 0; i < COUNT_OF(holds); i++) {
        /* A local value would keep the fleet's later holds from this server. */
        if (!(target->api->options->given & OPTION_LOCAL) || any_has(target, holds[i])) {
            json_object_set_new(settings, holds[i], json_false());
        }
    }
    return patch(target, settings);
}

/* A URL may hold "=" too, but only after its scheme. */
static bool is_assignment(const char *word)
{
    size_t length = strcspn(word, "=:/");
    return length && word[length] == '=';
}

static outcome_t put(json_t *object, const char *key, json_t *value)
{
    return json_object_set_new(object, key, value) == 0
               ? CTL_OK
               : fail(CTL_USAGE, "\"%s\" and its value must be UTF-8.", key);
}

static outcome_t put_assignments(json_t *settings, char **words)
{
    outcome_t outcome = CTL_OK;
    for (; !outcome && *words; words++) {
        if (!is_assignment(*words)) {
            return fail(CTL_USAGE, "\"%s\" is not KEY=VALUE, such as loadfactor=2.", *words);
        }
        const char *equals = strchr(*words, '=');
        char *key = text_format("%.*s", (int)(equals - *words), *words);
        outcome = put(settings, key, json_string(equals + 1));
        free(key);
    }
    return outcome;
}

outcome_t command_add(target_t *target, char **words)
{
    json_auto_t *settings = must(json_object());
    outcome_t outcome = put_assignments(settings, words + 2);
    outcome = outcome ? outcome : put(settings, "url", json_string(words[1]));
    return report(target, outcome ? outcome : target_add(target, settings));
}

outcome_t command_remove(target_t *target, char **words)
{
    (void)words;
    outcome_t outcome = target_remove(target);
    if (outcome || target->api->options->given & OPTION_JSON) {
        return report(target, outcome);
    }
    say("%s: removed, %.0f in flight", member_label(target->member),
        member_counter(target->member, "busy"));
    return CTL_OK;
}

static bool is_named(const json_t *removed, const char *name)
{
    const char *url = text_at(removed, "url");
    char *as_url = text_format("%s://%s", address_of(url).scheme, name);
    bool named = strcmp(text_at(removed, "id"), name) == 0 || strcmp(url, name) == 0 ||
                 (*name && strcmp(text_at(removed, "route"), name) == 0) ||
                 address_same(url, name) || address_same(url, as_url);
    free(as_url);
    return named;
}

outcome_t command_restore(target_t *target, char **words)
{
    json_auto_t *settings = must(json_object());
    int matches = 0;
    size_t i;
    const json_t *removed;
    json_array_foreach (json_object_get(target->balancer, "removed"), i, removed) {
        if (is_named(removed, words[1])) {
            json_object_set(settings, "url", json_object_get(removed, "url"));
            matches++;
        }
    }
    if (matches != 1) {
        return fail(CTL_REFUSED,
                    "balancer://%s has %s removed member \"%s\". ballastctl diff lists them.",
                    text_at(target->balancer, "name"), matches ? "more than one" : "no", words[1]);
    }
    return report(target, target_add(target, settings));
}

outcome_t command_set(target_t *target, char **words)
{
    bool of_member = !target->api->options->group && !is_assignment(words[1]);
    json_auto_t *settings = must(json_object());
    outcome_t outcome = put_assignments(settings, words + 1 + of_member);
    if (!outcome && !json_object_size(settings)) {
        return fail(CTL_USAGE, "Say what to set as KEY=VALUE, such as loadfactor=2.");
    }
    if (!outcome && of_member) {
        outcome = target_find_member(target, words[1]);
    }
    return outcome ? outcome : patch(target, settings);
}

static bool is_setting_of(const json_t *subject, const char *word)
{
    const char *key;
    json_t *value;
    json_object_foreach (json_object_get(subject, "settings"), key, value) {
        if (strcasecmp(key, word) == 0) {
            return true;
        }
    }
    return false;
}

bool names_member(const target_t *target, const char *word)
{
    return word && !(target->api->options->given & OPTION_ALL) && !is_assignment(word) &&
           !is_setting_of(target->balancer, word);
}

/* With no keys, every override of the subject. The mark of a stopped roll stays, or the next roll
 * would take its member for one that someone else holds. */
static outcome_t put_nulls(json_t *settings, const json_t *subject, char **keys)
{
    const char *key;
    json_t *value;
    if (!*keys) {
        json_object_foreach (json_object_get(subject, "overrides"), key, value) {
            json_object_set_new(settings, key, json_null());
        }
        json_object_del(settings, "rolling");
    }
    outcome_t outcome = CTL_OK;
    for (; !outcome && *keys; keys++) {
        outcome = put(settings, *keys, json_null());
    }
    return outcome;
}

static outcome_t reset_group(target_t *target, char **keys)
{
    json_auto_t *members =
        group_members(json_object_get(target->balancer, "members"), target->api->options->group);
    json_auto_t *settings = must(json_object());
    outcome_t outcome = CTL_OK;
    for (size_t i = 0; !outcome && i < json_array_size(members); i++) {
        outcome = put_nulls(settings, json_array_get(members, i), keys);
    }
    return outcome ? outcome : group_patch(target, settings);
}

outcome_t command_reset(target_t *target, char **words)
{
    if (target->api->options->given & OPTION_ALL) {
        return words[1] || target->api->options->group
                   ? fail(CTL_USAGE, "With --all, name only the balancer.")
                   : report(target, target_reset(target));
    }
    if (target->api->options->group) {
        return reset_group(target, words + 1);
    }
    bool of_member = words[1] && !is_setting_of(target->balancer, words[1]);
    json_auto_t *settings = must(json_object());
    outcome_t outcome = of_member ? target_find_member(target, words[1]) : CTL_OK;
    if (outcome && target->api->not_found) {
        return fail(outcome, "%s Nor is that a setting of the balancer.", failure_text());
    }
    outcome =
        outcome ? outcome : put_nulls(settings, target_subject(target), words + 1 + of_member);
    return report(target, outcome ? outcome : target_patch(target, settings));
}

/* One server speaks for its whole fleet. */
outcome_t command_forget(site_t *site, char **words)
{
    if (site->count > 1) {
        return fail(CTL_USAGE, "forget takes one --url, of any server of that fleet.");
    }
    char *name = http_escape(words[0]);
    char *route = text_format("fleet/servers/%s", name);
    outcome_t outcome = api_call(site->servers->api, "DELETE", route, NULL, NULL, NULL);
    json_auto_t *result = json_pack("{ss}", "forgotten", words[0]);
    if (!outcome && site->options->given & OPTION_JSON) {
        say_json(result);
    } else if (!outcome) {
        say("%s: forgotten", words[0]);
    }
    free(route);
    free(name);
    return outcome;
}
