#include "view.h"

#include "member.h"
#include "output.h"
#include "table.h"
#include "text.h"

#include <string.h>

static const char *star(const json_t *subject, const char *key)
{
    return json_object_get(json_object_get(subject, "overrides"), key) ? "*" : "";
}

static char *setting_of(const json_t *subject, const char *key)
{
    char *text = text_of_value(json_object_get(json_object_get(subject, "settings"), key));
    text_append(&text, "", "%s", star(subject, key));
    return text;
}

static char *flags_of(const json_t *member)
{
    static const char *const flags[] = {"draining", "disabled", "stopped",
                                        "standby",  "spare",    "ignoreerrors"};
    char *text = NULL;
    for (size_t i = 0; i < COUNT_OF(flags); i++) {
        if (member_flag(member, flags[i])) {
            text_append(&text, ",", "%s%s", flags[i], star(member, flags[i]));
        }
    }
    if (*text_at(member, "drainedby") && !member_flag(member, "draining")) {
        text_append(&text, ",", "draining");
    }
    return text;
}

/* A discovered member is where the configuration says that it should be, so it is no edit. */
static bool is_added(const json_t *subject)
{
    const char *source = text_at(subject, "source");
    return json_is_true(json_object_get(subject, "added")) &&
           (!*source || strcmp(source, "api") == 0 || strcmp(source, "spawn") == 0);
}

/* NULL if there are none. */
static char *overrides_of(const json_t *subject, bool with_authors)
{
    char *text = is_added(subject) ? text_format("added") : NULL;
    if (json_object_get(subject, "local")) {
        text_append(&text, " ", text ? "here alone" : "restored here alone");
    }
    const char *key;
    json_t *override;
    json_object_foreach (json_object_get(subject, "overrides"), key, override) {
        char *live = text_of_value(json_object_get(json_object_get(subject, "settings"), key));
        char *configured = text_of_value(json_object_get(override, "configured"));
        text_append(&text, ", ", "%s=%s%s (configured %s)", key, live,
                    json_object_get(override, "local") ? " here alone" : "", configured);
        const json_t *edit = json_object_get(json_object_get(subject, "edits"), key);
        if (edit && with_authors) {
            text_append(&text, " ", "by %s at %s%s%s", text_at(edit, "who"), text_at(edit, "when"),
                        *text_at(edit, "why") ? ": " : "", text_at(edit, "why"));
        }
        free(configured);
        free(live);
    }
    return text;
}

static void say_overrides(const char *prefix, const char *name, const json_t *subject)
{
    char *overrides = overrides_of(subject, true);
    if (overrides) {
        say("* %s%s: %s", prefix, name, overrides);
    }
    free(overrides);
}

static void add_row(table_t *table, const json_t *member)
{
    static const char *const counters[] = {"busy", "elected", "5xx", "failed"};
    table_add(table, text_format("%s%s", text_at(member, "url"), is_added(member) ? "*" : ""));
    table_add(table, text_format("%s%s", text_at(member_settings(member), "route"),
                                 star(member, "route")));
    table_add(table, text_format("%s", text_at(member, "state")));
    table_add(table, flags_of(member));
    table_add(table, setting_of(member, "loadfactor"));
    table_add(table, setting_of(member, "lbset"));
    for (size_t i = 0; i < COUNT_OF(counters); i++) {
        table_add(table, text_format("%.0f", member_counter(member, counters[i])));
    }
    table_add(table, text_format("%s", text_at(member, "reason")));
}

static void say_heading(const json_t *balancer)
{
    const json_t *counters = json_object_get(balancer, "counters");
    char *method = setting_of(balancer, "lbmethod");
    say("balancer://%s of %s: %s, %.0f requests, %.0f waiting", text_at(balancer, "name"),
        text_at(balancer, "vhost"), method, number_at(counters, "requests"),
        number_at(counters, "waiting"));
    free(method);
}

static void say_discovery(const json_t *line)
{
    const char *success = text_at(line, "lastsuccess");
    const char *error = text_at(line, "error");
    double members = number_at(line, "members");
    say("discovery %s %s: %.0f member%s, last success %s%s%s", text_at(line, "source"),
        text_at(line, "target"), members, members == 1 ? "" : "s", *success ? success : "never",
        *error ? "; failing: " : "", error);
}

