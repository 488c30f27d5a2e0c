#include "formats/metrics.h"

#include "core/text.h"
#include "core/values.h"
#include "formats/groups.h"

#include <apr_tables.h>
#include <stddef.h>
#include <string.h>

#define UINT64 "%" APR_UINT64_T_FMT

/* A balancer, a member or a BallastDiscover line, with its labels written once for all its series.
 */
typedef struct {
    const char *labels;
    const ballast_balancer_snapshot_t *balancer;
    const ballast_glance_t *member;
    const ballast_discovery_t *discovery;
} subject_t;

typedef struct {
    const ballast_sink_t *sink;
    const char *name;
    const void *detail;
} family_t;

typedef void series_fn(const family_t *family, const subject_t *subject);

static const char *escape(apr_pool_t *pool, const char *raw)
{
    raw = ballast_text_printable(pool, raw);
    char *result = apr_palloc(pool, 2 * strlen(raw) + 1);
    char *out = result;
    for (; *raw; raw++) {
        if (*raw == '"' || *raw == '\\') {
            *out++ = '\\';
        }
        *out++ = *raw;
    }
    *out = '\0';
    return result;
}

static void write_family(family_t family, const char *type, const char *help,
                         const apr_array_header_t *subjects, series_fn *write)
{
    ballast_putf(family.sink, "# HELP %s %s\n# TYPE %s %s\n", family.name, help, family.name, type);
    for (int i = 0; i < subjects->nelts; i++) {
        write(&family, &APR_ARRAY_IDX(subjects, i, subject_t));
    }
}

static void write_value(const family_t *family, const subject_t *subject, apr_uint64_t value)
{
    ballast_putf(family->sink, "%s{%s} " UINT64 "\n", family->name, subject->labels, value);
}

static void write_counter(const family_t *family, const subject_t *subject)
{
    const void *counters = subject->member ? (const void *)&subject->member->particulars->counters
                                           : &subject->balancer->counters;
    write_value(family, subject, ballast_counter_value(family->detail, counters));
}

static void write_waiting(const family_t *family, const subject_t *subject)
{
    write_value(family, subject, subject->balancer->waiting);
}

static void write_busy(const family_t *family, const subject_t *subject)
{
    write_value(family, subject, subject->member->busy);
}

static void write_setting(const family_t *family, const subject_t *subject)
{
    const ballast_field_t *field = family->detail;
    const ballast_glance_t *member = subject->member;
    apr_int64_t factor = member->particulars->loadfactor;
    switch (field->offset) {
    case offsetof(ballast_member_settings_t, loadfactor):
        ballast_putf(family->sink, "%s{%s} %d.%02d\n", family->name, subject->labels,
                     (int)(factor / 100), (int)(factor % 100));
        break;
    case offsetof(ballast_member_settings_t, draining):
        write_value(family, subject, member->drains);
        break;
    case offsetof(ballast_member_settings_t, disabled):
        write_value(family, subject, member->disabled);
        break;
    case offsetof(ballast_member_settings_t, stopped):
        write_value(family, subject, member->stopped);
        break;
    default:
        write_value(family, subject, (apr_uint64_t)member->particulars->maxbusy);
    }
}

static void write_state(const family_t *family, const subject_t *subject)
{
    for (ballast_state_t state = 0; state < BALLAST_STATES; state++) {
        ballast_putf(family->sink, "%s{%s,state=\"%s\"} %d\n", family->name, subject->labels,
                     ballast_state_names[state], subject->member->state == state);
    }
}

static void write_responses(const family_t *family, const subject_t *subject)
{
    const ballast_member_counters_t *counters = &subject->member->particulars->counters;
    for (int i = 0; i < BALLAST_COUNT_OF(counters->responses); i++) {
        ballast_putf(family->sink, "%s{%s,code=\"%dxx\"} " UINT64 "\n", family->name,
                     subject->labels, i + 1, counters->responses[i]);
    }
}

static void write_sum(const family_t *family, const subject_t *subject, apr_uint64_t microseconds,
                      apr_uint64_t count)
{
    ballast_putf(family->sink, "%s_sum{%s} " UINT64 ".%06d\n%s_count{%s} " UINT64 "\n",
                 family->name, subject->labels, microseconds / APR_USEC_PER_SEC,
                 (int)(microseconds % APR_USEC_PER_SEC), family->name, subject->labels, count);
}

