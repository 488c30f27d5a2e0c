#include "target.h"

#include "address.h"
#include "common/urls.h"
#include "http.h"
#include "member.h"
#include "text.h"

#include <string.h>
#include <strings.h>

#define SCHEME "balancer://"

void target_release(target_t *target)
{
    json_decref(target->balancer);
    json_decref(target->member);
}

/* With no member the route is the balancer's, and with "" that of its list of members. */
static outcome_t call(target_t *target, const char *method, const char *balancer,
                      const char *member, const json_t *body, json_t **reply)
{
    char *first = http_escape(balancer);
    char *second = http_escape(member ? member : "");
    char *route = text_format("balancers/%s%s%s%s", first, member ? "/members" : "",
                              *second ? "/" : "", second);
    outcome_t outcome = api_call(target->api, method, route, body, member ? "id" : "name", reply);
    free(route);
    free(second);
    free(first);
    return outcome;
}

/* httpd would fold these into the path around them, or refuse them. */
static bool fits_in_path(const char *name)
{
    return name[strspn(name, ".")] && !strchr(name, '/');
}

/* The caller frees it. */
static char *without_last_slashes(const char *name)
{
    int length = (int)strlen(name);
    while (length && name[length - 1] == '/') {
        length--;
    }
    return text_format("%.*s", length, name);
}

outcome_t target_find_balancer(target_t *target, const char *name)
{
    bool prefixed = strncasecmp(name, SCHEME, strlen(SCHEME)) == 0;
    char *bare = without_last_slashes(name + (prefixed ? strlen(SCHEME) : 0));
    outcome_t outcome =
        fits_in_path(bare)
            ? call(target, "GET", bare, NULL, NULL, &target->balancer)
            : fail(CTL_USAGE, "\"%s\" is no balancer's name. ballastctl status lists them.", name);
    free(bare);
    return outcome;
}

static outcome_t find_in_list(target_t *target, const char *name)
{
    size_t i;
    json_t *member;
    json_t *found = NULL;
    int matches = 0;
    json_array_foreach (json_object_get(target->balancer, "members"), i, member) {
        const char *url = text_at(member, "url");
        if (strcmp(url, name) == 0) {
            found = member;
            matches = 1;
            break;
        }
        if (address_same(url, name) || strcmp(member_label(member), name) == 0) {
            found = member;
            matches++;
        }
    }
    if (matches != 1) {
        return fail(
            CTL_REFUSED,
            "balancer://%s has %s member \"%s\". ballastctl status --json gives their ids.%s",
            text_at(target->balancer, "name"), matches ? "more than one" : "no", name,
            ballast_lacks_brackets(name) ? " An IPv6 address goes in brackets." : "");
    }
    json_decref(target->member);
    target->member = json_incref(found);
    return CTL_OK;
}

outcome_t target_find_member(target_t *target, const char *name)
{
    const char *balancer = text_at(target->balancer, "name");
    char *bare = without_last_slashes(name);
    bool is_address =
        (*address_of(name).port || ballast_lacks_brackets(name)) && fits_in_path(bare);
    outcome_t outcome = is_address || fits_in_path(name)
                            ? call(target, "GET", balancer, bare, NULL, &target->member)
                            : find_in_list(target, name);
    free(bare);
    return outcome;
}

json_t *target_members(const target_t *target)
{
    return target->member ? must(json_pack("[O]", target->member))
                          : json_incref(json_object_get(target->balancer, "members"));
}

json_t *target_subject(const target_t *target)
{
    return target->member ? target->member : target->balancer;
}

static outcome_t call_on_subject(target_t *target, const char *method, const json_t *body)
{
    const char *balancer = text_at(target->balancer, "name");
    return target->member ? call(target, method, balancer, text_at(target->member, "id"), body,
                                 &target->member)
                          : call(target, method, balancer, NULL, body, &target->balancer);
}

outcome_t target_refresh(target_t *target)
{
    return call_on_subject(target, "GET", NULL);
}

