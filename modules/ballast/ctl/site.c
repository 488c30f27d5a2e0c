#include "site.h"

#include "address.h"
#include "member.h"
#include "output.h"
#include "text.h"

#include <math.h>
#include <string.h>

site_t site_create(const options_t *options)
{
    size_t room = (size_t)options->url_count + 1;
    site_t site = {options, must(calloc(room, sizeof *site.servers)),
                   must(calloc(room, sizeof *site.apis)), options->url_count};
    for (int i = 0; i < site.count; i++) {
        site.apis[i] = (api_t){options, options->urls[i], .deadline = INFINITY};
        site.servers[i].api = &site.apis[i];
    }
    return site;
}

void site_release(site_t *site)
{
    EACH_SERVER (target, site) {
        target_release(target);
    }
    free(site->servers);
    free(site->apis);
}

outcome_t site_blame(const site_t *site, const target_t *target, outcome_t outcome)
{
    bool is_named = strstr(failure_text(), target->api->address) != NULL;
    return outcome && outcome != CTL_INTERRUPTED && site->count > 1 && !is_named
               ? fail(outcome, "%s: %s", target->api->address, failure_text())
               : outcome;
}

outcome_t site_find_balancer(site_t *site, const char *name)
{
    outcome_t outcome = CTL_OK;
    EACH_SERVER (target, site) {
        outcome = outcome ? outcome : site_blame(site, target, target_find_balancer(target, name));
    }
    return outcome;
}

/* A route may mean different members on different servers. */
outcome_t site_find_member(site_t *site, const char *name)
{
    outcome_t outcome = CTL_OK;
    EACH_SERVER (target, site) {
        outcome = outcome ? outcome : site_blame(site, target, target_find_member(target, name));
        const char *first = text_at(site->servers->member, "url");
        if (!outcome && !address_same(first, text_at(target->member, "url")) &&
            strcmp(first, text_at(target->member, "url")) != 0) {
            return fail(CTL_REFUSED, "\"%s\" is %s on %s, and %s on %s. Name it by its URL.", name,
                        first, site->servers->api->address, text_at(target->member, "url"),
                        target->api->address);
        }
    }
    return outcome;
}

outcome_t site_refresh(site_t *site)
{
    outcome_t outcome = CTL_OK;
    EACH_SERVER (target, site) {
        outcome = outcome ? outcome : site_blame(site, target, target_refresh(target));
    }
    return outcome;
}

/* A fleet shares a balancer only between virtual hosts of the same name. */
static char *key_of(const target_t *target, const json_t *fleet, const char *server)
{
    return text_format("%s %s %s", text_at(fleet, "name"), server,
                       text_at(target->balancer, "vhost"));
}

/* `covered` has the index of the target that stands for each server. Returns that of its own
 * server, or -1 if it is the first of its fleet. */
static int cover(json_t *covered, const site_t *site, int index, const json_t *fleet)
{
    const target_t *target = &site->servers[index];
    char *own = key_of(target, fleet, text_at(fleet, "server"));
    const json_t *first = json_object_get(covered, own);
    free(own);
    if (first) {
        return (int)json_integer_value(first);
    }
    size_t i;
    const json_t *server;
    json_array_foreach (json_object_get(fleet, "servers"), i, server) {
        char *key = key_of(target, fleet, text_at(server, "name"));
        json_object_set_new(covered, key, json_integer(index));
        free(key);
    }
    return -1;
}

outcome_t site_merge_fleets(site_t *site)
{
    json_auto_t *covered = must(json_object());
    for (int i = 0; site->count > 1 && i < site->count; i++) {
        target_t *target = &site->servers[i];
        json_auto_t *fleet = NULL;
        outcome_t outcome = target_edits_fleet(target) ? target_read_fleet(target, &fleet) : CTL_OK;
        if (outcome) {
            return site_blame(site, target, outcome);
        }
        int first = fleet ? cover(covered, site, i, fleet) : -1;
        if (first >= 0) {
            api_t *lead = site->servers[first].api;
            target->api->is_local = true;
            target->api->fellow = lead->fellow;
            lead->fellow = target->api;
            target_release(target);
            memmove(target, target + 1, (size_t)(--site->count - i--) * sizeof *target);
        }
    }
    return CTL_OK;
}

static outcome_t account(const site_t *site, const target_t *failed, outcome_t outcome)
{
    char *changed = NULL;
    char *unchanged = NULL;
    EACH_SERVER (target, site) {
        if (target != failed || !target->api->uncertain) {
            text_append(target < failed ? &changed : &unchanged, " ", "%s", target->api->address);
        }
    }
    bool uncertain = failed->api->uncertain;
    site_blame(site, failed, outcome);
    fail(outcome, "%s Changed: %s.%s%s%s Not changed: %s.", failure_text(),
         changed ? changed : "none", uncertain ? " Perhaps changed: " : "",
         uncertain ? failed->api->address : "", uncertain ? "." : "",
         unchanged ? unchanged : "none");
    free(changed);
    free(unchanged);
    return outcome;
}

outcome_t site_change(site_t *site, outcome_t (*change)(target_t *target, void *context),
                      void *context)
{
    EACH_SERVER (target, site) {
        output_from(site->count > 1 ? target->api->address : NULL);
        outcome_t outcome = change(target, context);
        output_from(NULL);
        if (outcome) {
            return site->count > 1 && outcome != CTL_USAGE ? account(site, target, outcome)
                                                           : outcome;
        }
    }
    return CTL_OK;
}

typedef struct {
    bool value;
    const char *const *names;
} flags_t;

static outcome_t set_flags(target_t *target, void *context)
{
    const flags_t *flags = context;
    return target_set_flags(target, flags->value, flags->names);
}

outcome_t site_set_flags(site_t *site, bool value, const char *const *names)
{
    return site_change(site, set_flags, &(flags_t){value, names});
}

void site_limit(site_t *site, double deadline)
{
    EACH_SERVER (target, site) {
        target->api->deadline = deadline;
    }
}

double site_counter(const site_t *site, const char *name)
{
    double sum = 0;
    EACH_SERVER (target, site) {
        sum += member_counter(target->member, name);
    }
    return sum;
}

outcome_t site_left(const site_t *site, outcome_t outcome)
{
    const target_t *first = site->servers;
    const options_t *options = site->options;
    const char *label = member_label(first->member);
    if (first->api->not_found) {
        return fail(outcome, "%s %s has been removed.", failure_text(), label);
    }
    char *states = NULL;
    char *command = text_format("ballastctl enable %s %s%s%s%s", text_at(first->balancer, "name"),
                                text_at(first->member, "id"), options->vhost ? " --vhost " : "",
                                options->vhost ? options->vhost : "",
                                options->given & OPTION_LOCAL ? " --local" : "");
    bool is_held = false;
    bool is_uncertain = outcome == CTL_NO_MANAGER;
    EACH_SERVER (target, site) {
        const char *hold = member_hold(target->member);
        is_held |= hold != NULL;
        is_uncertain |= target->api->uncertain;
        text_append(&states, ", ", "%s", hold ? hold : "enabled");
        if (site->count > 1) {
            text_append(&states, " ", "on %s", target->api->address);
            text_append(&command, " ", "--url %s", target->api->address);
        }
    }
    fail(outcome, "%s %s %s %s.%s%s", failure_text(), label,
         is_uncertain ? "was last seen" : "is left", states ? states : "",
         is_held ? " To put it back: " : "", is_held ? command : "");
    free(command);
    free(states);
    return outcome;
}