static void write_histogram(const family_t *family, const subject_t *subject)
{
    const ballast_member_counters_t *own =
        subject->member ? &subject->member->particulars->counters : NULL;
    const apr_uint64_t *buckets = own ? own->buckets : subject->balancer->counters.waits;
    const char *const *bounds = family->detail;
    apr_uint64_t total = 0;
    for (int i = 0; i <= BALLAST_BUCKETS; i++) {
        total += buckets[i];
        ballast_putf(family->sink, "%s_bucket{%s,le=\"%s\"} " UINT64 "\n", family->name,
                     subject->labels, bounds[i], total);
    }
    write_sum(family, subject, own ? own->latency_sum : subject->balancer->counters.wait_sum,
              total);
}

static void write_counters(const ballast_sink_t *sink, const ballast_counter_t *counter,
                           const apr_array_header_t *subjects)
{
    for (; counter->name; counter++) {
        write_family((family_t){sink, counter->metric, counter}, "counter", counter->help, subjects,
                     write_counter);
    }
}

static const char *seconds(apr_pool_t *pool, apr_interval_time_t span)
{
    char *text = apr_psprintf(pool, "%d.%06d", (int)apr_time_sec(span), (int)apr_time_usec(span));
    char *last = text + strlen(text) - 1;
    while (*last == '0') {
        *last-- = '\0';
    }
    *last = (char)(*last == '.' ? '\0' : *last);
    return text;
}

static bool is_wanted(const char *metric, ballast_metrics_t extent)
{
    return metric &&
           (extent == BALLAST_ALL_METRICS || strcmp(metric, "ballast_member_elected_total") == 0 ||
            strcmp(metric, "ballast_member_failed_total") == 0 ||
            strcmp(metric, "ballast_member_draining") == 0);
}

static void write_members(const ballast_sink_t *sink, const apr_array_header_t *members,
                          ballast_metrics_t extent)
{
    for (const ballast_counter_t *counter = ballast_member_counters; counter->name; counter++) {
        if (is_wanted(counter->metric, extent)) {
            write_family((family_t){sink, counter->metric, counter}, "counter", counter->help,
                         members, write_counter);
        }
    }
    if (extent == BALLAST_ALL_METRICS) {
        write_family((family_t){sink, "ballast_member_responses_total", NULL}, "counter",
                     "Requests that the member answered, by status class.", members,
                     write_responses);
    }
    write_family((family_t){sink, "ballast_member_busy", NULL}, "gauge",
                 "Requests in flight on the member.", members, write_busy);
    if (extent == BALLAST_ALL_METRICS) {
        write_family((family_t){sink, "ballast_member_state", NULL}, "gauge",
                     "1 for the state that the member is in.", members, write_state);
    }
    for (int i = 0; i < ballast_member_fields.count; i++) {
        const ballast_field_t *field = &ballast_member_fields.fields[i];
        if (is_wanted(field->metric, extent)) {
            write_family((family_t){sink, field->metric, field}, "gauge", field->help, members,
                         write_setting);
        }
    }
}

static void write_histograms(const ballast_sink_t *sink, const char *name, const char *help,
                             const apr_array_header_t *subjects)
{
    const char *bounds[BALLAST_BUCKETS + 1] = {[BALLAST_BUCKETS] = "+Inf"};
    for (int i = 0; i < BALLAST_BUCKETS; i++) {
        bounds[i] = seconds(sink->pool, ballast_bucket_bounds[i]);
    }
    write_family((family_t){sink, name, bounds}, "histogram", help, subjects, write_histogram);
}

static void write_census(const family_t *family, const subject_t *subject)
{
    static const char *const names[] = {"usable", "failing", "out"};
    int counts[3] = {0};
    for (int i = 0; i < subject->balancer->count; i++) {
        const ballast_glance_t *member = &subject->balancer->glances[i];
        bool is_out = member->disabled || member->stopped ||
                      (member->drains && member->state <= BALLAST_WARMING);
        counts[is_out ? 2 : !ballast_glance_is_usable(member)]++;
    }
    for (int i = 0; i < BALLAST_COUNT_OF(names); i++) {
        ballast_putf(family->sink, "%s{%s,state=\"%s\"} %d\n", family->name, subject->labels,
                     names[i], counts[i]);
    }
}

/* `url` is NULL for the balancer's own. */
static void write_found(const family_t *family, const subject_t *subject, const char *url,
                        ballast_found_set_t found)
{
    for (ballast_found_t kind = 0; found >> kind; kind++) {
        if (found >> kind & 1) {
            ballast_putf(family->sink, "%s{%s%s%s%s,kind=\"%s\",severity=\"%s\"} 1\n", family->name,
                         subject->labels, url ? ",member=\"" : "",
                         url ? escape(family->sink->pool, url) : "", url ? "\"" : "",
                         ballast_kinds_found[kind].name, ballast_kinds_found[kind].severity);
        }
    }
}