static outcome_t left_on(const api_t *fellow, outcome_t outcome)
{
    return outcome && !fellow->not_found
               ? fail(outcome, "The fleet has the change, but %s may still have a local edit: %s",
                      fellow->address, failure_text())
               : CTL_OK;
}

static outcome_t end_local_edits(target_t *fellow, const char *id, const json_t *settings)
{
    const char *balancer = text_at(fellow->balancer, "name");
    json_auto_t *subject = NULL;
    json_auto_t *nulls = must(json_object());
    outcome_t outcome = call(fellow, "GET", balancer, id, NULL, &subject);
    const char *key;
    json_t *override;
    json_object_foreach (json_object_get(subject, "overrides"), key, override) {
        if (json_object_get(settings, key) && json_is_true(json_object_get(override, "local"))) {
            json_object_set_new(nulls, key, json_null());
        }
    }
    return json_object_size(nulls) ? call(fellow, "PATCH", balancer, id, nulls, &subject) : outcome;
}

outcome_t target_end_local_edits(const target_t *target, const char *id, const json_t *settings)
{
    outcome_t outcome = CTL_OK;
    for (api_t *api = target->api->fellow; !outcome && api; api = api->fellow) {
        outcome =
            left_on(api, end_local_edits(&(target_t){api, target->balancer, NULL}, id, settings));
    }
    return outcome;
}

outcome_t target_patch(target_t *target, const json_t *settings)
{
    outcome_t outcome = call_on_subject(target, "PATCH", settings);
    return outcome ? outcome
                   : target_end_local_edits(
                         target, target->member ? text_at(target->member, "id") : NULL, settings);
}

outcome_t target_reset(target_t *target)
{
    outcome_t outcome = target_post(target, "reset");
    for (api_t *api = target->api->fellow; !outcome && api; api = api->fellow) {
        json_auto_t *reply = NULL;
        outcome = left_on(api, target_ask(&(target_t){api, target->balancer, NULL}, "POST", "reset",
                                          "name", &reply));
    }
    return outcome;
}

outcome_t target_remove(target_t *target)
{
    return call(target, "DELETE", text_at(target->balancer, "name"), text_at(target->member, "id"),
                NULL, NULL);
}

outcome_t target_send(target_t *target, const char *method, const char *verb, const json_t *body,
                      const char *expected, json_t **reply)
{
    char *balancer = http_escape(text_at(target->balancer, "name"));
    char *route = text_format("balancers/%s%s%s/%s", balancer, target->member ? "/members/" : "",
                              text_at(target->member, "id"), verb);
    outcome_t outcome = api_call(target->api, method, route, body, expected, reply);
    free(route);
    free(balancer);
    return outcome;
}

outcome_t target_ask(target_t *target, const char *method, const char *verb, const char *expected,
                     json_t **reply)
{
    json_auto_t *body = strcmp(method, "POST") == 0 ? must(json_object()) : NULL;
    return target_send(target, method, verb, body, expected, reply);
}

outcome_t target_post(target_t *target, const char *verb)
{
    return target_ask(target, "POST", verb, target->member ? "id" : "name",
                      target->member ? &target->member : &target->balancer);
}

outcome_t target_add(target_t *target, const json_t *url_and_settings)
{
    return call(target, "POST", text_at(target->balancer, "name"), "", url_and_settings,
                &target->member);
}

outcome_t target_set_flags(target_t *target, bool value, const char *const *names)
{
    json_auto_t *settings = must(json_object());
    for (; *names; names++) {
        json_object_set_new(settings, *names, json_boolean(value));
    }
    return target_patch(target, settings);
}

outcome_t target_read_fleet(target_t *target, json_t **fleet)
{
    return api_call(target->api, "GET", "fleet", NULL, "servers", fleet);
}

bool target_edits_fleet(const target_t *target)
{
    return *text_at(target->balancer, "fleet") && !(target->api->options->given & OPTION_LOCAL);
}
