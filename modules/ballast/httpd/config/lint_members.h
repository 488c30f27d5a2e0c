/* Warnings about probes that are bound to fail, and about members that will lack a parameter. */
#ifndef BALLAST_LINT_MEMBERS_H
#define BALLAST_LINT_MEMBERS_H

#include "httpd/mod_proxy/base.h"

/* Call it once the plan is complete. */
void ballast_lint_members(apr_pool_t *scratch);

#endif
