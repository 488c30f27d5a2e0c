#include "formats/json.h"

#include "core/text.h"
#include "core/values.h"
#include "formats/groups.h"

#include <stddef.h>
#include <string.h>

static void put(json_t *object, const char *key, json_t *value)
{
    json_object_set_new_nocheck(object, key, value);
}

static json_t *number_of(const ballast_field_t *field, apr_int64_t value)
{
    switch (field->type) {
    case BALLAST_FLAG:
        return json_boolean(value);
    case BALLAST_FACTOR:
        return ballast_json_fraction(value, 100);
    case BALLAST_DURATION:
        return ballast_json_seconds(value);
    default:
        return json_integer(value);
    }
}

static json_t *value_of(apr_pool_t *pool, const ballast_field_t *field, const void *settings)
{
    if (field->type == BALLAST_TEXT || ballast_value_number(field, settings) == BALLAST_AUTO) {
        return json_string_nocheck(ballast_value_text(pool, field, settings));
    }
    return number_of(field, ballast_value_number(field, settings));
}

/* Leaves out the values that `known` has too, unless that is NULL. */
static void put_settings(apr_pool_t *pool, json_t *object, const ballast_fields_t *table,
                         const void *live, const void *configured, ballast_field_set_t overridden,
                         ballast_field_set_t local, const void *known)
{
    json_t *settings = json_object();
    json_t *overrides = json_object();
    for (int i = 0; i < table->count; i++) {
        const ballast_field_t *field = &table->fields[i];
        if (field->internal) {
            continue;
        }
        if (!known || !ballast_value_equal(field, live, known)) {
            put(settings, field->name, value_of(pool, field, live));
        }
        if (overridden >> i & 1) {
            put(overrides, field->name,
                json_pack("{so so*}", "configured", value_of(pool, field, configured), "local",
                          local >> i & 1 ? json_true() : NULL));
        }
    }
    put(object, "settings", settings);
    put(object, "overrides", overrides);
}

static void put_notes(apr_pool_t *pool, json_t *object, const ballast_fields_t *table,
                      const ballast_edit_note_t **notes)
{
    json_t *edits = NULL;
    for (int i = 0; notes && i < table->count; i++) {
        if (notes[i] && !table->fields[i].internal) {
            edits = edits ? edits : json_object();
            put(edits, table->fields[i].name,
                json_pack("{so so so}", "who", ballast_json_text(pool, notes[i]->who), "when",
                          ballast_json_time(pool, notes[i]->when), "why",
                          ballast_json_text(pool, notes[i]->why)));
        }
    }
    put(object, "edits", edits);
}

static void put_counters(json_t *counters, const ballast_counter_t *counter, const void *values)
{
    for (; counter->name; counter++) {
        put(counters, counter->name,
            json_integer((json_int_t)ballast_counter_value(counter, values)));
    }
}

static json_t *counters_of(const char *gauge, apr_uint32_t level, const ballast_counter_t *counter,
                           const void *values)
{
    json_t *counters = json_object();
    put(counters, gauge, json_integer(level));
    put_counters(counters, counter, values);
    return counters;
}

static json_t *revision_of(apr_pool_t *pool, apr_uint64_t revision)
{
    return json_string_nocheck(apr_psprintf(pool, "%" APR_UINT64_T_FMT, revision));
}

static json_t *connection_of(apr_pool_t *pool, const ballast_connection_t *connection)
{
    json_t *object = json_object();
    ballast_field_set_t given = ballast_connection_given(connection);
    for (int i = 0; i < ballast_connection_fields.count; i++) {
        const ballast_field_t *field = &ballast_connection_fields.fields[i];
        bool is_secret = field->offset == offsetof(ballast_connection_t, secret);
        if (given >> i & 1) {
            put(object, is_secret ? "hassecret" : field->name,
                is_secret ? json_true() : value_of(pool, field, connection));
        }
    }
    return object;
}

