/* ballastctl rollout: starts one in the server, shows it, waits for it or aborts it. */
#include "commands.h"
#include "output.h"
#include "pace.h"
#include "text.h"
#include "view.h"

#include <math.h>
#include <string.h>

/* The last answer is kept as the balancer's "rollout". */
static json_t *rollout_of(const target_t *target)
{
    return json_object_get(target->balancer, "rollout");
}

static outcome_t call(target_t *target, const char *method, const json_t *body)
{
    json_auto_t *reply = NULL;
    outcome_t outcome = target_send(target, method, "rollout", body, "state", &reply);
    if (!outcome) {
        json_object_set(target->balancer, "rollout", reply);
    }
    return outcome;
}

static outcome_t start(target_t *target, void *group)
{
    const options_t *options = target->api->options;
    json_auto_t *body = json_pack("{ss ss* ss*}", "group", group, "steps", options->steps,
                                  "interval", options->interval);
    return body ? call(target, "POST", body) : fail(CTL_USAGE, "The arguments must be UTF-8.");
}

static outcome_t abort_rollout(target_t *target, void *group)
{
    const char *running = text_at(rollout_of(target), "group");
    if (group && *running && strcmp(group, running) != 0) {
        return fail(CTL_REFUSED, "The rollout is of %s, not of %s.", running, (const char *)group);
    }
    return call(target, "DELETE", NULL);
}

static bool has_state(const target_t *target, const char *state)
{
    return strcmp(text_at(rollout_of(target), "state"), state) == 0;
}

static outcome_t await_end(target_t *target, double deadline)
{
    char *started = text_format("%s", text_at(rollout_of(target), "started"));
    outcome_t outcome = CTL_OK;
    while (!outcome && has_state(target, "running")) {
        const json_t *rollout = rollout_of(target);
        progress("%s at %g%%: %s (%.0f requests, %.0f errors)", text_at(rollout, "group"),
                 number_at(rollout, "share"), text_at(rollout, "reason"),
                 number_at(json_object_get(rollout, "canary"), "requests"),
                 number_at(json_object_get(rollout, "canary"), "errors"));
        outcome = pace_poll(deadline, "the rollout to end");
        outcome = outcome ? outcome : call(target, "GET", NULL);
    }
    bool is_another = strcmp(started, text_at(rollout_of(target), "started")) != 0;
    free(started);
    if (outcome == CTL_TIMED_OUT || outcome == CTL_INTERRUPTED) {
        return fail(outcome,
                    "%s It goes on in the server. To end it: ballastctl rollout %s --abort",
                    failure_text(), text_at(target->balancer, "name"));
    }
    return outcome || !is_another
               ? outcome
               : fail(CTL_REFUSED, "Another rollout has taken its place. See ballastctl events.");
}

static outcome_t show(const target_t *target)
{
    if (!rollout_of(target)) {
        return fail(CTL_REFUSED, "balancer://%s has had no rollout. Name a group to start one.",
                    text_at(target->balancer, "name"));
    }
    (target->api->options->given & OPTION_JSON ? say_json : view_rollout)(rollout_of(target));
    return CTL_OK;
}

static outcome_t check_usage(const options_t *options, const char *group)
{
    bool aborts = options->given & OPTION_ABORT;
    if (options->given & (OPTION_STEPS | OPTION_INTERVAL) && (aborts || !group)) {
        return fail(CTL_USAGE, "--steps and --interval are for starting a rollout of a group.");
    }
    return aborts && options->given & (OPTION_WAIT | OPTION_TIMEOUT)
               ? fail(CTL_USAGE, "--abort takes effect at once, so there is nothing to wait for.")
               : CTL_OK;
}

outcome_t command_rollout(site_t *site, char **words)
{
    const options_t *options = site->options;
    bool waits = options->given & (OPTION_WAIT | OPTION_TIMEOUT);
    double deadline = options_deadline(options, INFINITY);
    outcome_t outcome = check_usage(options, words[1]);
    if (!outcome && (words[1] || options->given & OPTION_ABORT)) {
        outcome =
            site_change(site, options->given & OPTION_ABORT ? abort_rollout : start, words[1]);
    }
    EACH_SERVER (target, site) {
        outcome =
            outcome || !waits ? outcome : site_blame(site, target, await_end(target, deadline));
    }
    EACH_SERVER (target, site) {
        output_from(site->count > 1 ? target->api->address : NULL);
        outcome = outcome ? outcome : site_blame(site, target, show(target));
    }
    EACH_SERVER (target, site) {
        if (!outcome && waits && !has_state(target, "promoted")) {
            const json_t *rollout = rollout_of(target);
            outcome = site_blame(site, target,
                                 fail(CTL_NOT_PROMOTED, "%s was not promoted: %s.",
                                      text_at(rollout, "group"), text_at(rollout, "reason")));
        }
    }
    return outcome;
}