static void say_group(const json_t *balancer, const json_t *group)
{
    const char *name = text_at(group, "name");
    char *members = NULL;
    size_t i;
    const json_t *member;
    json_array_foreach (json_object_get(balancer, "members"), i, member) {
        if (strcmp(text_at(member_settings(member), "group"), name) == 0) {
            text_append(&members, " ", "%s", member_label(member));
        }
    }
    say("%s%s: %.4g%% of new requests%s, %.0f of %.0f usable: %s", *name ? "group " : "no group",
        name, 100 * number_at(group, "share"),
        json_is_true(json_object_get(group, "closed")) ? ", closed" : "",
        number_at(group, "usable"), number_at(group, "members"), members ? members : "");
    free(members);
}

static void add_side(table_t *table, const char *name, const json_t *side)
{
    static const char *const counts[] = {"requests", "errors", "4xx"};
    static const char *const latencies[] = {"p50", "p95"};
    table_add(table, text_format("%s", name));
    for (size_t i = 0; i < COUNT_OF(counts); i++) {
        table_add(table, text_format("%.0f", number_at(side, counts[i])));
    }
    for (size_t i = 0; i < COUNT_OF(latencies); i++) {
        double seconds = number_at(side, latencies[i]);
        table_add(table, seconds > 0 ? text_format("%.0f ms", 1000 * seconds) : NULL);
    }
}

static void say_rollout(const json_t *rollout)
{
    say("rollout of %s: %s, step %.0f of %zu (%g%%): %s", text_at(rollout, "group"),
        text_at(rollout, "state"), number_at(rollout, "step"),
        json_array_size(json_object_get(rollout, "steps")), number_at(rollout, "share"),
        text_at(rollout, "reason"));
}

void view_rollout(const json_t *rollout)
{
    static const char *const headings[] = {"SIDE",    ">REQUESTS", ">ERRORS", ">4XX",
                                           ">MEDIAN", ">P95",      NULL};
    table_t table = {.headings = headings};
    say_rollout(rollout);
    add_side(&table, text_at(rollout, "group"), json_object_get(rollout, "canary"));
    add_side(&table, "the rest", json_object_get(rollout, "rest"));
    table_say(&table);
}

static void say_findings(const json_t *balancer)
{
    size_t i;
    const json_t *finding;
    json_array_foreach (json_object_get(balancer, "findings"), i, finding) {
        const char *member = text_at(finding, "member");
        say("! %s%s%s, since %s: %s", text_at(finding, "kind"), *member ? " " : "", member,
            text_at(finding, "since"), text_at(finding, "detail"));
    }
    if (number_at(balancer, "morefindings") > 0) {
        say("! and %.0f more", number_at(balancer, "morefindings"));
    }
}

void view_balancer(const json_t *balancer)
{
    static const char *const headings[] = {"MEMBER",      "ROUTE",   "STATE",  "FLAGS",
                                           ">LOADFACTOR", ">LBSET",  ">BUSY",  ">ELECTED",
                                           ">5XX",        ">FAILED", "REASON", NULL};
    const json_t *members = json_object_get(balancer, "members");
    table_t table = {.headings = headings};
    size_t i;
    const json_t *member;
    say_heading(balancer);
    json_array_foreach (members, i, member) {
        add_row(&table, member);
    }
    table_say(&table);
    say_findings(balancer);
    for (i = 0; i < json_array_size(json_object_get(balancer, "discovery")); i++) {
        say_discovery(json_array_get(json_object_get(balancer, "discovery"), i));
    }
    for (i = 0; i < json_array_size(json_object_get(balancer, "groups")); i++) {
        say_group(balancer, json_array_get(json_object_get(balancer, "groups"), i));
    }
    if (json_object_get(balancer, "rollout")) {
        say_rollout(json_object_get(balancer, "rollout"));
    }
    say_overrides("balancer://", text_at(balancer, "name"), balancer);
    json_array_foreach (members, i, member) {
        say_overrides("", member_label(member), member);
    }
    json_array_foreach (json_object_get(balancer, "removed"), i, member) {
        say("* %s: removed%s. To bring it back: ballastctl restore %s %s", text_at(member, "url"),
            json_object_get(member, "local") ? " here alone" : "", text_at(balancer, "name"),
            text_at(member, "id"));
    }
}

