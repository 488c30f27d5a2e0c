/* Adding members, for the form and the API. */
#ifndef BALLAST_MANAGER_ADDITION_H
#define BALLAST_MANAGER_ADDITION_H

#include "httpd/manager/context.h"

/* Pushes the addition of a member, if this client may make it, and sets `*url` to its proper
 * spelling. `balancer` is from ballast_manager_snapshot(). */
ballast_problem_t *ballast_manager_add(const ballast_manager_t *manager,
                                       const ballast_balancer_snapshot_t *balancer,
                                       const char **url, ballast_edit_t *edit);

/* Pushes the change that makes a list, as formats/member_list.h has it, the whole set of members
 * that the manager has added. */
ballast_problem_t *ballast_manager_declare(const ballast_manager_t *manager,
                                           const ballast_balancer_snapshot_t *balancer,
                                           const ballast_buffer_t *list, ballast_edit_t *edit);

#endif