/* What only some members have. */
static void put_particulars(apr_pool_t *pool, json_t *object,
                            const ballast_member_snapshot_t *member)
{
    if (*member->origin.name) {
        put(object, "name", ballast_json_text(pool, member->origin.name));
    }
    if (member->origin.lingering || member->health.probe_drains) {
        put(object, "drainedby", json_string(member->origin.lingering ? "discovery" : "probe"));
    }
    if (member->health.untested && !member->health.probe_failed) {
        put(object, "untested", json_true());
    }
    if (member->local.membership) {
        put(object, "local", json_true());
    }
    if (member->drains && member->last_sticky) {
        put(object, "laststicky", ballast_json_time(pool, member->last_sticky));
    }
    json_t *findings = member->findings ? json_array() : NULL;
    for (int kind = 0; member->findings >> kind; kind++) {
        if (member->findings >> kind & 1) {
            json_array_append_new(findings, json_string(ballast_kinds_found[kind].name));
        }
    }
    put(object, "findings", findings);
    put_notes(pool, object, &ballast_member_fields, member->notes);
    if (member->parameters) {
        put(object, "connection", connection_of(pool, member->parameters));
    }
}

json_t *ballast_json_brief_member(apr_pool_t *pool, const ballast_member_snapshot_t *member,
                                  const ballast_member_settings_t *known)
{
    static const char *const classes[] = {"1xx", "2xx", "3xx", "4xx", "5xx"};
    json_t *object = json_object();
    put(object, "id", json_string_nocheck(member->id));
    put(object, "url", ballast_json_text(pool, member->url));
    put(object, "state", json_string_nocheck(ballast_state_names[member->state]));
    put(object, "reason", ballast_json_text(pool, member->reason));
    put(object, "since", json_string_nocheck(ballast_timestamp(pool, member->health.since)));
    put(object, "added", json_boolean(member->source != BALLAST_SOURCE_CONFIG));
    put(object, "spawned", json_boolean(member->source == BALLAST_SOURCE_SPAWN));
    put(object, "source", json_string(ballast_rules_of(member->source)->name));
    put_particulars(pool, object, member);
    put(object, "revision", revision_of(pool, member->revision));
    put(object, "share", json_real(member->share));
    put(object, "latency", ballast_json_seconds(member->answer_time));
    put_settings(pool, object, &ballast_member_fields, &member->live, &member->configured,
                 member->overridden, member->local.fields, known);

    json_t *counters =
        counters_of("busy", member->candidate.busy, ballast_member_counters, &member->counters);
    for (int i = 0; i < BALLAST_COUNT_OF(classes); i++) {
        put(counters, classes[i], json_integer((json_int_t)member->counters.responses[i]));
    }
    if (member->is_async) {
        put(object, "connecttime", ballast_json_seconds(member->connect_time));
        put(counters, "streams", json_integer(member->streams));
        put(counters, "connects", json_integer((json_int_t)member->counters.connects));
    }
    if (member->closed) {
        put(counters, "closed", json_integer(member->closed));
    }
    put(object, "counters", counters);
    return object;
}

json_t *ballast_json_member(apr_pool_t *pool, const ballast_member_snapshot_t *member)
{
    return ballast_json_brief_member(pool, member, NULL);
}

json_t *ballast_json_members(apr_pool_t *pool, const ballast_balancer_snapshot_t *balancer)
{
    json_t *members = json_array();
    for (int i = 0; i < balancer->count; i++) {
        json_array_append_new(members, ballast_json_member(pool, &balancer->members[i]));
    }
    return members;
}

#define UINT64 ",%" APR_UINT64_T_FMT
#define TIME ",%" APR_TIME_T_FMT

/* Without Jansson, which would take ten times as long. */
void ballast_json_write_figures(const ballast_sink_t *sink,
                                const ballast_balancer_snapshot_t *balancer)
{
    ballast_putf(sink, "\"window\":%.3f,\"figures\":[",
                 (double)balancer->recent_span / APR_USEC_PER_SEC);
    for (int i = 0; i < balancer->count; i++) {
        const ballast_glance_t *member = &balancer->glances[i];
        ballast_putf(sink,
                     "%s[\"%016" APR_UINT64_T_HEX_FMT
                     "\",%u,%u,%u,%u,%u,%u" TIME TIME UINT64 UINT64 UINT64 UINT64 "]",
                     i ? "," : "", member->id, member->version,
                     (unsigned)(member->share * 1e6 + 0.5), member->busy, member->streams,
                     member->attempts, member->errors, member->answer_time,
                     member->sticky_age < 0 ? -1 : apr_time_sec(member->sticky_age), member->failed,
                     member->server_errors, member->sent, member->received);
    }
    ballast_put(sink, "]");
}

