/* ballastctl restart: has the server replace a balancer's spawned processes. */
#include "commands.h"
#include "output.h"
#include "pace.h"
#include "text.h"

#include <math.h>

static const json_t *spawn_of(const target_t *target)
{
    return json_object_get(target->balancer, "spawn");
}

static bool is_under_way(const target_t *target)
{
    return json_is_true(json_object_get(spawn_of(target), "restarting")) ||
           number_at(spawn_of(target), "starting") > 0;
}

/* The first answer may still show the failure that this restart is meant to cure. */
static outcome_t await_end(target_t *target)
{
    double deadline = options_deadline(target->api->options, INFINITY);
    outcome_t outcome = CTL_OK;
    do {
        outcome = pace_poll(deadline, "the processes to be replaced");
        outcome = outcome ? outcome : target_refresh(target);
        const char *failure = text_at(spawn_of(target), "failure");
        if (!outcome && *failure) {
            return fail(CTL_REFUSED,
                        "A new process %s. Any old ones go on serving; see the error log.",
                        failure);
        }
    } while (!outcome && is_under_way(target));
    return outcome;
}

outcome_t command_restart(target_t *target, char **words)
{
    (void)words;
    unsigned given = target->api->options->given;
    bool waits = given & (OPTION_WAIT | OPTION_TIMEOUT);
    size_t i;
    const json_t *member;
    json_array_foreach (json_object_get(target->balancer, "members"), i, member) {
        if (json_is_true(json_object_get(member, "spawned")) &&
            json_object_size(json_object_get(member, "overrides"))) {
            remark("%s has overrides, which end with its process.", text_at(member, "url"));
        }
    }
    outcome_t outcome = target_post(target, "restart");
    outcome = outcome || !waits ? outcome : await_end(target);
    if (!outcome && given & OPTION_JSON) {
        say_json(target->balancer);
    } else if (!outcome) {
        say("balancer://%s: %s", text_at(target->balancer, "name"),
            waits ? "restarted" : "restarting");
    }
    return outcome;
}
