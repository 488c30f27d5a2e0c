#include "httpd/config/member_lines.h"

#include "core/syntax.h"
#include "core/text.h"
#include "core/values.h"
#include "httpd/config/lines.h"
#include "httpd/config/lint.h"
#include "httpd/config/pairs.h"
#include "httpd/config/plan.h"
#include "httpd/members/defaults.h"
#include "httpd/members/url.h"
#include "httpd/mod_proxy/parameters.h"
#include "httpd/mod_proxy/settings.h"

#include <arpa/inet.h>
#include <stddef.h>

#define DAY apr_time_from_sec(86400)
#define TIMING(id, default_text)                                                                   \
    .name = #id, .type = BALLAST_DURATION, .offset = offsetof(ballast_discover_line_t, id),        \
    .initial = (default_text), .max = DAY

static const ballast_field_t timings[] = {
    {TIMING(refresh, "auto"), .min = 100000},
    {TIMING(hold, "10s")},
    {TIMING(linger, "0")},
    {TIMING(emptyhold, "60s")},
};
static const ballast_fields_t timing_table = {timings, BALLAST_COUNT_OF(timings),
                                              sizeof(ballast_discover_line_t)};

typedef struct {
    apr_table_t *parameters;
    ballast_discover_line_t *line; /* NULL for BallastMemberDefaults */
} reading_t;

static const char *take_pair(cmd_parms *cmd, void *context, const char *key, const char *value)
{
    reading_t *reading = context;
    const ballast_field_t *timing = reading->line ? ballast_field_named(&timing_table, key) : NULL;
    if (timing) {
        const ballast_problem_t *problem =
            ballast_value_parse(cmd->pool, timing, value, reading->line);
        return problem ? problem->detail : NULL;
    }
    if (reading->line && ap_cstr_casecmp(key, "scheme") == 0) {
        char *scheme = apr_pstrdup(cmd->pool, value);
        ap_str_tolower(scheme);
        reading->line->scheme = scheme;
        return reading->line->plan.source == BALLAST_SOURCE_FILE
                   ? NULL
                   : "scheme= is only for a file. A URL has its own.";
    }
    apr_table_setn(reading->parameters, key, value);
    return ballast_lint_parameter(cmd, apr_pstrcat(cmd->temp_pool, key, "=", value, NULL), true);
}

/* A key that gives the usual value still overrules the layers below. status= and hctemplate= show
 * only in what they change. */
static ballast_field_set_t given_by(apr_pool_t *pool, const apr_table_t *parameters,
                                    const ballast_member_settings_t *settings)
{
    const ballast_fields_t *table = &ballast_member_fields;
    ballast_member_settings_t usual;
    ballast_values_default(pool, table, &usual);
    ballast_field_set_t given = ballast_values_differing(table, settings, &usual);
    for (int i = 0; i < table->count; i++) {
        given |= (ballast_field_set_t)(apr_table_get(parameters, table->fields[i].name) != NULL)
                 << i;
    }
    return given;
}

static const char *read_pairs(cmd_parms *cmd, const char *arguments, ballast_discover_line_t *line,
                              ballast_defaults_t *defaults)
{
    reading_t reading = {apr_table_make(cmd->temp_pool, 8), line};
    const char *error =
        line && !*arguments ? NULL : ballast_each_pair(cmd, arguments, take_pair, &reading);
    proxy_worker *worker;
    if (error) {
        return error;
    }
    if ((error = ballast_parse_parameters(cmd, reading.parameters, &worker))) {
        return apr_pstrcat(cmd->pool, cmd->cmd->name, ": ", error,
                           line && strstr(error, "unknown")
                               ? "; and this line has refresh, hold, linger, emptyhold and scheme"
                               : "",
                           NULL);
    }
    ballast_values_default(cmd->temp_pool, &ballast_member_fields, &defaults->settings);
    ballast_read_member(cmd->temp_pool, worker, &defaults->settings);
    defaults->given = given_by(cmd->temp_pool, reading.parameters, &defaults->settings);
    defaults->connection = ballast_read_connection(worker->s);
    return NULL;
}

