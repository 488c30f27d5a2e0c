/* An edit on its way through etcd.
 *
 * The balancer's document is read and applied, the edit is rehearsed on top of it, and the amended
 * document is written on condition that nobody has written another. So racing edits are each
 * checked against the state that they really change. Each write has an id, by which a later read
 * tells whether one whose answer was lost has been made. */
#ifndef BALLAST_FLEET_SUBMIT_H
#define BALLAST_FLEET_SUBMIT_H

#include "core/edit/edit.h"

/* Applies what etcd has at this moment, so that a request can name what another server has just
 * added. A failure is left for the edit to find. */
void ballast_fleet_catch_up(apr_pool_t *pool);

/* When it returns NULL, etcd has the edit and this server has applied it. After any problem but
 * BALLAST_UNCERTAIN, it will never apply. */
ballast_problem_t *ballast_fleet_submit(const ballast_edit_t *edit);

/* Edits this server alone. Dropping an override brings back the fleet's value, and so needs etcd.
 */
ballast_problem_t *ballast_fleet_submit_locally(ballast_edit_t *edit);

#endif
