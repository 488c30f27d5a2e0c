/* Everything that a child's threads do to core at once. Under ThreadSanitizer this checks the rules
 * at the top of scoreboard.h. */
#include "check.h"
#include "rig.h"

#include "core/admission.h"
#include "core/edit/draft.h"
#include "core/snapshot.h"
#include "core/text.h"
#include "core/upkeep.h"

#include <pthread.h>
#include <sched.h>
#include <string.h>

#define REQUESTERS 6
#define MAXBUSY 2

static const ballast_lbmethod_t *const methods[] = {&ballast_byrequests, &ballast_bytraffic,
                                                    &ballast_bybusyness, &ballast_least_load,
                                                    &ballast_byhash};
static ballast_balancer_plan_t *const plans[] = {&rig.plan, &rig.second};

static atomic_bool editing;
static atomic_int granted, waited, strays, overfull;

static ballast_reservation_t reservation_for(const ballast_balancer_plan_t *plan)
{
    return (ballast_reservation_t){
        .roster = &rig.board->rosters[plan->ref.slot],
        .generation = plan->ref.generation,
        .criteria = {.settings = &plan->settings,
                     .method = methods[rig_random(BALLAST_COUNT_OF(methods))],
                     .key = rig_random(100)}};
}

static void attempt(ballast_reservation_t *reservation, const ballast_balancer_plan_t *plan)
{
    const ballast_member_t *member = reservation->decision.member;
    ballast_roster_lock(reservation->roster, rig.now);
    strays += member->balancer != plan->ref.slot;
    overfull += member->candidate.busy > MAXBUSY;
    ballast_roster_unlock(reservation->roster);
    granted++;

    sched_yield();
    if (rig_random(2)) {
        ballast_answer_begins(reservation, &(ballast_outcome_t){BALLAST_RESULT_ANSWERED,
                                                                BALLAST_ANSWERED, .status = 200});
    }
    rig_release(reservation, rig_random(20) ? BALLAST_ANSWERED : BALLAST_UNREACHABLE);
    if (!rig_random(20)) {
        ballast_blame(reservation, BALLAST_FAILED, "told to");
    }
}

static void *request(void *unused)
{
    while (editing) {
        const ballast_balancer_plan_t *plan = plans[rig_random(2)];
        ballast_reservation_t reservation = reservation_for(plan);
        ballast_lease_t *admission = ballast_admit(&reservation, "client");
        ballast_lease_status_t status = admission ? ballast_acquire(&reservation) : BALLAST_REFUSED;
        while (status == BALLAST_WAIT && rig_random(10)) {
            waited++;
            ballast_await(&reservation, MS(1));
            status = ballast_acquire(&reservation);
        }
        if (status == BALLAST_WAIT) {
            ballast_abandon(&reservation);
        } else if (status == BALLAST_GRANTED) {
            attempt(&reservation, plan);
        }
        if (admission) {
            ballast_dismiss(&reservation, admission);
        }
    }
    return unused;
}

static void *keep_up_and_watch(void *unused)
{
    apr_pool_t *pool;
    apr_pool_create_unmanaged(&pool);
    while (editing) {
        rig.now += MS(200);
        ballast_upkeep(rig.board);
        ballast_snapshot(pool, rig.board, (ballast_ref_t[]){rig.plan.ref, rig.second.ref}, 2,
                         BALLAST_COPIES);
        ballast_events_since(pool, rig.board, 0);
        apr_pool_clear(pool);
    }
    apr_pool_destroy(pool);
    return unused;
}

/* The same few slots pass from one balancer to the other, and some edits are refused halfway. */
static void edit_at_random(apr_pool_t *pool)
{
    static const char *const settings[][2] = {
        {"loadfactor", "3"}, {"loadfactor", NULL}, {"draining", "On"}, {"draining", NULL},
        {"slowstart", "1s"}, {"route", "other"},   {"disabled", NULL}, {"lbset", "too high"}};
    const char *const *setting = settings[rig_random(BALLAST_COUNT_OF(settings))];
    ballast_edit_t *edit = ballast_edit_create(pool, "test", "");
    const ballast_balancer_plan_t *plan = plans[rig_random(2)];
    ballast_change_t change = {.action = rig_random(2) ? BALLAST_ADD : BALLAST_REMOVE,
                               .balancer = BALLAST_NAME_OF(plan),
                               .member = "extra"};
    ballast_edit_push(edit, change);
    change.action = BALLAST_SET;
    change.member = "m0";
    change.field = ballast_field_named(&ballast_member_fields, setting[0]);
    change.value = setting[1];
    ballast_edit_push(edit, change);
    edit->keep_one_usable = rig_random(2);
    ballast_edit_submit(rig.board, edit);
}

static void start_limited_balancers(void)
{
    rig_start(2, NULL);
    rig_add_second(1);
    for (int i = 0; i < BALLAST_COUNT_OF(plans); i++) {
        plans[i]->settings.clientlimit = REQUESTERS - 1;
        plans[i]->member_defaults.maxbusy = MAXBUSY;
        for (int j = 0; j < plans[i]->member_count; j++) {
            plans[i]->members[j].settings.maxbusy = 1;
        }
    }
    rig_reload();
}

TEST(requests_edits_upkeep_and_snapshots_share_the_scoreboard)
{
    pthread_t threads[REQUESTERS + 1];
    apr_pool_t *pool;
    start_limited_balancers();
    apr_pool_create(&pool, rig.pool);
    editing = true;
    for (int i = 0; i <= REQUESTERS; i++) {
        assert_int_equal(pthread_create(&threads[i], NULL, i ? request : keep_up_and_watch, NULL),
                         0);
    }
    for (int i = 0; i < rig_rounds(3000) || granted < rig_rounds(10000) || !waited; i++) {
        edit_at_random(pool);
        apr_pool_clear(pool);
    }
    editing = false;
    for (int i = 0; i <= REQUESTERS; i++) {
        pthread_join(threads[i], NULL);
    }

    assert_int_equal(strays, 0);
    assert_int_equal(overfull, 0);
    for (int i = 0; i < BALLAST_COUNT_OF(plans); i++) {
        assert_int_equal(rig.board->balancers[plans[i]->ref.slot].busy, 0);
        assert_int_equal(rig.board->balancers[plans[i]->ref.slot].waiting, 0);
    }
    for (apr_uint32_t slot = 0; slot < ballast_lease_slots(rig.board); slot++) {
        assert_int_equal(rig.board->leases[slot].owner, 0);
    }
}

RUN_TESTS(cmocka_unit_test(requests_edits_upkeep_and_snapshots_share_the_scoreboard))
