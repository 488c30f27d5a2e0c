/* The commands that make one edit. */
#include "commands.h"

#include "drain.h"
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

static outcome_t take_out(target_t *target, const char *name, const char *flag)
{
    const options_t *options = target->api->options;
    outcome_t outcome = target_find_member(target, name);
    outcome = outcome ? outcome : target_set_flags(target, true, (const char *[]){flag, NULL});
    if (outcome || !(options->given & (OPTION_WAIT | OPTION_IDLE | OPTION_TIMEOUT))) {
        return report(target, outcome);
    }
    outcome = drain_wait(
        target, (drain_t){.idle = options->idle, .deadline = options_deadline(options, INFINITY)});
    return outcome ? target_left(target, outcome) : report(target, CTL_OK);
}

outcome_t command_drain(target_t *target, char **words)
{
    return take_out(target, words[1], "draining");
}

outcome_t command_disable(target_t *target, char **words)
{
    return take_out(target, words[1], "disabled");
}

outcome_t command_enable(target_t *target, char **words)
{
    static const char *const holds[] = {"draining", "disabled", "stopped", NULL};
    outcome_t outcome = target_find_member(target, words[1]);
    return report(target, outcome ? outcome : target_set_flags(target, false, holds));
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
    outcome_t outcome = target_find_member(target, words[1]);
    outcome = outcome ? outcome : target_remove(target);
    if (outcome || target->api->options->given & OPTION_JSON) {
        return report(target, outcome);
    }
    say("%s: removed, %.0f in flight", member_label(target->member),
        member_counter(target->member, "busy"));
    return CTL_OK;
}

outcome_t command_set(target_t *target, char **words)
{
    bool of_member = !is_assignment(words[1]);
    json_auto_t *settings = must(json_object());
    outcome_t outcome = put_assignments(settings, words + 1 + of_member);
    if (!outcome && !json_object_size(settings)) {
        return fail(CTL_USAGE, "Say what to set as KEY=VALUE, such as loadfactor=2.");
    }
    if (!outcome && of_member) {
        outcome = target_find_member(target, words[1]);
    }
    return report(target, outcome ? outcome : target_patch(target, settings));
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

/* With no keys, every override of the subject. */
static outcome_t put_nulls(json_t *settings, const json_t *subject, char **keys)
{
    const char *key;
    json_t *value;
    if (!*keys) {
        json_object_foreach (json_object_get(subject, "overrides"), key, value) {
            json_object_set_new(settings, key, json_null());
        }
    }
    outcome_t outcome = CTL_OK;
    for (; !outcome && *keys; keys++) {
        outcome = put(settings, *keys, json_null());
    }
    return outcome;
}

outcome_t command_reset(target_t *target, char **words)
{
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
