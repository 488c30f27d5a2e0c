#include "rig.h"

#include "core/text.h"
#include "core/values.h"

#include <apr_shm.h>
#include <stdio.h>
#include <stdlib.h>

rig_t rig;

static apr_time_t now(void)
{
    return rig.now;
}

static void count_event(const ballast_event_t *event)
{
    (void)event;
    rig.events++;
}

static void ignore_kept(const ballast_balancer_plan_t *balancer, const char *member,
                        const char *what)
{
    (void)balancer;
    (void)member;
    (void)what;
}

ballast_plan_t rig_whole_plan(void)
{
    static ballast_balancer_plan_t *balancers[] = {&rig.plan, &rig.second};
    return (ballast_plan_t){rig.pool, balancers, rig.second.name ? 2 : 1, NULL, ignore_kept, false};
}

bool rig_reload(void)
{
    ballast_plan_t plan = rig_whole_plan();
    return ballast_configure(rig.board, &plan);
}

static ballast_balancer_plan_t plan_balancer(const char *name, int count)
{
    ballast_balancer_plan_t plan = {.vhost = "main",
                                    .name = name,
                                    .nonce = "00000000-0000-0000-0000-000000000001",
                                    .secret = "00000000-0000-0000-0000-000000000002",
                                    .keeping = BALLAST_KEEP_IN_MEMORY,
                                    .member_count = count};
    ballast_values_default(rig.pool, &ballast_balancer_fields, &plan.settings);
    ballast_values_default(rig.pool, &ballast_member_fields, &plan.member_defaults);
    plan.members = apr_pcalloc(rig.pool, (apr_size_t)count * sizeof *plan.members);
    for (int i = 0; i < count; i++) {
        plan.members[i].url = apr_psprintf(rig.pool, "m%d", i);
        plan.members[i].settings = plan.member_defaults;
        BALLAST_COPY(plan.members[i].settings.route, plan.members[i].url);
    }
    return plan;
}

void rig_add_second(int count)
{
    rig.second = plan_balancer("second", count);
    rig_reload();
}

ballast_board_t *rig_board_create(const ballast_capacity_t *capacity)
{
    static const ballast_host_t host = {.now = now, .calendar = now, .on_event = count_event};
    apr_shm_t *segment;
    if (apr_shm_create(&segment, ballast_board_size(capacity), NULL, rig.pool) != APR_SUCCESS) {
        abort();
    }
    return ballast_board_open(rig.pool, apr_shm_baseaddr_get(segment), capacity, &host);
}

void rig_start(int count, const ballast_lbmethod_t *method)
{
    if (rig.pool) {
        apr_pool_destroy(rig.pool);
    } else if (apr_initialize() != APR_SUCCESS || atexit(apr_terminate) != 0) {
        abort();
    }
    rig = (rig_t){.method = method, .now = apr_time_from_sec(1000), .seed = 1};
    apr_pool_create(&rig.pool, NULL);
    rig.plan = plan_balancer("app", count);

    ballast_plan_t plan = rig_whole_plan();
    ballast_capacity_t capacity = {.leases = 2048};
    ballast_plan_capacity(&plan, NULL, &capacity);
    rig.board = rig_board_create(&capacity);
    rig.board->threads = 400;
    ballast_board_format(rig.board);
    rig_reload();
    rig.roster = &rig.board->rosters[rig.plan.ref.slot];
}

ballast_member_t *rig_member(int index)
{
    return &rig.board->members[rig.plan.members[index].ref.slot];
}

int rig_index(const ballast_member_t *member)
{
    return (int)strtol(member->url + 1, NULL, 10);
}

ballast_change_t rig_change(int member, const char *name, const char *value)
{
    return (ballast_change_t){
        .action = BALLAST_SET,
        .balancer = BALLAST_NAME_OF(&rig.plan),
        .member = member < 0 ? NULL : apr_psprintf(rig.pool, "m%d", member),
        .field = name ? ballast_field_named(
                            member < 0 ? &ballast_balancer_fields : &ballast_member_fields, name)
                      : NULL,
        .value = value,
    };
}

ballast_problem_t *rig_submit(ballast_change_t change)
{
    ballast_edit_t *edit = ballast_edit_create(rig.pool, "test", "");
    ballast_edit_push(edit, change);
    return ballast_edit_submit(rig.board, edit);
}

void rig_set(int member, const char *name, const char *value)
{
    const ballast_problem_t *problem = rig_submit(rig_change(member, name, value));
    if (problem) {
        fprintf(stderr, "%s\n", problem->detail);
        abort();
    }
}

ballast_reservation_t rig_reservation(const char *route)
{
    ballast_reservation_t reservation = {
        .roster = rig.roster,
        .generation = rig.plan.ref.generation,
        .criteria = {.settings = &rig.roster->balancer->live, .method = rig.method},
    };
    if (route) {
        reservation.criteria.session.claims = apr_pmemdup(
            rig.pool, &(ballast_claim_t){route, "ID", "", true}, sizeof(ballast_claim_t));
        reservation.criteria.session.count = 1;
    }
    return reservation;
}

void rig_release(ballast_reservation_t *reservation, ballast_verdict_t verdict)
{
    static const int statuses[BALLAST_CONDEMNED + 1] = {
        [BALLAST_ANSWERED] = 200, [BALLAST_ERRED] = 500};
    static const ballast_result_t results[BALLAST_CONDEMNED + 1] = {
        [BALLAST_ANSWERED] = BALLAST_RESULT_ANSWERED,
        [BALLAST_ERRED] = BALLAST_RESULT_ERROR,
        [BALLAST_FAILED] = BALLAST_RESULT_TIMEOUT,
        [BALLAST_DROPS_ALL] = BALLAST_RESULT_RESET_AGAIN,
        [BALLAST_UNREACHABLE] = BALLAST_RESULT_NO_CONNECTION,
        [BALLAST_CONDEMNED] = BALLAST_RESULT_TIMEOUT,
    };
    ballast_release(reservation, &(ballast_outcome_t){.result = results[verdict],
                                                      .verdict = verdict,
                                                      .reason = "told to",
                                                      .status = statuses[verdict],
                                                      .latency = rig.now - reservation->started,
                                                      .received = 1000});
}

int rig_request(const char *route, ballast_verdict_t verdict)
{
    ballast_reservation_t reservation = rig_reservation(route);
    reservation.impatient = true;
    if (ballast_acquire(&reservation) != BALLAST_GRANTED) {
        return -1;
    }
    rig_release(&reservation, verdict);
    return rig_index(reservation.decision.member);
}

int rig_rounds(int usual)
{
    const char *factor = getenv("BALLAST_ROUNDS");
    return factor ? usual * (int)strtol(factor, NULL, 10) : usual;
}

apr_uint32_t rig_random(apr_uint32_t bound)
{
    return (apr_uint32_t)(ballast_mix(rig.seed++) % bound);
}

double rig_uniform(void)
{
    return ((double)(ballast_mix(rig.seed++) >> 11) + 0.5) / 0x1p53;
}