/* The snapshot's list has only the first of the members' findings, and alerts need all. */
static void write_findings(const family_t *family, const subject_t *subject)
{
    const ballast_balancer_snapshot_t *balancer = subject->balancer;
    ballast_found_set_t own = 0;
    for (int i = 0; i < balancer->findings->nelts; i++) {
        const ballast_finding_t *finding = &APR_ARRAY_IDX(balancer->findings, i, ballast_finding_t);
        own |= (ballast_found_set_t)!finding->member << finding->kind;
    }
    write_found(family, subject, NULL, own);
    for (int i = 0; i < balancer->count; i++) {
        write_found(family, subject, balancer->glances[i].url, balancer->glances[i].findings);
    }
}

static void write_health(const ballast_sink_t *sink, const apr_array_header_t *balancers)
{
    write_histograms(sink, "ballast_request_wait_seconds",
                     "Time that clients waited for an answer to begin, queue and retries included.",
                     balancers);
    write_family((family_t){sink, "ballast_members", NULL}, "gauge",
                 "Members that are usable, failing, or taken out.", balancers, write_census);
    write_family((family_t){sink, "ballast_finding", NULL}, "gauge",
                 "1 for each finding, while it lasts.", balancers, write_findings);
}

static void write_streams(const family_t *family, const subject_t *subject)
{
    write_value(family, subject, subject->member->streams);
}

static void write_connects(const family_t *family, const subject_t *subject)
{
    const ballast_member_counters_t *counters = &subject->member->particulars->counters;
    write_sum(family, subject, counters->connect_sum, counters->connects);
}

/* A feature that is not configured shows nothing. */
static const apr_array_header_t *those(const apr_array_header_t *subjects,
                                       bool (*has_feature)(const subject_t *subject))
{
    apr_array_header_t *chosen = apr_array_make(subjects->pool, 0, sizeof(subject_t));
    for (int i = 0; i < subjects->nelts; i++) {
        if (has_feature(&APR_ARRAY_IDX(subjects, i, subject_t))) {
            APR_ARRAY_PUSH(chosen, subject_t) = APR_ARRAY_IDX(subjects, i, subject_t);
        }
    }
    return chosen;
}

static bool is_async(const subject_t *subject)
{
    return subject->balancer->live.async || subject->member->streams ||
           subject->member->particulars->counters.connects;
}

static bool hedges(const subject_t *subject)
{
    return subject->balancer->hedges;
}

static void write_hedges(const ballast_sink_t *sink, const apr_array_header_t *balancers)
{
    const apr_array_header_t *chosen = those(balancers, hedges);
    if (chosen->nelts) {
        write_counters(sink, ballast_hedge_counters, chosen);
    }
}

static bool limits_rates(const subject_t *subject)
{
    return ballast_limits_rates(subject->balancer);
}

static bool has_priorities(const subject_t *subject)
{
    return subject->balancer->has_priorities;
}

static void write_refusals(const family_t *family, const subject_t *subject)
{
    for (int i = 0; i < BALLAST_PRIORITIES; i++) {
        ballast_putf(family->sink, "%s{%s,class=\"%s\"} " UINT64 "\n", family->name,
                     subject->labels, ballast_priority_names[i],
                     subject->balancer->counters.refused_by_class[i]);
    }
}

static void write_limits(const ballast_sink_t *sink, const apr_array_header_t *balancers)
{
    const apr_array_header_t *chosen = those(balancers, limits_rates);
    if (chosen->nelts) {
        write_counters(sink, ballast_rate_counters, chosen);
    }
    if ((chosen = those(balancers, has_priorities))->nelts) {
        write_family((family_t){sink, "ballast_refused_by_class_total", NULL}, "counter",
                     "Requests that were given no member, by priority.", chosen, write_refusals);
    }
}

static bool has_groups(const subject_t *subject)
{
    bool any = false;
    for (int i = 0; !any && i < subject->balancer->count; i++) {
        any = *subject->balancer->glances[i].group;
    }
    return any;
}

static bool has_group(const subject_t *subject)
{
    return *subject->member->group;
}

static void write_group(const family_t *family, const subject_t *subject)
{
    apr_pool_t *pool = family->sink->pool;
    ballast_putf(family->sink, "%s{%s,group=\"%s\"} 1\n", family->name, subject->labels,
                 escape(pool, subject->member->group));
}