static json_t *findings_of(apr_pool_t *pool, const ballast_balancer_snapshot_t *balancer)
{
    json_t *list = json_array();
    for (int i = 0; i < balancer->findings->nelts; i++) {
        const ballast_finding_t *finding = &APR_ARRAY_IDX(balancer->findings, i, ballast_finding_t);
        const ballast_kind_found_t *kind = &ballast_kinds_found[finding->kind];
        json_array_append_new(
            list,
            json_pack("{ss ss so* so so}", "kind", kind->name, "severity", kind->severity, "member",
                      finding->member ? ballast_json_text(pool, finding->member) : NULL, "since",
                      ballast_json_time(pool, finding->since), "detail",
                      ballast_json_text(pool, finding->detail)));
    }
    return list;
}

static json_t *discoveries_of(apr_pool_t *pool, const ballast_balancer_snapshot_t *balancer)
{
    json_t *lines = json_array();
    for (int i = 0; i < balancer->discovery_count; i++) {
        const ballast_discovery_t *line = &balancer->discoveries[i];
        json_array_append_new(
            lines,
            json_pack("{ss so si ss? sI so}", "source", ballast_rules_of(line->source)->name,
                      "target", ballast_json_text(pool, line->target), "members",
                      ballast_discovered_count(balancer, line), "lastsuccess",
                      line->succeeded ? ballast_timestamp(pool, line->succeeded) : NULL, "failures",
                      (json_int_t)line->failures, "error", ballast_json_text(pool, line->error)));
    }
    return lines;
}

static json_t *removed_of(apr_pool_t *pool, const ballast_balancer_snapshot_t *balancer)
{
    json_t *members = json_array();
    for (int i = 0; i < balancer->removed_count; i++) {
        const ballast_member_snapshot_t *member = &balancer->removed[i];
        json_array_append_new(members,
                              json_pack("{ss so so ss so*}", "id", member->id, "url",
                                        ballast_json_text(pool, member->url), "route",
                                        ballast_json_text(pool, member->configured.route), "source",
                                        ballast_rules_of(member->source)->name, "local",
                                        member->local.membership ? json_true() : NULL));
    }
    return members;
}

static json_t *balancer_counters_of(apr_pool_t *pool, const ballast_balancer_snapshot_t *balancer)
{
    const ballast_balancer_counters_t *values = &balancer->counters;
    json_t *counters = counters_of("waiting", balancer->waiting, ballast_balancer_counters, values);
    if (balancer->hedges) {
        put_counters(counters, ballast_hedge_counters, values);
    }
    if (ballast_limits_rates(balancer)) {
        put_counters(counters, ballast_rate_counters, values);
    }
    for (int i = 0; balancer->has_priorities && i < BALLAST_PRIORITIES; i++) {
        put(counters, apr_pstrcat(pool, "refused", ballast_priority_names[i], NULL),
            json_integer((json_int_t)values->refused_by_class[i]));
    }
    return counters;
}

json_t *ballast_json_balancer(apr_pool_t *pool, const ballast_balancer_snapshot_t *balancer)
{
    json_t *object = json_object();
    put(object, "name", ballast_json_text(pool, balancer->name));
    put(object, "vhost", ballast_json_text(pool, balancer->vhost));
    put(object, "revision", revision_of(pool, balancer->revision));
    put_settings(pool, object, &ballast_balancer_fields, &balancer->live, &balancer->configured,
                 balancer->overridden, balancer->local, NULL);
    put(object, "counters", balancer_counters_of(pool, balancer));
    if (balancer->hedges) {
        put(object, "hedgedelay", ballast_json_seconds(balancer->hedge_delay));
    }
    if (balancer->spawning.enabled) {
        put(object, "spawn",
            json_pack("{si sb so}", "starting", (int)balancer->spawning.starting, "restarting",
                      balancer->spawning.restarting, "failure",
                      ballast_json_text(pool, balancer->spawning.failure)));
    }
    if (balancer->discovery_count) {
        put(object, "discovery", discoveries_of(pool, balancer));
    }
    if (balancer->fleet) {
        put(object, "fleet", ballast_json_text(pool, balancer->fleet));
    }
    json_auto_t *groups = ballast_json_groups(pool, balancer);
    if (json_array_size(groups)) {
        put(object, "groups", json_incref(groups));
    }
    put(object, "rollout", ballast_json_rollout(pool, balancer));
    if (balancer->removed_count) {
        put(object, "removed", removed_of(pool, balancer));
    }
    put_notes(pool, object, &ballast_balancer_fields, balancer->notes);
    put(object, "findings", findings_of(pool, balancer));
    if (balancer->more_findings) {
        put(object, "morefindings", json_integer(balancer->more_findings));
    }
    return object;
}

