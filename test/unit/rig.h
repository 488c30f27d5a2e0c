/* A scoreboard in private memory with a clock that moves only when told, for tests of core. */
#ifndef BALLAST_TEST_RIG_H
#define BALLAST_TEST_RIG_H

#include "core/board.h"
#include "core/edit/configure.h"
#include "core/edit/edit.h"
#include "core/events.h"
#include "core/lease.h"
#include "core/state.h"
#include "methods/methods.h"

#define MS(n) ((apr_interval_time_t)(n)*1000)

typedef struct {
    apr_pool_t *pool;
    ballast_board_t *board;
    ballast_roster_t *roster;
    ballast_balancer_plan_t plan, second; /* the second has no name until it is added */
    const ballast_lbmethod_t *method;
    _Atomic apr_time_t now;
    _Atomic apr_uint64_t seed;
    atomic_int events;
} rig_t;

extern rig_t rig;

/* Starts afresh with one balancer of `count` members, whose URLs and routes are m0, m1 and so on.
 * The scoreboard is shared with any process that is forked later. */
void rig_start(int count, const ballast_lbmethod_t *method);

/* Zeroed, and not formatted. */
ballast_board_t *rig_board_create(const ballast_capacity_t *capacity);

/* Reloads with a second balancer, whose members are named like the first one's. */
void rig_add_second(int count);

/* The balancers as ballast_configure() takes them. */
ballast_plan_t rig_whole_plan(void);

/* Applies them again, as a reload does. */
bool rig_reload(void);

ballast_member_t *rig_member(int index);
int rig_index(const ballast_member_t *member);

/* One change through the edit path. A member of -1 means the balancer. */
ballast_change_t rig_change(int member, const char *name, const char *value);
ballast_problem_t *rig_submit(ballast_change_t change);

/* The same, but aborts if it is refused. */
void rig_set(int member, const char *name, const char *value);

/* A reservation for a new request, with this route if it is not NULL. */
ballast_reservation_t rig_reservation(const char *route);

void rig_release(ballast_reservation_t *reservation, ballast_verdict_t verdict);

/* One whole request that ends with `verdict`. Returns its member's index, or -1 if it had none. */
int rig_request(const char *route, ballast_verdict_t verdict);

/* A test's usual number of rounds, times the variable BALLAST_ROUNDS. */
int rig_rounds(int usual);

/* From rig.seed: a number below `bound`, and one from 0 to 1. */
apr_uint32_t rig_random(apr_uint32_t bound);
double rig_uniform(void);

#endif
