/* BallastGroupIf and BallastPriorityIf, and the check of the groups that a configuration names. */
#ifndef BALLAST_CONFIG_RULES_H
#define BALLAST_CONFIG_RULES_H

#include "httpd/mod_proxy/base.h"

#include "core/fields.h"

#include <ap_expr.h>

typedef struct {
    const ap_expr_info_t *condition;
    const char *group; /* NULL in a rule that gives a priority */
    apr_uint64_t group_id;
    ballast_priority_t priority;
} ballast_rule_t;

/* Each returns an error or NULL. */
const char *ballast_group_rule_read(cmd_parms *cmd, const char *balancer, const char *arguments);
const char *ballast_priority_rule_read(cmd_parms *cmd, const char *balancer, const char *arguments);

/* Gives the views their rules, once the members' lines are resolved. */
const char *ballast_rules_resolve(apr_pool_t *scratch);

#endif