json_t *ballast_json_event(apr_pool_t *pool, const ballast_event_t *event, const char *vhost,
                           const char *balancer)
{
    const char *const texts[][2] = {
        {"when", ballast_timestamp(pool, event->when)},
        {"who", event->who},
        {"vhost", vhost},
        {"balancer", balancer},
        {"member", event->member},
        {"what", event->what},
        {"old", event->old},
        {"new", event->new},
        {"why", event->why},
    };
    json_t *object = json_object();
    put(object, "id", json_integer((json_int_t)event->id));
    put(object, "automatic", json_boolean(event->is_automatic));
    for (int i = 0; i < BALLAST_COUNT_OF(texts); i++) {
        put(object, texts[i][0], ballast_json_text(pool, texts[i][1]));
    }
    return object;
}

json_t *ballast_json_history(const ballast_sample_t *samples, int count, apr_time_t last,
                             apr_time_t born)
{
    static const struct {
        const char *name;
        size_t offset;
        bool is_latency;
    } series[] = {
        {"limited", offsetof(ballast_sample_t, limited), false},
        {"failed", offsetof(ballast_sample_t, failed), false},
        {"errors", offsetof(ballast_sample_t, errors), false},
        {"retries", offsetof(ballast_sample_t, retries), false},
        {"waiting", offsetof(ballast_sample_t, waiting), false},
        {"p50", offsetof(ballast_sample_t, p50), true},
        {"p95", offsetof(ballast_sample_t, p95), true},
        {"p99", offsetof(ballast_sample_t, p99), true},
    };

    /* A sample's second is not the calendar's, and is named by its beginning. */
    apr_time_t first =
        born - ((born - last) % APR_USEC_PER_SEC + APR_USEC_PER_SEC) % APR_USEC_PER_SEC;
    json_t *object = json_pack("{sI sI s[]}", "start", (json_int_t)(apr_time_sec(last) - count + 1),
                               "since", (json_int_t)apr_time_sec(first), "requests");
    for (int i = 0; i < count; i++) {
        json_array_append_new(json_object_get(object, "requests"),
                              json_integer((json_int_t)samples[i].requests + samples[i].limited));
    }
    for (int i = 0; i < BALLAST_COUNT_OF(series); i++) {
        json_t *values = json_array();
        for (int j = 0; j < count; j++) {
            apr_uint32_t value =
                *(const apr_uint32_t *)((const char *)&samples[j] + series[i].offset);
            json_t *latency =
                value && series[i].is_latency ? ballast_json_seconds(value) : json_null();
            json_array_append_new(values, series[i].is_latency ? latency : json_integer(value));
        }
        put(object, series[i].name, values);
    }
    return object;
}

json_t *ballast_json_fields(apr_pool_t *pool, const ballast_fields_t *table)
{
    static const char *const types[] = {
        [BALLAST_FLAG] = "flag",         [BALLAST_COUNT] = "count", [BALLAST_FACTOR] = "factor",
        [BALLAST_DURATION] = "duration", [BALLAST_SIZE] = "size",   [BALLAST_PERCENT] = "percent",
        [BALLAST_TEXT] = "text",
    };
    json_t *fields = json_array();
    for (int i = 0; i < table->count; i++) {
        const ballast_field_t *field = &table->fields[i];
        if (field->internal) {
            continue;
        }
        json_array_append_new(
            fields, json_pack("{ss ss ss ss ss sb sb ss?}", "name", field->name, "type",
                              types[field->type], "default", field->initial, "allowed",
                              ballast_value_allowed(pool, field), "help", field->help, "ballastset",
                              field->ours, "live", !field->fixed, "form", field->form.name));
    }
    return fields;
}

json_t *ballast_json_problem(apr_pool_t *pool, const ballast_problem_t *problem, const char *title)
{
    json_t *object =
        json_pack("{ss ss si}", "type", "about:blank", "title", title, "status", problem->kind);
    put(object, "detail", ballast_json_text(pool, problem->detail));
    if (problem->field) {
        put(object, "field", ballast_json_text(pool, problem->field));
    }
    return object;
}