static void write_shares(const family_t *family, const subject_t *subject)
{
    apr_pool_t *pool = family->sink->pool;
    const apr_array_header_t *groups = ballast_group_figures(pool, subject->balancer);
    for (int i = 0; i < groups->nelts; i++) {
        const ballast_group_figures_t *group = APR_ARRAY_IDX(groups, i, ballast_group_figures_t *);
        ballast_putf(family->sink, "%s{%s,group=\"%s\"} %.4f\n", family->name, subject->labels,
                     escape(pool, group->name), group->share);
    }
}

static bool has_rollout(const subject_t *subject)
{
    return *subject->balancer->live.rollout;
}

static void write_rollout(const family_t *family, const subject_t *subject)
{
    char group[BALLAST_GROUP_SIZE];
    ballast_rollout_state_t own = ballast_rollout_head(subject->balancer->live.rollout, group);
    for (ballast_rollout_state_t state = BALLAST_RUNNING; own && state < BALLAST_ROLLOUT_STATES;
         state++) {
        ballast_putf(family->sink, "%s{%s,group=\"%s\",state=\"%s\"} %d\n", family->name,
                     subject->labels, group, ballast_rollout_state_names[state], state == own);
    }
}

static void write_groups(const ballast_sink_t *sink, const apr_array_header_t *balancers,
                         const apr_array_header_t *members, ballast_metrics_t extent)
{
    const apr_array_header_t *chosen = those(balancers, has_groups);
    if (chosen->nelts) {
        write_family((family_t){sink, "ballast_group_share", NULL}, "gauge",
                     "The group's present share of the new requests, from 0 to 1.", balancers,
                     write_shares);
    }
    if (extent == BALLAST_ALL_METRICS && (chosen = those(members, has_group))->nelts) {
        write_family((family_t){sink, "ballast_member_group_info", NULL}, "gauge",
                     "The member's group, as a label.", chosen, write_group);
    }
    if ((chosen = those(balancers, has_rollout))->nelts) {
        write_family((family_t){sink, "ballast_rollout_state", NULL}, "gauge",
                     "1 for the state that the last rollout is in.", chosen, write_rollout);
    }
}

static void write_drift(const family_t *family, const subject_t *subject)
{
    write_value(family, subject, (apr_uint64_t)ballast_drift(subject->balancer, false));
}

static bool is_shared(const subject_t *subject)
{
    return subject->balancer->fleet != NULL;
}

static void write_connected(const family_t *family, const subject_t *subject)
{
    write_value(family, subject, subject->balancer->fleet_is_connected);
}

static void write_serial(const family_t *family, const subject_t *subject)
{
    ballast_putf(family->sink, "%s{%s,fleet=\"%s\"} " UINT64 "\n", family->name, subject->labels,
                 escape(family->sink->pool, subject->balancer->fleet), subject->balancer->serial);
}

static void write_local_edits(const family_t *family, const subject_t *subject)
{
    write_value(family, subject, (apr_uint64_t)ballast_drift(subject->balancer, true));
}

static void write_fleet(const ballast_sink_t *sink, const apr_array_header_t *balancers)
{
    const apr_array_header_t *chosen = those(balancers, is_shared);
    if (chosen->nelts) {
        write_family((family_t){sink, "ballast_fleet_connected", NULL}, "gauge",
                     "1 while this server is in touch with its fleet's etcd.", chosen,
                     write_connected);
        write_family((family_t){sink, "ballast_fleet_serial", NULL}, "gauge",
                     "The number of the last of the fleet's edits that this server has applied.",
                     chosen, write_serial);
        write_family((family_t){sink, "ballast_fleet_local_edits", NULL}, "gauge",
                     "Edits that hold on this server alone.", chosen, write_local_edits);
    }
}

static void write_async_members(const ballast_sink_t *sink, const apr_array_header_t *members)
{
    const apr_array_header_t *chosen = those(members, is_async);
    if (chosen->nelts) {
        write_family((family_t){sink, "ballast_member_streams", NULL}, "gauge",
                     "Open tunnels and event streams on the member.", chosen, write_streams);
        write_family((family_t){sink, "ballast_member_connect_seconds", NULL}, "summary",
                     "Time that a connect to the member took.", chosen, write_connects);
    }
}

static void write_discovered(const family_t *family, const subject_t *subject)
{
    write_value(family, subject,
                (apr_uint64_t)ballast_discovered_count(subject->balancer, subject->discovery));
}

