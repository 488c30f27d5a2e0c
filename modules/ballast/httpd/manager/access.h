/* Who may change what. httpd's own Require has already let the request in; these rules keep the API
 * from giving anyone more than mod_proxy_balancer's form did, and stop forged requests. */
#ifndef BALLAST_MANAGER_ACCESS_H
#define BALLAST_MANAGER_ACCESS_H

#include "httpd/manager/context.h"

/* Each returns why this request may not make such a change. The second may set `user`. */
ballast_problem_t *ballast_access_form(const ballast_manager_t *manager, const char *nonce,
                                       const char *given_nonce);
ballast_problem_t *ballast_access_api(ballast_manager_t *manager);
ballast_problem_t *ballast_access_requests(ballast_manager_t *manager); /* to see paths */
ballast_problem_t *ballast_access_membership(const ballast_manager_t *manager,
                                             const ballast_view_t *view);

/* Whether the client has authenticated or is on this machine, and so needs no growth=. */
bool ballast_access_is_trusted(const ballast_manager_t *manager);

/* Whether it is a PUT of plain text, the one change that need not be JSON. */
bool ballast_access_is_text(const request_rec *r);

#endif
