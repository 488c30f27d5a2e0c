/* Finding configurations that load, but do not mean what they seem to. Those that
 * mod_proxy_balancer accepts get only a warning. */
#ifndef BALLAST_LINT_H
#define BALLAST_LINT_H

#include "httpd/mod_proxy/base.h"

/* One key=value about a balancer, on a line that mod_proxy is about to parse. Returns an error only
 * where mod_proxy would give a vaguer one. */
const char *ballast_lint_parameter(const cmd_parms *cmd, const char *word, bool of_member);

/* A ProxyPass from `path` to the balancer URL `url`. */
void ballast_lint_pass(const cmd_parms *cmd, const char *path, const char *url);

/* After ballast_plan_build(). */
void ballast_lint_plan(apr_pool_t *scratch);

#endif
