#include "core/fields.h"

#include "core/rates.h"
#include "core/syntax.h"
#include "core/text.h"

#include <apr_cstr.h>
#include <stddef.h>

#define SECONDS(n) (APR_USEC_PER_SEC * (n))
#define MILLISECONDS(n) (APR_INT64_C(1000) * (n))
#define DAY SECONDS(86400)

#define FIELD(structure, id, kind, default_text)                                                   \
    .name = #id, .type = BALLAST_##kind, .offset = offsetof(structure, id),                        \
    .size = sizeof(((structure *)0)->id), .initial = (default_text)
#define MEMBER(...) FIELD(ballast_member_settings_t, __VA_ARGS__)
#define BALANCER(...) FIELD(ballast_balancer_settings_t, __VA_ARGS__)

static const ballast_field_t member_fields[] = {
    {MEMBER(route, TEXT, ""), .personal = true, .form = {.name = "w_wr", .empty = ""},
     .help = "The name by which sessions stick to this member."},
    {MEMBER(redirect, TEXT, ""), .personal = true, .form = {.name = "w_rr", .empty = ""},
     .help = "The route that takes this member's sessions while it is unusable."},
    {MEMBER(loadfactor, FACTOR, "1"), .personal = true, .metric = "ballast_member_loadfactor",
     .min = 1, .max = 10000, .form = {.name = "w_lf", .min = 100},
     .help = "The member's share, relative to the others."},
    {MEMBER(lbset, COUNT, "0"), .personal = true, .max = 99, .form = {.name = "w_ls", .empty = "0"},
     .help = "A set is used only while no lower set has a usable member."},
    {MEMBER(group, TEXT, ""), .personal = true, .ours = true, .tidy = ballast_tidy_group,
     .syntax = "none, or a name of at most 31 letters, digits, dots, hyphens and underscores that "
               "begins with a letter or digit",
     .help = "The group that the member belongs to, such as `blue` or `canary`."},
    {MEMBER(draining, FLAG, "Off"), .personal = true, .metric = "ballast_member_draining",
     .form = {.name = "w_status_N", .empty = "0"},
     .help = "Takes only requests with its sticky route."},
    {MEMBER(disabled, FLAG, "Off"), .personal = true, .metric = "ballast_member_disabled",
     .form = {.name = "w_status_D", .empty = "0"},
     .help = "Takes no requests. Turning this off also clears an error state."},
    {MEMBER(stopped, FLAG, "Off"), .personal = true, .metric = "ballast_member_stopped",
     .form = {.name = "w_status_S", .empty = "0"}, .help = "Takes no requests and is not checked."},
    {MEMBER(standby, FLAG, "Off"), .personal = true, .form = {.name = "w_status_H", .empty = "0"},
     .help = "Used only while nothing else in its set is usable."},
    {MEMBER(spare, FLAG, "Off"), .personal = true, .form = {.name = "w_status_R", .empty = "0"},
     .help = "Stands in for one unusable or draining member of its set."},
    {MEMBER(ignoreerrors, FLAG, "Off"), .personal = true,
     .form = {.name = "w_status_I", .empty = "0"}, .help = "Failed requests never take it out."},
    {MEMBER(retry, DURATION, "auto"), .max = DAY,
     .help = "Time out after a failure. With auto: `ejecttime`, or 60s after `failonstatus` and "
             "`failontimeout`."},
    {MEMBER(maxbusy, COUNT, "0"), .metric = "ballast_member_maxbusy", .max = 1000000, .ours = true,
     .help = "Most requests in flight on the member, over all processes; 0 for no limit."},
    {MEMBER(maxstreams, COUNT, "0"), .max = 1000000, .ours = true,
     .help = "Under `async`, most tunnels and event streams on the member, which then do not count "
             "towards `maxbusy`; 0 for no limit of their own."},
    {MEMBER(streamtimeout, DURATION, "0"), .max = 7 * DAY, .ours = true,
     .help = "Under `async`, how long a tunnel or event stream may be silent; 0 for as long as any "
             "answer."},
    {MEMBER(slowstart, DURATION, "0"), .max = DAY, .ours = true,
     .help = "Time over which a new or returning member's share ramps up."},
    {MEMBER(probe, TEXT, ""), .ours = true, .tidy = ballast_tidy_probe,
     .syntax = "none, tcp, grpc, grpc:SERVICE, or a path that starts with / and has at most 127 "
               "bytes and no spaces",
     .help = "What to ask the member, in its own protocol, to see whether it is well."},
    {MEMBER(probeinterval, DURATION, "2s"), .min = MILLISECONDS(50), .max = DAY, .ours = true,
     .help = "Time from the start of one probe to the next."},
    {MEMBER(probetimeout, DURATION, "1s"), .min = MILLISECONDS(10), .max = SECONDS(300),
     .ours = true, .help = "Time that a whole probe may take."},
    {MEMBER(probepasses, COUNT, "1"), .min = 1, .max = 1000, .ours = true,
     .help = "Passed probes in a row that bring the member back."},
    {MEMBER(probefails, COUNT, "2"), .min = 1, .max = 1000, .ours = true,
     .help = "Failed probes in a row that take the member down."},
    {MEMBER(probefirst, FLAG, "Off"), .ours = true,
     .help = "A new member gets no requests until a probe has passed. On for discovered members."},
    {MEMBER(probehost, TEXT, ""), .ours = true, .tidy = ballast_tidy_host,
     .syntax = "a host name of at most 255 bytes, with or without a port",
     .help = "A probe's Host, and over TLS the name that it asks for and checks; if empty, the "
             "member's."},
    {MEMBER(probeport, COUNT, "0"), .max = 65535, .ours = true,
     .help = "The port that is probed; 0 for the member's."},
    {MEMBER(probescheme, TEXT, ""), .ours = true, .tidy = ballast_tidy_scheme,
     .syntax = "http, https, h2c, h2, ajp, fcgi, scgi or uwsgi",
     .help = "The protocol of a probe; if empty, the member's."},
    {MEMBER(probestatus, TEXT, "200-399"), .ours = true, .tidy = ballast_tidy_ranges,
     .syntax = "statuses and ranges from 200 to 599, such as 200-299,401, in at most 63 bytes",
     .help = "The statuses that pass a probe."},
    {MEMBER(probebody, TEXT, ""), .ours = true,
     .help = "Text that the first 16 KB of a probe's answer must contain."},
    {MEMBER(probedrain, TEXT, ""), .ours = true, .tidy = ballast_tidy_ranges_or_none,
     .syntax = "none, or statuses and ranges from 200 to 599, in at most 31 bytes",
     .help = "The statuses by which a probed member asks for its own sessions only."},
    {MEMBER(hcmethod, TEXT, "NONE"), .tidy = ballast_tidy_upper, .form = {.name = "w_hm"},
     .help = "How mod_proxy_hcheck checks the member."},
    {MEMBER(hcinterval, DURATION, "30s"), .min = MILLISECONDS(100), .max = DAY,
     .form = {.name = "w_hi", .unit = "ms"}, .help = "Time between mod_proxy_hcheck's checks."},
    {MEMBER(hcpasses, COUNT, "1"), .min = 1, .max = 1000000, .form = {.name = "w_hp"},
     .help = "Passed checks that bring the member back."},
    {MEMBER(hcfails, COUNT, "1"), .min = 1, .max = 1000000, .form = {.name = "w_hf"},
     .help = "Failed checks that take the member out."},
    {MEMBER(hcuri, TEXT, ""), .tidy = ballast_tidy_uri,
     .syntax = "a path of at most 63 bytes, without spaces", .form = {.name = "w_hu", .empty = ""},
     .help = "The path that mod_proxy_hcheck asks for."},
    {MEMBER(hcexpr, TEXT, ""), .form = {.name = "w_he", .empty = ""},
     .help = "The `ProxyHCExpr` that judges the answer."},
};

