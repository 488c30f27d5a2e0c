#include "httpd/config/directives.h"

#include "core/values.h"
#include "httpd/config/fleet_line.h"
#include "httpd/config/keys.h"
#include "httpd/config/lines.h"
#include "httpd/config/lint.h"
#include "httpd/config/manager_conf.h"
#include "httpd/config/member_lines.h"
#include "httpd/config/pairs.h"
#include "httpd/config/rules.h"
#include "httpd/config/spawn_line.h"
#include "httpd/mod_proxy/settings.h"

static APR_OPTIONAL_FN_TYPE(set_worker_hc_param) * hcheck_parser;

/* "app" for "balancer://App/path"; NULL for any other URL. */
static const char *balancer_in(apr_pool_t *pool, const char *url)
{
    if (!url || ap_cstr_casecmpn(url, BALANCER_PREFIX, strlen(BALANCER_PREFIX)) != 0) {
        return NULL;
    }
    url += strlen(BALANCER_PREFIX);
    char *name = apr_pstrndup(pool, url, strcspn(url, "/"));
    ap_str_tolower(name);
    return name;
}

static const char *our_keys(apr_pool_t *pool, const ballast_fields_t *table)
{
    apr_array_header_t *names = apr_array_make(pool, table->count, sizeof(char *));
    for (int i = 0; i < table->count; i++) {
        if (table->fields[i].ours) {
            APR_ARRAY_PUSH(names, const char *) =
                apr_pstrcat(pool, names->nelts ? " " : "", table->fields[i].name, NULL);
        }
    }
    return apr_array_pstrcat(pool, names, ',');
}

static const char *check_value(apr_pool_t *pool, const ballast_fields_t *table,
                               const ballast_field_t *field, const char *value)
{
    void *scratch = apr_palloc(pool, table->size);
    ballast_values_default(pool, table, scratch);
    const ballast_problem_t *problem = ballast_value_parse(pool, field, value, scratch);
    return problem ? problem->detail : NULL;
}

static const char *take_setting(cmd_parms *cmd, void *balancer, const char *key, const char *value)
{
    apr_pool_t *pool = cmd->temp_pool;
    ballast_line_t line = {.kind = BALLAST_LINE_SET, .balancer = balancer, .value = value};
    line.table = ballast_field_named(&ballast_member_fields, key) ? &ballast_member_fields
                                                                  : &ballast_balancer_fields;
    line.field = ballast_setting_named(line.table, key);
    if (!line.field) {
        return apr_psprintf(pool, "unknown key \"%s\". The keys are %s, %s.", key,
                            our_keys(pool, &ballast_balancer_fields),
                            our_keys(pool, &ballast_member_fields));
    }
    if (line.field->transient) {
        return apr_psprintf(pool, "%s is set by ballastctl, and cannot be configured.", key);
    }
    if (!line.field->ours) {
        return apr_psprintf(pool, "%s belongs to mod_proxy. Set it with %s.", key,
                            line.table == &ballast_member_fields ? "BalancerMember" : "ProxySet");
    }
    if (line.field->uniform && !balancer) {
        return apr_psprintf(pool, "%s belongs inside <Proxy \"balancer://name\">.", key);
    }
    ballast_line_record(cmd, line);
    const char *error = check_value(pool, line.table, line.field, value);
    if (!error &&
        (strcmp(line.field->name, "hashkey") == 0 || strcmp(line.field->name, "ratekey") == 0)) {
        error = ballast_key_compile(cmd, line.field->name, value);
    } else if (!error && strcmp(line.field->name, "affinitykeyfile") == 0) {
        error = ballast_keyfile_read(cmd, value);
    }
    return error;
}

static const char *ballast_set(cmd_parms *cmd, void *config, const char *arguments)
{
    (void)config;
    const char *balancer = balancer_in(cmd->temp_pool, cmd->path);
    if (cmd->path && !balancer) {
        return "BallastSet belongs inside <Proxy \"balancer://name\">, or outside any section as "
               "the default for all balancers.";
    }
    ballast_proxy_conf_make(cmd->pool, cmd->server);
    return ballast_each_pair(cmd, arguments, take_setting, (void *)balancer);
}

