#include "httpd/config/rules.h"

#include "core/groups.h"
#include "httpd/config/lines.h"
#include "httpd/config/plan.h"
#include "httpd/members/defaults.h"

static const char *read_condition(cmd_parms *cmd, const char *balancer, const char *arguments,
                                  ballast_rule_t rule)
{
    const char *expression = ap_getword_conf(cmd->pool, &arguments);
    if (!*expression || *arguments) {
        return apr_psprintf(cmd->pool, "%s takes %s, and then one expression in quotes.",
                            cmd->cmd->name, rule.group ? "a group" : "high or low");
    }
    const char *error = NULL;
    rule.condition = ap_expr_parse_cmd(cmd, expression, AP_EXPR_FLAG_DONT_VARY, &error, NULL);
    if (error) {
        return apr_psprintf(cmd->pool, "%s: \"%s\" is no valid expression: %s.", cmd->cmd->name,
                            expression, error);
    }
    ballast_line_record(cmd, (ballast_line_t){BALLAST_LINE_RULE, .balancer = balancer,
                                              .value = cmd->cmd->name,
                                              .data = apr_pmemdup(cmd->pool, &rule, sizeof rule)});
    return NULL;
}

const char *ballast_group_rule_read(cmd_parms *cmd, const char *balancer, const char *arguments)
{
    const char *group = ap_getword_conf(cmd->pool, &arguments);
    ballast_split_t list = ballast_group_list_read(group);
    if (list.count != 1 || strcmp(list.parts->group, group) != 0) {
        return apr_psprintf(cmd->pool,
                            "BallastGroupIf takes a group and then an expression, and \"%s\" is no "
                            "name of a group.",
                            group);
    }
    return read_condition(cmd, balancer, arguments,
                          (ballast_rule_t){.group = group, .group_id = ballast_group_id(group)});
}

const char *ballast_priority_rule_read(cmd_parms *cmd, const char *balancer, const char *arguments)
{
    const char *word = ap_getword_conf(cmd->temp_pool, &arguments);
    bool is_high = ap_cstr_casecmp(word, "high") == 0;
    if (!is_high && ap_cstr_casecmp(word, "low") != 0) {
        return apr_psprintf(cmd->pool,
                            "BallastPriorityIf: the class must be high or low, not \"%s\".", word);
    }
    return read_condition(cmd, balancer, arguments,
                          (ballast_rule_t){.priority = is_high ? BALLAST_HIGH : BALLAST_LOW});
}

/* A file may bring members of any group. */
static bool may_have_group(const ballast_local_balancer_t *local, const char *group)
{
    const ballast_balancer_plan_t *plan = &local->plan;
    bool found =
        strcmp(group, BALLAST_OTHERS) == 0 || strcmp(group, plan->member_defaults.group) == 0;
    for (int i = 0; !found && i < plan->member_count; i++) {
        found = strcmp(plan->members[i].settings.group, group) == 0;
    }
    for (int i = 0; !found && i < plan->discovery_count; i++) {
        const ballast_discover_line_t *line = (const ballast_discover_line_t *)plan->discoveries[i];
        found = line->plan.source == BALLAST_SOURCE_FILE ||
                strcmp(line->defaults.settings.group, group) == 0;
    }
    return found;
}

static void warn_if_unknown(const ballast_local_balancer_t *local, const char *what,
                            const char *group)
{
    if (!may_have_group(local, group)) {
        ballast_warn("%s: %s names the group \"%s\", which no configured member has. Check its "
                     "spelling, unless such members are added later.",
                     BALLAST_LABEL(&local->plan), what, group);
    }
}

static const char *check_groups(const ballast_local_balancer_t *local)
{
    ballast_split_t split = ballast_split_read(local->plan.settings.split);
    for (int i = 0; i < split.count; i++) {
        if (!may_have_group(local, split.parts[i].group)) {
            return apr_psprintf(ballast.pool,
                                "%s: split names the group \"%s\", which no member has. Give one "
                                "group=%s, or correct the name.",
                                BALLAST_LABEL(&local->plan), split.parts[i].group,
                                split.parts[i].group);
        }
    }
    ballast_split_t closed = ballast_group_list_read(local->plan.settings.closedgroups);
    for (int i = 0; i < closed.count; i++) {
        warn_if_unknown(local, "closedgroups", closed.parts[i].group);
    }
    return NULL;
}

static void add_rules(ballast_view_t *view, const server_rec *server)
{
    const apr_array_header_t *lines = ballast_lines_of(server, view->local->plan.name);
    for (int i = 0; i < lines->nelts; i++) {
        const ballast_line_t *line = &APR_ARRAY_IDX(lines, i, ballast_line_t);
        if (line->kind == BALLAST_LINE_RULE) {
            const ballast_rule_t *rule = line->data;
            view->rules = view->rules ? view->rules : apr_array_make(ballast.pool, 1, sizeof *rule);
            APR_ARRAY_PUSH(view->rules, ballast_rule_t) = *rule;
            view->local->plan.has_priorities |= !rule->group;
            view->local->plan.has_group_rules |= rule->group != NULL;
        }
    }
}

/* A virtual host's own rules come before those that it inherits. */
static void resolve_balancer(apr_pool_t *scratch, const ballast_local_balancer_t *local)
{
    for (int i = 0; i < local->servers->nelts; i++) {
        const server_rec *server = APR_ARRAY_IDX(local->servers, i, server_rec *);
        ballast_view_t *view = ballast_view_named(scratch, server, local->plan.name);
        if (view && view->local == local && !view->rules) {
            add_rules(view, server);
            if (server != local->server) {
                add_rules(view, local->server);
            }
        }
    }
}

const char *ballast_rules_resolve(apr_pool_t *scratch)
{
    const apr_array_header_t *lines = ballast_lines();
    bool has_rules = false;
    for (int i = 0; i < lines->nelts; i++) {
        const ballast_line_t *line = &APR_ARRAY_IDX(lines, i, ballast_line_t);
        if (line->kind != BALLAST_LINE_RULE) {
            continue;
        }
        const ballast_view_t *view = ballast_view_named(scratch, line->server, line->balancer);
        const ballast_rule_t *rule = line->data;
        if (!view) {
            return apr_psprintf(
                ballast.pool, "%s on %s: there is no balancer://%s. Check the name of the section.",
                line->value, line->where, line->balancer);
        }
        if (rule->group) {
            warn_if_unknown(view->local, line->value, rule->group);
        }
        has_rules = true;
    }
    const char *error = NULL;
    for (int i = 0; !error && i < ballast.locals->nelts; i++) {
        const ballast_local_balancer_t *local =
            APR_ARRAY_IDX(ballast.locals, i, ballast_local_balancer_t *);
        if (has_rules) {
            resolve_balancer(scratch, local);
        }
        error = check_groups(local);
    }
    return error;
}