const char *ballast_defaults_line_read(cmd_parms *cmd, const char *balancer, const char *arguments)
{
    ballast_defaults_t *defaults = apr_palloc(cmd->pool, sizeof *defaults);
    ballast_line_record(
        cmd, (ballast_line_t){BALLAST_LINE_DEFAULTS, .balancer = balancer, .data = defaults});
    const char *error = ballast_balancer_define(cmd->pool, cmd->server, balancer);
    return error ? error : read_pairs(cmd, arguments, NULL, defaults);
}

static bool is_address(int family, const char *text)
{
    struct in6_addr bytes;
    return inet_pton(family, text, &bytes) == 1;
}

static const char *read_url(apr_pool_t *pool, ballast_discover_line_t *line)
{
    apr_uri_t uri;
    bool is_srv = line->plan.source == BALLAST_SOURCE_SRV;
    if (apr_uri_parse(pool, line->plan.target, &uri) != APR_SUCCESS || !uri.scheme ||
        !uri.hostname || !*uri.hostname || uri.user || uri.query || uri.fragment) {
        return is_srv ? "it must be scheme://name[/path], such as http://_web._tcp.app.example"
                      : "it must be scheme://name[:port][/path], such as http://app.example:8080";
    }
    if (strchr(uri.hostname, ':') || is_address(AF_INET, uri.hostname)) {
        return "it has an address, which needs no lookup. Use BalancerMember";
    }
    if (!ballast_tidy_host(uri.hostname) || strlen(uri.hostname) >= BALLAST_HOST_SIZE - 1 ||
        *uri.hostname == '.' || strstr(uri.hostname, "..")) {
        return "its host is no name that DNS can have";
    }
    ap_str_tolower(uri.scheme);
    ap_str_tolower(uri.hostname);
    line->scheme = uri.scheme;
    line->host = uri.hostname;
    line->port = uri.port_str && *uri.port_str ? apr_pstrcat(pool, ":", uri.port_str, NULL) : "";
    line->path = uri.path ? uri.path : "";
    return is_srv && *line->port ? "SRV records give the port, so leave it out" : NULL;
}

static const char *read_target(cmd_parms *cmd, const char *kind, const char *target,
                               ballast_discover_line_t *line)
{
    ballast_discovery_plan_t *plan = &line->plan;
    plan->source = BALLAST_SOURCE_DNS;
    while (plan->source < BALLAST_SOURCES &&
           ap_cstr_casecmp(kind, ballast_rules_of(plan->source)->name) != 0) {
        plan->source++;
    }
    if (plan->source == BALLAST_SOURCES || !*target) {
        return "BallastDiscover takes dns URL, srv URL or file PATH, and then key=value settings.";
    }
    bool is_file = plan->source == BALLAST_SOURCE_FILE;
    plan->target = is_file ? ap_server_root_relative(cmd->pool, target) : target;
    const char *error = NULL;
    if (!plan->target || strlen(plan->target) >= BALLAST_URL_SIZE ||
        !ballast_text_is_printable(plan->target)) {
        error = apr_psprintf(cmd->pool, "it must be printable text of at most %d bytes",
                             BALLAST_URL_SIZE - 1);
    } else if (!is_file) {
        error = read_url(cmd->pool, line);
    }
    if (error) {
        return apr_psprintf(cmd->pool, "BallastDiscover %s \"%.500s\": %s.", kind, target, error);
    }
    line->label =
        apr_pstrcat(cmd->pool, ballast_rules_of(plan->source)->name, " ", plan->target, NULL);
    plan->id = ballast_hash(line->label);
    line->hold = is_file ? 0 : line->hold;
    return NULL;
}

const char *ballast_discover_line_read(cmd_parms *cmd, const char *balancer, const char *arguments)
{
    ballast_discover_line_t *line = apr_palloc(cmd->pool, sizeof *line);
    ballast_values_default(cmd->temp_pool, &timing_table, line);
    line->scheme = "http";
    ballast_line_record(
        cmd, (ballast_line_t){BALLAST_LINE_DISCOVER, .balancer = balancer, .data = line});
    const char *kind = ap_getword_conf(cmd->pool, &arguments);
    const char *error = read_target(cmd, kind, ap_getword_conf(cmd->pool, &arguments), line);
    error = error ? error : ballast_balancer_define(cmd->pool, cmd->server, balancer);
    return error ? error : read_pairs(cmd, arguments, line, &line->defaults);
}