typedef struct {
    const char *(*read)(cmd_parms *cmd, const char *balancer, const char *arguments);
} reader_t;

/* For a directive whose reader_t is its data. */
static const char *read_in_balancer(cmd_parms *cmd, void *config, const char *arguments)
{
    (void)config;
    const char *balancer = balancer_in(cmd->temp_pool, cmd->path);
    return balancer ? ((const reader_t *)cmd->info)->read(cmd, balancer, arguments)
                    : apr_pstrcat(cmd->pool, cmd->cmd->name,
                                  " belongs inside <Proxy \"balancer://name\">.", NULL);
}

static const char *read_spawn(cmd_parms *cmd, const char *balancer, const char *arguments)
{
    ballast_spawn_line_t *line;
    const char *command = ap_getword_conf(cmd->temp_pool, &arguments);
    const char *error = ballast_spawn_line_begin(cmd, balancer, command, &line);
    return error || !*arguments ? error
                                : ballast_each_pair(cmd, arguments, ballast_spawn_line_take, line);
}

/* mod_proxy hands every worker key that it does not know to this optional function. */
static const char *set_worker_hc_param(apr_pool_t *pool, server_rec *server, proxy_worker *worker,
                                       const char *key, const char *value, void *template)
{
    const ballast_field_t *field = ballast_field_named(&ballast_member_fields, key);
    if (!field || !field->ours) {
        bool hchecks = ap_cstr_casecmpn(key, "hc", 2) == 0;
        const char *error = hcheck_parser
                                ? hcheck_parser(pool, server, worker, key, value, template)
                                : "it needs mod_proxy_hcheck, which is not loaded";
        if (error && !hchecks) {
            error = apr_psprintf(pool, "unknown Worker parameter. Beside mod_proxy's there are %s",
                                 our_keys(pool, &ballast_member_fields));
        }
        return error ? apr_psprintf(pool, "%s=%s: %s", key, value, error) : NULL;
    }
    if (!worker || !worker->balancer) {
        return apr_psprintf(pool, "%s works only on a BalancerMember line or with BallastSet.",
                            key);
    }
    ballast_member_key_record(worker, field->name, value);
    return check_value(pool, &ballast_member_fields, field, value);
}

void ballast_directives_begin(apr_pool_t *scratch)
{
    ballast_lines_begin(scratch);
    ballast_keys_begin(ballast.pool);
    hcheck_parser = APR_RETRIEVE_OPTIONAL_FN(set_worker_hc_param);
    ballast.has_hcheck = hcheck_parser != NULL;
    APR_REGISTER_OPTIONAL_FN(set_worker_hc_param);
}

/* httpd gives a directive to every module that lists it, so mod_proxy still gets these. */
static const char *observe(cmd_parms *cmd, void *config, const char *arguments)
{
    (void)config;
    apr_pool_t *pool = cmd->temp_pool;
    bool of_member = strcmp(cmd->cmd->name, "BalancerMember") == 0;
    const char *balancer = balancer_in(pool, cmd->path);
    for (const char *previous = cmd->path; !balancer && *arguments;) {
        const char *word = ap_getword_conf(pool, &arguments);
        balancer = balancer_in(pool, word);
        if (balancer && previous && strcmp(cmd->cmd->name, "ProxyPass") == 0) {
            ballast_lint_pass(cmd, previous, word);
        }
        previous = word;
    }
    if (balancer && of_member && *arguments) {
        ballast_line_record(cmd, (ballast_line_t){.kind = BALLAST_LINE_MEMBER,
                                                  .balancer = balancer,
                                                  .value = ap_getword_conf(pool, &arguments)});
    }
    if (balancer && strcmp(cmd->cmd->name, "ProxySet") == 0) {
        ballast_line_record(cmd,
                            (ballast_line_t){.kind = BALLAST_LINE_PROXYSET, .balancer = balancer});
    }
    const char *error = NULL;
    while (balancer && !error && *arguments) {
        const char *word = ap_getword_conf(pool, &arguments);
        if (ap_cstr_casecmpn(word, "lbmethod=", strlen("lbmethod=")) == 0) {
            ballast_line_record(
                cmd, (ballast_line_t){.kind = BALLAST_LINE_METHOD, .balancer = balancer});
        }
        error = ballast_lint_parameter(cmd, word, of_member);
    }
    return error;
}