static const ballast_field_t balancer_fields[] = {
    {BALANCER(lbmethod, TEXT, "byrequests"), .form = {.name = "b_lbm"},
     .help = "The method that ranks the members."},
    {BALANCER(stickysession, TEXT, ""), .tidy = ballast_tidy_session_names,
     .syntax = "NAME or COOKIE|PARAMETER, each of at most 63 bytes", .form = {.name = "b_ss"},
     .help = "The cookie and URL parameter that carry a session's route."},
    {BALANCER(stickysessionsep, TEXT, "."), .tidy = ballast_tidy_separator,
     .syntax = "one character, or Off",
     .help = "What stands between a session's id and its route."},
    {BALANCER(scolonpathdelim, FLAG, "Off"),
     .help = "A semicolon ends a session parameter in the query too."},
    {BALANCER(nofailover, FLAG, "Off"), .form = {.name = "b_sforce", .empty = "0"},
     .help = "A session whose member is unusable gets 503 instead of another member."},
    {BALANCER(timeout, DURATION, "0"), .max = SECONDS(7200),
     .form = {.name = "b_tmo", .empty = "0"},
     .help = "How long a request waits while no member is usable; replaces `queuetimeout`."},
    {BALANCER(maxattempts, COUNT, "auto"), .max = 99, .form = {.name = "b_max", .empty = "0"},
     .help = "Further members tried after failed connects. With auto: all of them."},
    {BALANCER(forcerecovery, FLAG, "On"),
     .help = "While every member is in error, try them without waiting for `retry`."},
    {BALANCER(failonstatus, TEXT, ""), .tidy = ballast_tidy_statuses,
     .syntax = "HTTP statuses separated by commas",
     .help = "Statuses that take the member down at once."},
    {BALANCER(failontimeout, FLAG, "Off"), .help = "A timeout takes the member down at once."},
    {BALANCER(retryon, TEXT, "connect,reset,timeout,502,503,504"), .ours = true,
     .tidy = ballast_tidy_failures,
     .syntax = "none, or any of connect, reset, timeout and statuses from 400 to 599, separated by "
               "commas",
     .help = "What sends a request to another member; `failonstatus` adds to it."},
    {BALANCER(retrymax, COUNT, "1"), .max = 10, .ours = true,
     .help = "Retries of a request that was already sent."},
    {BALANCER(retrybudget, PERCENT, "20%"), .max = 1000, .ours = true,
     .help = "Most retries in ten seconds, as a share of the requests in them, plus 100."},
    {BALANCER(replaylimit, SIZE, "64k"), .max = 64 << 20, .ours = true,
     .help = "The largest request body that is kept for a retry."},
    {BALANCER(ejectafter, COUNT, "5"), .max = 1000000, .ours = true,
     .help = "Failed attempts in a row that eject a member; 0 turns all ejection off."},
    {BALANCER(ejectmax, PERCENT, "50%"), .max = 100, .ours = true,
     .help = "Most of an lbset's active members that may be ejected."},
    {BALANCER(ejecttime, DURATION, "1s"), .min = MILLISECONDS(1), .max = DAY, .ours = true,
     .help = "A failing member's first time out; it doubles up to 60s."},
    {BALANCER(maxqueue, COUNT, "auto"), .max = 1000000, .ours = true,
     .help = "Most requests that wait for a member. With auto: a quarter of MaxRequestWorkers, "
             "or 10,000 under `async`."},
    {BALANCER(queuetimeout, DURATION, "10s"), .max = SECONDS(7200), .ours = true,
     .help = "How long a request waits for a member that is at `maxbusy`."},
    {BALANCER(overflow, FLAG, "Off"), .ours = true,
     .help = "While every active member is at `maxbusy`, new requests go to a hot standby instead "
             "of waiting."},
    {BALANCER(clientlimit, COUNT, "0"), .max = 1000000, .ours = true,
     .help = "Most requests in flight from one client address; 0 for no limit."},
    {BALANCER(ratelimit, TEXT, ""), .ours = true, .tidy = ballast_tidy_rate,
     .syntax = "none, or 1 to 1000000 requests with /s, /m or /h, such as 20/s",
     .help = "Most requests from one `ratekey`, on this server."},
    {BALANCER(rateburst, COUNT, "auto"), .min = 1, .max = 1000000, .ours = true,
     .help = "Requests that may come at once under `ratelimit`. With auto: one second's worth."},
    {BALANCER(ratekey, TEXT, ""), .ours = true, .fixed = true,
     .help = "The string expression that `ratelimit` counts by; if empty, the client's address, or "
             "its /64 for IPv6."},
    {BALANCER(ratedryrun, FLAG, "Off"), .ours = true,
     .help = "Requests over `ratelimit` are counted and logged, but served."},
    {BALANCER(split, TEXT, ""), .ours = true, .uniform = true, .tidy = ballast_tidy_split,
     .explain = ballast_explain_split,
     .syntax = "none, or groups with shares that add up to 100, such as stable:95,canary:5",
     .help =
         "Each group's share of the new requests, in percent. `*` stands for all other members."},
    {BALANCER(closedgroups, TEXT, ""), .ours = true, .uniform = true,
     .tidy = ballast_tidy_group_list, .explain = ballast_explain_group_list,
     .syntax = "none, or at most 8 groups separated by commas",
     .help = "Groups that only `BallastGroupIf` reaches."},
    {BALANCER(async, FLAG, "Off"), .ours = true, .fixed = true,
     .help = "Requests to HTTP members wait without holding a thread, on the event MPM."},
    {BALANCER(hedge, PERCENT, "0"), .max = 100, .ours = true,
     .help = "Under `async`, most extra requests that go to a second member while the first is "
             "silent, as a share of all. A GET may then run twice."},
    {BALANCER(hedgeafter, DURATION, "auto"), .min = MILLISECONDS(1), .max = SECONDS(7200),
     .ours = true,
     .help = "The silence after which a request is hedged. With auto: the one that `hedge` of "
             "recent requests exceed."},
    {BALANCER(hashkey, TEXT, ""), .ours = true, .fixed = true,
     .help = "The string expression that `byhash` hashes; if empty, the host and the path."},
    {BALANCER(hashbound, FACTOR, "1.25"), .or_zero = true, .min = 100, .max = 10000, .ours = true,
     .help = "Under `byhash`, a member's most requests in flight, relative to the mean; 0 for no "
             "bound."},
    {BALANCER(affinitycookie, TEXT, ""), .ours = true, .tidy = ballast_tidy_cookie_name,
     .syntax = "none, or a name of at most 63 letters, digits, dots, hyphens and underscores",
     .help = "The name of a cookie that the balancer sets and signs, to keep a client with its "
             "member."},
    {BALANCER(affinitysamesite, TEXT, "Lax"), .ours = true, .tidy = ballast_tidy_same_site,
     .syntax = "Lax, Strict or None",
     .help = "That cookie's SameSite attribute. None also makes it Secure."},
    {BALANCER(affinitykeyfile, TEXT, ""), .ours = true, .fixed = true,
     .help = "A file with the key for that cookie, to share between servers; if empty, a generated "
             "key."},
    {BALANCER(keeprequests, FLAG, "On"), .ours = true,
     .help = "The last failed and the slowest requests are kept, with their paths, for those who "
             "may edit."},
    {BALANCER(rolling, TEXT, ""), .transient = true,
     .help = "How far an unfinished rolling restart has come. It begins with a member's id."},
    {BALANCER(rollout, TEXT, ""), .transient = true, .internal = true,
     .help = "The record of the last rollout; see rollout.h."},
};