const char *ballast_resolver_read(cmd_parms *cmd, void *config, const char *address)
{
    (void)config;
    char *host = apr_pstrdup(cmd->pool, address);
    char *scope = NULL;
    apr_port_t port = 0;
    const char *error = ap_check_cmd_context(cmd, GLOBAL_ONLY);
    if (error) {
        return error;
    }
    if (!is_address(AF_INET6, address) &&
        (apr_parse_addr_port(&host, &scope, &port, address, cmd->pool) != APR_SUCCESS || !host ||
         scope || !(is_address(AF_INET, host) || is_address(AF_INET6, host)))) {
        return apr_psprintf(
            cmd->pool,
            "BallastResolver: \"%s\" is no IP address with or without a port, such as "
            "127.0.0.1:8600 or [::1]:53.",
            address);
    }
    APR_ARRAY_PUSH(ballast.resolvers, const char *) =
        apr_psprintf(cmd->pool, strchr(host, ':') ? "[%s]:%d" : "%s:%d", host, port ? port : 53);
    return NULL;
}

static const char *attach_discovery(apr_pool_t *scratch, ballast_local_balancer_t *local,
                                    ballast_discover_line_t *line)
{
    ballast_balancer_plan_t *plan = &local->plan;
    for (int i = 0; i < plan->discovery_count; i++) {
        if (plan->discoveries[i]->id == line->plan.id) {
            return "the balancer has this source already.";
        }
    }
    if (plan->discovery_count == BALLAST_MAX_DISCOVERIES) {
        return "a balancer may have at most " APR_STRINGIFY(
            BALLAST_MAX_DISCOVERIES) " of these lines.";
    }
    line->local = local;
    line->index = plan->discovery_count;
    plan->discoveries[plan->discovery_count++] = &line->plan;
    APR_ARRAY_PUSH(ballast.discover_lines, ballast_discover_line_t *) = line;

    /* A file need not use http, though that is what a bare host:port in it would mean. */
    if (!line->host && strcmp(line->scheme, "http") == 0) {
        return NULL;
    }
    const char *url =
        line->host ? line->plan.target : apr_pstrcat(scratch, line->scheme, "://host:1", NULL);
    const ballast_problem_t *problem =
        ballast_url_check(scratch, ballast_spellings_create(scratch, local, NULL), &url);
    return problem ? problem->detail : NULL;
}

static const char *attach(apr_pool_t *scratch, const ballast_line_t *line)
{
    const ballast_view_t *view = ballast_view_named(scratch, line->server, line->balancer);
    if (!view || view->local->server != line->server) {
        return "all virtual hosts share a balancer's members. Put it where the balancer is "
               "defined.";
    }
    ballast_local_balancer_t *local = view->local;
    if (line->kind == BALLAST_LINE_DISCOVER) {
        return attach_discovery(scratch, local, line->data);
    }
    if (local->defaults) {
        ballast_defaults_overlay(local->defaults, line->data);
    } else {
        local->defaults = line->data;
    }
    return NULL;
}

const char *ballast_member_lines_resolve(apr_pool_t *scratch)
{
    const apr_array_header_t *lines = ballast_lines();
    for (int i = 0; i < lines->nelts; i++) {
        const ballast_line_t *line = &APR_ARRAY_IDX(lines, i, ballast_line_t);
        const char *error =
            line->data && line->kind != BALLAST_LINE_RULE ? attach(scratch, line) : NULL;
        if (error) {
            return apr_psprintf(ballast.pool, "%s on %s: %s",
                                line->kind == BALLAST_LINE_DISCOVER ? "BallastDiscover"
                                                                    : "BallastMemberDefaults",
                                line->where, error);
        }
    }
    for (int i = 0; i < ballast.locals->nelts; i++) {
        ballast_defaults_settle(APR_ARRAY_IDX(ballast.locals, i, ballast_local_balancer_t *));
    }
    return NULL;
}