static const char *observe_persist(cmd_parms *cmd, void *config, int on)
{
    (void)config;
    ballast_line_record(cmd,
                        (ballast_line_t){.kind = BALLAST_LINE_PERSIST, .value = on ? "On" : "Off"});
    return NULL;
}

static const char *set_state_dir(cmd_parms *cmd, void *config, const char *path)
{
    (void)config;
    const char *error = ap_check_cmd_context(cmd, GLOBAL_ONLY);
    char *full = error ? NULL : ap_server_root_relative(cmd->pool, path);
    if (!full) {
        return error
                   ? error
                   : apr_psprintf(cmd->pool, "BallastStateDir: \"%s\" is not a valid path.", path);
    }

    /* With a slash at its end, the path would follow a link. */
    apr_size_t length = strlen(full);
    if (length > 1 && full[length - 1] == '/') {
        full[length - 1] = '\0';
    }
    ballast_state_dir_record(full);
    return NULL;
}

#define ANY_SECTION (RSRC_CONF | ACCESS_CONF)
#define OBSERVED "see mod_proxy"

const command_rec ballast_directives[] = {
    AP_INIT_RAW_ARGS("BallastSet", ballast_set, NULL, ANY_SECTION,
                     "key=value settings of a balancer, or the defaults for all"),
    AP_INIT_RAW_ARGS("BallastSpawn", read_in_balancer, &(reader_t){read_spawn}, ANY_SECTION,
                     "a command whose processes are the members, then key=value settings"),
    AP_INIT_RAW_ARGS("BallastDiscover", read_in_balancer, &(reader_t){ballast_discover_line_read},
                     ANY_SECTION, "dns URL, srv URL or file PATH, then key=value settings"),
    AP_INIT_RAW_ARGS("BallastMemberDefaults", read_in_balancer,
                     &(reader_t){ballast_defaults_line_read}, ANY_SECTION,
                     "BalancerMember's key=value parameters, for members that have no line"),
    AP_INIT_RAW_ARGS("BallastGroupIf", read_in_balancer, &(reader_t){ballast_group_rule_read},
                     ANY_SECTION, "a group, then the expression that sends a request to it"),
    AP_INIT_RAW_ARGS("BallastPriorityIf", read_in_balancer, &(reader_t){ballast_priority_rule_read},
                     ANY_SECTION,
                     "high or low, then the expression that gives a request that class"),
    AP_INIT_ITERATE("BallastResolver", ballast_resolver_read, NULL, RSRC_CONF,
                    "the addresses of the DNS servers that BallastDiscover asks"),
    AP_INIT_RAW_ARGS("BallastFleet", ballast_fleet_line_read, NULL, RSRC_CONF,
                     "the addresses of etcd, then name= and other key=value settings"),
    AP_INIT_RAW_ARGS("BallastManager", ballast_manager_conf_set, NULL, ANY_SECTION,
                     "scope=vhost|all, readonly=On|Off and origin=URL"),
    AP_INIT_TAKE1("BallastStateDir", set_state_dir, NULL, RSRC_CONF,
                  "the directory of the file that keeps edits under BalancerPersist On"),
    AP_INIT_RAW_ARGS("BalancerMember", observe, NULL, ANY_SECTION, OBSERVED),
    AP_INIT_RAW_ARGS("ProxySet", observe, NULL, ANY_SECTION, OBSERVED),
    AP_INIT_RAW_ARGS("ProxyPass", observe, NULL, ANY_SECTION, OBSERVED),
    AP_INIT_RAW_ARGS("ProxyPassMatch", observe, NULL, ANY_SECTION, OBSERVED),
    AP_INIT_FLAG("BalancerPersist", observe_persist, NULL, RSRC_CONF, OBSERVED),
    {0},
};