_Static_assert(BALLAST_COUNT_OF(member_fields) <= BALLAST_MAX_FIELDS, "one bit for each field");
_Static_assert(BALLAST_COUNT_OF(balancer_fields) <= BALLAST_MAX_FIELDS, "one bit for each field");

const ballast_fields_t ballast_member_fields = {member_fields, BALLAST_COUNT_OF(member_fields),
                                                sizeof(ballast_member_settings_t)};
const ballast_fields_t ballast_balancer_fields = {
    balancer_fields, BALLAST_COUNT_OF(balancer_fields), sizeof(ballast_balancer_settings_t)};

const ballast_field_t *ballast_field_named(const ballast_fields_t *table, const char *name)
{
    for (int i = 0; i < table->count; i++) {
        if (apr_cstr_casecmp(table->fields[i].name, name) == 0) {
            return &table->fields[i];
        }
    }
    return NULL;
}

const ballast_field_t *ballast_setting_named(const ballast_fields_t *table, const char *name)
{
    const ballast_field_t *field = ballast_field_named(table, name);
    return field && !field->internal ? field : NULL;
}

ballast_field_set_t ballast_internal_fields(void)
{
    ballast_field_set_t set = 0;
    for (int i = 0; i < BALLAST_COUNT_OF(balancer_fields); i++) {
        set |= (ballast_field_set_t)balancer_fields[i].internal << i;
    }
    return set;
}

