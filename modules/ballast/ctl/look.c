/* The commands that change nothing. */
#include "commands.h"

#include "output.h"
#include "pace.h"
#include "text.h"
#include "view.h"

#include <string.h>

#define WATCH_EVERY 1

typedef struct {
    target_t *target;
    const char *balancer; /* NULL for all */
    bool json, watching;
    double last_event;
} look_t;

/* A watch outlasts any outage, and Ctrl-C is its usual end. */
static outcome_t repeat(target_t *target, char **words, outcome_t (*once)(look_t *look))
{
    unsigned given = target->api->options->given;
    look_t look = {target, words[0], given & OPTION_JSON, given & OPTION_WATCH, 0};
    outcome_t outcome = once(&look);
    if (outcome || !look.watching) {
        return outcome;
    }
    target->api->deadline = 0;
    while (!ferror(stdout) && !pace_sleep(WATCH_EVERY)) {
        outcome = once(&look);
        if (outcome && outcome != CTL_INTERRUPTED) {
            progress("%s", failure_text());
        }
    }
    return CTL_OK;
}

static void say_balancers(const json_t *balancers)
{
    size_t i;
    const json_t *balancer;
    json_array_foreach (balancers, i, balancer) {
        if (i) {
            say("%s", "");
        }
        view_balancer(balancer);
    }
    if (!json_array_size(balancers)) {
        say("No balancers. A manager sees those of its own virtual host, unless it has "
            "BallastManager scope=all.");
    }
}

static outcome_t show_status(look_t *look)
{
    target_t *target = look->target;
    json_auto_t *all = NULL;
    outcome_t outcome = look->balancer
                            ? target_find_balancer(target, look->balancer)
                            : api_call(target->api, "GET", "balancers", NULL, "balancers", &all);
    if (outcome) {
        return outcome;
    }
    if (look->json) {
        say_json(all ? all : target->balancer);
        return CTL_OK;
    }
    if (look->watching) {
        output_new_page();
    }
    if (all) {
        say_balancers(json_object_get(all, "balancers"));
    } else {
        view_balancer(target->balancer);
    }
    return CTL_OK;
}

outcome_t command_status(target_t *target, char **words)
{
    return repeat(target, words, show_status);
}

/* The API has already applied --vhost. */
static bool is_wanted(const json_t *balancer, const json_t *event)
{
    return !balancer || (strcmp(text_at(event, "balancer"), text_at(balancer, "name")) == 0 &&
                         strcmp(text_at(event, "vhost"), text_at(balancer, "vhost")) == 0);
}

static json_t *take_unseen(look_t *look, const json_t *events)
{
    json_t *unseen = must(json_array());
    double newest = number_at(json_array_get(events, json_array_size(events) - 1), "id");

    /* Ids start again when httpd is stopped and started. */
    double shown = newest < look->last_event ? 0 : look->last_event;
    size_t i;
    json_t *event;
    json_array_foreach (events, i, event) {
        if (number_at(event, "id") > shown && is_wanted(look->target->balancer, event)) {
            json_array_append(unseen, event);
        }
    }
    look->last_event = newest;
    return unseen;
}

static outcome_t show_events(look_t *look)
{
    json_auto_t *reply = NULL;
    outcome_t outcome = api_call(look->target->api, "GET", "events", NULL, "events", &reply);
    if (outcome) {
        return outcome;
    }
    json_auto_t *unseen = take_unseen(look, json_object_get(reply, "events"));
    if (look->json && !look->watching) {
        json_object_set(reply, "events", unseen);
        say_json(reply);
        return CTL_OK;
    }
    for (size_t i = 0; i < json_array_size(unseen); i++) {
        (look->json ? say_json : view_event)(json_array_get(unseen, i));
    }
    return CTL_OK;
}

outcome_t command_events(target_t *target, char **words)
{
    outcome_t outcome = words[0] ? target_find_balancer(target, words[0]) : CTL_OK;
    return outcome ? outcome : repeat(target, words, show_events);
}