static void say_particulars(const json_t *server)
{
    size_t i;
    const json_t *item;
    json_array_foreach (json_object_get(server, "members"), i, item) {
        if (number_at(item, "busy") > 0) {
            say("%s: balancer://%s %s: %s, %.0f in flight", text_at(server, "name"),
                text_at(item, "balancer"), text_at(item, "url"), text_at(item, "hold"),
                number_at(item, "busy"));
        }
    }
    json_array_foreach (json_object_get(server, "problems"), i, item) {
        say("%s: balancer://%s of %s: %s", text_at(server, "name"), text_at(item, "balancer"),
            text_at(item, "vhost"), text_at(item, "detail"));
    }
}

void view_fleet(const json_t *fleet)
{
    static const char *const headings[] = {"SERVER", "STATE", ">REVISION", ">LOCAL EDITS", NULL};
    const json_t *servers = json_object_get(fleet, "servers");
    table_t table = {.headings = headings};
    size_t i;
    const json_t *server;
    say("fleet %s, seen from %s: revision %.0f", text_at(fleet, "name"), text_at(fleet, "server"),
        number_at(fleet, "revision"));
    json_array_foreach (servers, i, server) {
        bool is_silent = strcmp(text_at(server, "state"), "silent") == 0;
        table_add(&table, text_format("%s", text_at(server, "name")));
        table_add(&table, text_format("%s", text_at(server, "state")));
        table_add(&table, is_silent ? NULL : text_format("%.0f", number_at(server, "revision")));
        table_add(&table, is_silent ? NULL : text_format("%.0f", number_at(server, "localedits")));
    }
    table_say(&table);
    json_array_foreach (servers, i, server) {
        say_particulars(server);
    }
}

void view_summary(const json_t *subject)
{
    char *overrides = overrides_of(subject, false);
    const char *listed = overrides ? overrides : "no overrides";
    const char *hold = member_hold(subject);
    if (json_object_get(subject, "members")) {
        say("balancer://%s: %s", text_at(subject, "name"), listed);
    } else {
        say("%s: %s, %s, %.0f in flight; %s", member_label(subject), text_at(subject, "state"),
            hold ? hold : "enabled", member_in_flight(subject), listed);
    }
    free(overrides);
}

static void say_attempt(const json_t *attempt)
{
    char *result =
        number_at(attempt, "status") > 0 ? text_format("%.0f", number_at(attempt, "status")) : NULL;
    if (*text_at(attempt, "failure")) {
        text_append(&result, ", ", "%s", text_at(attempt, "failure"));
    }
    text_append(&result, " ", "after %.1f ms", 1000 * number_at(attempt, "time"));
    if (json_object_get(attempt, "connect")) {
        text_append(&result, ", ", "connect %.1f ms", 1000 * number_at(attempt, "connect"));
    }
    say("    %s: %s", text_at(attempt, "member"), result);
    free(result);
}

void view_requests(const char *title, const json_t *requests)
{
    size_t i;
    const json_t *request;
    say("%s:%s", title, json_array_size(requests) ? "" : " none");
    json_array_foreach (requests, i, request) {
        const json_t *attempts = json_object_get(request, "attempts");
        say("  %s %s %s: %.0f after %.1f ms, %.0f queued (%s)", text_at(request, "when"),
            text_at(request, "method"), text_at(request, "path"), number_at(request, "status"),
            1000 * number_at(request, "waited"), 1000 * number_at(request, "queued"),
            text_at(request, "reason"));
        for (size_t j = 0; j < json_array_size(attempts); j++) {
            double unkept = number_at(request, "attemptcount") - (double)json_array_size(attempts);
            if (unkept > 0 && j + 1 == json_array_size(attempts)) {
                say("    (%.0f more)", unkept);
            }
            say_attempt(json_array_get(attempts, j));
        }
    }
}

void view_event(const json_t *event)
{
    const char *member = text_at(event, "member");
    const char *old = text_at(event, "old");
    const char *new = text_at(event, "new");
    const char *why = text_at(event, "why");
    char *change = text_format("%s", text_at(event, "what"));
    if (*old || *new) {
        text_append(&change, " ", "%s -> %s", *old ? old : "\"\"", *new ? new : "\"\"");
    }
    say("%s  %s%s%s  %s  by %s%s%s", text_at(event, "when"), text_at(event, "balancer"),
        *member ? " " : "", member, change, text_at(event, "who"), *why ? ": " : "", why);
    free(change);
}