ballast_field_set_t ballast_field_bit(const ballast_fields_t *table, const ballast_field_t *field)
{
    return (ballast_field_set_t)1 << (field - table->fields);
}

ballast_field_set_t ballast_personal_fields(void)
{
    ballast_field_set_t set = 0;
    for (int i = 0; i < BALLAST_COUNT_OF(member_fields); i++) {
        set |= (ballast_field_set_t)member_fields[i].personal << i;
    }
    return set;
}

const apr_interval_time_t ballast_bucket_bounds[BALLAST_BUCKETS] = {
    1000,   2500,   5000,    10000,   25000,   50000,    100000,
    250000, 500000, 1000000, 2500000, 5000000, 10000000, 30000000};

int ballast_bucket_of(apr_interval_time_t time)
{
    int bucket = 0;
    while (bucket < BALLAST_BUCKETS && time > ballast_bucket_bounds[bucket]) {
        bucket++;
    }
    return bucket;
}

#define OF_MEMBER(id) #id, offsetof(ballast_member_counters_t, id)
#define OF_BALANCER(id) #id, offsetof(ballast_balancer_counters_t, id)

const ballast_counter_t ballast_member_counters[] = {
    {OF_MEMBER(elected), "ballast_member_elected_total", "Attempts given to the member."},
    {OF_MEMBER(sticky), "ballast_member_sticky_total", "Attempts that followed a session's route."},
    {OF_MEMBER(failed), "ballast_member_failed_total", "Attempts that the member never answered."},
    {OF_MEMBER(ejections), "ballast_member_ejections_total", "Times that the member was ejected."},
    {OF_MEMBER(sent), "ballast_member_sent_bytes_total", "Bytes sent to the member."},
    {OF_MEMBER(received), "ballast_member_received_bytes_total", "Bytes received from the member."},
    {OF_MEMBER(probespassed), "ballast_member_probes_passed_total", "Probes that it passed."},
    {OF_MEMBER(probesfailed), "ballast_member_probes_failed_total", "Probes that it failed."},
    {0},
};

