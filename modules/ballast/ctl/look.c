/* The commands that change nothing. */
#include "commands.h"

#include "drift.h"
#include "output.h"
#include "pace.h"
#include "text.h"
#include "view.h"

#include <string.h>

#define WATCH_EVERY 1

typedef struct {
    target_t *target;
    const char *balancer; /* NULL for all */
    bool json, watching, is_first;
    double last_event;
} look_t;

typedef outcome_t look_fn(look_t *look);

/* A server that fails does not keep the others from being shown. */
static outcome_t look_at_all(site_t *site, look_t *looks, look_fn *once)
{
    outcome_t worst = CTL_OK;
    for (int i = 0; worst != CTL_INTERRUPTED && i < site->count; i++) {
        output_from(site->count > 1 ? site->servers[i].api->address : NULL);
        outcome_t outcome = once(&looks[i]);
        if (outcome == CTL_DIFFERS || !outcome) {
            worst = worst ? worst : outcome;
            continue;
        }
        worst = site_blame(site, &site->servers[i], outcome);
        if (site->count > 1 && outcome != CTL_INTERRUPTED) {
            remark("%s", failure_text());
            fail(outcome, "Not every server could be shown.");
        }
    }
    return worst;
}

/* A watch outlasts any outage, and Ctrl-C is its usual end. */
static outcome_t repeat(site_t *site, char **words, look_fn *once)
{
    unsigned given = site->options->given;
    look_t *looks = must(calloc((size_t)site->count, sizeof *looks));
    for (int i = 0; i < site->count; i++) {
        looks[i] = (look_t){&site->servers[i], words[0], given & OPTION_JSON, given & OPTION_WATCH,
                            .is_first = i == 0};
    }
    outcome_t outcome = look_at_all(site, looks, once);
    site_limit(site, 0);
    while (!outcome && looks->watching && !ferror(stdout) && !pace_sleep(WATCH_EVERY)) {
        outcome_t latest = look_at_all(site, looks, once);
        if (latest && latest != CTL_INTERRUPTED) {
            progress("%s", failure_text());
        }
    }
    free(looks);
    return outcome;
}

/* Sets `*all` to an object whose "balancers" are those that the command names. */
static outcome_t read_balancers(const look_t *look, json_t **all)
{
    target_t *target = look->target;
    if (!look->balancer) {
        return api_call(target->api, "GET", "balancers", NULL, "balancers", all);
    }
    outcome_t outcome = target_find_balancer(target, look->balancer);
    *all = outcome ? NULL : must(json_pack("{s[O]}", "balancers", target->balancer));
    return outcome;
}

static void turn_page(const look_t *look)
{
    if (look->watching && look->is_first) {
        output_new_page();
    }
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
    json_auto_t *all = NULL;
    outcome_t outcome = read_balancers(look, &all);
    if (!outcome && look->json) {
        say_json(look->balancer ? look->target->balancer : all);
    } else if (!outcome) {
        turn_page(look);
        say_balancers(json_object_get(all, "balancers"));
    }
    return outcome;
}

outcome_t command_status(site_t *site, char **words)
{
    return repeat(site, words, show_status);
}

static outcome_t show_diff(look_t *look)
{
    json_auto_t *all = NULL;
    outcome_t outcome = read_balancers(look, &all);
    if (outcome) {
        return outcome;
    }
    json_auto_t *result =
        must(json_pack("{so}", "differences", drift_of(json_object_get(all, "balancers"))));
    const json_t *differences = json_object_get(result, "differences");
    if (look->json) {
        say_json(result);
    }
    for (size_t i = 0; !look->json && i < json_array_size(differences); i++) {
        drift_say(json_array_get(differences, i));
    }
    return json_array_size(differences) ? CTL_DIFFERS : CTL_OK;
}

outcome_t command_diff(site_t *site, char **words)
{
    return repeat(site, words, show_diff);
}

/* The balancer's name alone may be ambiguous. */
static outcome_t export_one(const look_t *look, json_t *balancer, json_t *lines)
{
    options_t options = *look->target->api->options;
    api_t api = *look->target->api;
    options.vhost = text_at(balancer, "vhost");
    api.options = &options;
    json_auto_t *reply = NULL;
    outcome_t outcome =
        target_ask(&(target_t){&api, balancer, NULL}, "GET", "export", "lines", &reply);
    if (json_array_size(json_object_get(reply, "lines")) && strcmp(options.vhost, "main") != 0) {
        json_array_append_new(lines, json_sprintf("# In the virtual host %s:", options.vhost));
    }
    json_array_extend(lines, json_object_get(reply, "lines"));
    return outcome;
}

static outcome_t show_export(look_t *look)
{
    json_auto_t *all = NULL;
    json_auto_t *result = must(json_pack("{s[]}", "lines"));
    json_t *lines = json_object_get(result, "lines");
    outcome_t outcome = read_balancers(look, &all);
    const json_t *balancers = json_object_get(all, "balancers");
    for (size_t i = 0; !outcome && i < json_array_size(balancers); i++) {
        outcome = export_one(look, json_array_get(balancers, i), lines);
    }
    if (!outcome && look->json) {
        say_json(result);
    }
    for (size_t i = 0; !outcome && !look->json && i < json_array_size(lines); i++) {
        say_exactly(json_string_value(json_array_get(lines, i)));
    }
    return outcome;
}

outcome_t command_export(site_t *site, char **words)
{
    return repeat(site, words, show_export);
}

static outcome_t show_fleet(look_t *look)
{
    json_auto_t *fleet = NULL;
    outcome_t outcome = target_read_fleet(look->target, &fleet);
    if (!outcome && *text_at(fleet, "error")) {
        return fail(CTL_REFUSED, "The fleet's etcd cannot be used (%s).", text_at(fleet, "error"));
    }
    if (!outcome && look->json) {
        say_json(fleet);
    } else if (!outcome) {
        turn_page(look);
        view_fleet(fleet);
    }
    return outcome;
}

outcome_t command_fleet(site_t *site, char **words)
{
    return repeat(site, words, show_fleet);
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

outcome_t command_events(site_t *site, char **words)
{
    outcome_t outcome = words[0] ? site_find_balancer(site, words[0]) : CTL_OK;
    return outcome ? outcome : repeat(site, words, show_events);
}

static outcome_t show_requests(look_t *look)
{
    json_auto_t *reply = NULL;
    outcome_t outcome = target_find_balancer(look->target, look->balancer);
    outcome = outcome ? outcome : target_ask(look->target, "GET", "requests", "failed", &reply);
    if (!outcome && look->json) {
        say_json(reply);
    } else if (!outcome) {
        view_requests("Failed or retried, the latest first", json_object_get(reply, "failed"));
        view_requests("The slowest of five minutes", json_object_get(reply, "slowest"));
    }
    return outcome;
}

outcome_t command_requests(site_t *site, char **words)
{
    return repeat(site, words, show_requests);
}