static void write_failing(const family_t *family, const subject_t *subject)
{
    write_value(family, subject, *subject->discovery->error != '\0');
}

static void write_failures(const family_t *family, const subject_t *subject)
{
    write_value(family, subject, subject->discovery->failures);
}

static void write_success(const family_t *family, const subject_t *subject)
{
    write_value(family, subject, (apr_uint64_t)apr_time_sec(subject->discovery->succeeded));
}

static void write_error(const family_t *family, const subject_t *subject)
{
    if (*subject->discovery->error) {
        ballast_putf(family->sink, "%s{%s,error=\"%s\"} 1\n", family->name, subject->labels,
                     escape(family->sink->pool, subject->discovery->error));
    }
}

static void write_discoveries(const ballast_sink_t *sink, const apr_array_header_t *lines)
{
    write_family((family_t){sink, "ballast_discovery_members", NULL}, "gauge",
                 "Members that come from the source.", lines, write_discovered);
    write_family((family_t){sink, "ballast_discovery_failing", NULL}, "gauge",
                 "1 if the source's last refresh had an error.", lines, write_failing);
    write_family((family_t){sink, "ballast_discovery_failures_total", NULL}, "counter",
                 "Refreshes of the source that had an error.", lines, write_failures);
    write_family((family_t){sink, "ballast_discovery_last_success_timestamp_seconds", NULL},
                 "gauge", "When the source last gave a good answer; 0 if it never has.", lines,
                 write_success);
    write_family((family_t){sink, "ballast_discovery_error_info", NULL}, "gauge",
                 "The error of a failing source, as a label.", lines, write_error);
}

static void list_discoveries(apr_pool_t *pool, const char *labels,
                             const ballast_balancer_snapshot_t *balancer, apr_array_header_t *lines)
{
    for (int i = 0; i < balancer->discovery_count; i++) {
        const ballast_discovery_t *line = &balancer->discoveries[i];
        APR_ARRAY_PUSH(lines, subject_t) = (subject_t){
            apr_psprintf(pool, "%s,source=\"%s\",target=\"%s\"", labels,
                         ballast_rules_of(line->source)->name, escape(pool, line->target)),
            balancer, NULL, line};
    }
}

void ballast_write_metrics(const ballast_sink_t *sink, const ballast_snapshot_t *snapshot,
                           ballast_metrics_t extent)
{
    apr_pool_t *pool = sink->pool;
    apr_array_header_t *balancers = apr_array_make(pool, snapshot->count, sizeof(subject_t));
    apr_array_header_t *members = apr_array_make(pool, 16, sizeof(subject_t));
    apr_array_header_t *discoveries = apr_array_make(pool, 0, sizeof(subject_t));
    for (int i = 0; i < snapshot->count; i++) {
        const ballast_balancer_snapshot_t *balancer = &snapshot->balancers[i];
        const char *labels =
            apr_psprintf(pool, "vhost=\"%s\",balancer=\"%s\"", escape(pool, balancer->vhost),
                         escape(pool, balancer->name));
        APR_ARRAY_PUSH(balancers, subject_t) = (subject_t){labels, balancer, NULL, NULL};
        list_discoveries(pool, labels, balancer, discoveries);
        for (int j = 0; extent != BALLAST_NO_MEMBERS && j < balancer->count; j++) {
            const ballast_glance_t *member = &balancer->glances[j];
            APR_ARRAY_PUSH(members, subject_t) = (subject_t){
                apr_psprintf(pool, "%s,member=\"%s\"", labels, escape(pool, member->url)), balancer,
                member, NULL};
        }
    }
    write_counters(sink, ballast_balancer_counters, balancers);
    write_hedges(sink, balancers);
    write_health(sink, balancers);
    write_family((family_t){sink, "ballast_requests_waiting", NULL}, "gauge",
                 "Requests that are waiting for a member.", balancers, write_waiting);
    write_family((family_t){sink, "ballast_drift", NULL}, "gauge",
                 "Overrides, added members and removed members: what differs from the "
                 "configuration.",
                 balancers, write_drift);
    write_fleet(sink, balancers);
    write_limits(sink, balancers);
    write_groups(sink, balancers, members, extent);
    if (discoveries->nelts) {
        write_discoveries(sink, discoveries);
    }
    if (extent != BALLAST_NO_MEMBERS) {
        write_members(sink, members, extent);
    }
    if (extent == BALLAST_ALL_METRICS) {
        write_histograms(sink, "ballast_member_first_byte_seconds",
                         "Time to the first byte of the member's answer.", members);
        write_async_members(sink, members);
    }
}