const ballast_counter_t ballast_balancer_counters[] = {
    {OF_BALANCER(requests), "ballast_requests_total", "Requests that came to the balancer."},
    {OF_BALANCER(failed), "ballast_requests_failed_total",
     "Requests whose clients got a 5xx or a broken-off answer."},
    {OF_BALANCER(failovers), "ballast_failovers_total", "Moves after a failed connect."},
    {OF_BALANCER(retries), "ballast_retries_total", "Requests sent again, to another member."},
    {OF_BALANCER(retriesdenied), "ballast_retries_denied_total",
     "Retries that retrybudget stopped."},
    {OF_BALANCER(retriesfutile), "ballast_retries_futile_total",
     "Retries left out because recent ones had not helped."},
    {OF_BALANCER(reconnects), "ballast_reconnects_total",
     "Requests sent again to the same member, after a reused connection had closed."},
    {OF_BALANCER(clientlimited), "ballast_client_limited_total",
     "Requests refused under clientlimit."},
    {OF_BALANCER(queued), "ballast_queued_total", "Requests that had to wait for a member."},
    {OF_BALANCER(refused), "ballast_refused_total", "Requests that were given no member."},
    {0},
};

const ballast_counter_t ballast_hedge_counters[] = {
    {OF_BALANCER(hedges), "ballast_hedges_total",
     "Requests sent to a second member while the first was silent."},
    {OF_BALANCER(hedgeswon), "ballast_hedges_won_total", "Hedges that were answered first."},
    {0},
};

const ballast_counter_t ballast_rate_counters[] = {
    {OF_BALANCER(ratelimited), "ballast_rate_limited_total", "Requests refused under ratelimit."},
    {OF_BALANCER(ratewouldlimit), "ballast_rate_would_limit_total",
     "Requests over ratelimit that ratedryrun let through."},
    {0},
};

const char *const ballast_priority_names[BALLAST_PRIORITIES] = {"low", "normal", "high"};

apr_uint64_t ballast_counter_value(const ballast_counter_t *counter, const void *counters)
{
    return *(const apr_uint64_t *)((const char *)counters + counter->offset);
}
