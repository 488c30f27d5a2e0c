/* Seeded random histories of requests, failures, edits, reloads and deaths. After every step the
 * scoreboard must agree with this file's own account of who holds and who waits. */
#include "check.h"
#include "rig.h"

#include "core/text.h"
#include "core/upkeep.h"

#include <string.h>

#define MEMBERS 6
#define CLIENTS 40
#define PROCESSES 4
#define MOST_WAITING 12
#define STEPS 3000
#define SEEDS 60

typedef struct {
    ballast_reservation_t reservation;
    pid_t process;
    bool running; /* it knows that it holds a member */
} client_t;

static client_t clients[CLIENTS];
static apr_uint32_t busy_before[MEMBERS];
static int ejections_seen;
static apr_uint64_t grants, waits;

static void ask(client_t *client)
{
    rig.board->pid = client->process;
    ballast_lease_status_t status = ballast_acquire(&client->reservation);
    client->running = status == BALLAST_GRANTED;
    grants += client->running;
    waits += status == BALLAST_WAIT;
    assert_true((status == BALLAST_REFUSED) == (client->reservation.lease == NULL));
}

static void step_client(client_t *client)
{
    static const ballast_verdict_t verdicts[] = {
        BALLAST_ANSWERED, BALLAST_ANSWERED, BALLAST_ANSWERED,  BALLAST_ERRED,
        BALLAST_FAILED,   BALLAST_FAILED,   BALLAST_NO_VERDICT};
    if (!client->reservation.lease) {
        client->reservation =
            rig_reservation(rig_random(3) ? NULL : rig.plan.members[rig_random(MEMBERS)].url);
        client->process = (pid_t)(100 + rig_random(PROCESSES));
        ask(client);
    } else if (!client->running && rig_random(5)) {
        ask(client);
    } else if (!client->running) {
        ballast_abandon(&client->reservation);
    } else if (client->reservation.lease->unanswered && !rig_random(4)) {
        ballast_answer_begins(&client->reservation,
                              &(ballast_outcome_t){.result = BALLAST_RESULT_ANSWERED,
                                                   .verdict = BALLAST_ANSWERED,
                                                   .status = 200});
    } else {
        rig_release(&client->reservation, rig_random(40)
                                              ? verdicts[rig_random(BALLAST_COUNT_OF(verdicts))]
                                              : BALLAST_UNREACHABLE);
    }
}

static void edit_a_member(void)
{
    static const char *const flags[] = {"draining", "disabled", "standby", "spare", "lbset"};
    int member = (int)rig_random(MEMBERS);
    ballast_change_t change =
        rig_change(member, flags[rig_random(BALLAST_COUNT_OF(flags))], rig_random(4) ? "0" : "1");
    switch (rig_random(8)) {
    case 0:
        change.action = BALLAST_REMOVE;
        break;
    case 1:
    case 2:
    case 3:
        change.action = BALLAST_ADD;
        break;
    case 4:
        change = rig_change(member, "maxbusy", apr_itoa(rig.pool, 1 + (int)rig_random(4)));
        break;
    default:
        break;
    }
    const ballast_problem_t *problem = rig_submit(change);
    assert_true(!problem || problem->kind == BALLAST_NOT_FOUND ||
                problem->kind == BALLAST_CONFLICT);
}

/* It may die holding the lock, with the counts in any state. */
static void kill_a_process(void)
{
    pid_t victim = (pid_t)(100 + rig_random(PROCESSES));
    if (rig_random(2)) {
        ballast_lock(&rig.roster->balancer->lock, victim, (ballast_patience_t){0});
        rig_member((int)rig_random(MEMBERS))->candidate.busy++;
        rig.roster->balancer->waiting++;
    }
    ballast_board_forget(rig.board, victim);
    for (int i = 0; i < CLIENTS; i++) {
        clients[i].reservation.lease =
            clients[i].process == victim ? NULL : clients[i].reservation.lease;
    }
    rig.now += BALLAST_UPKEEP_EVERY;
    assert_true(ballast_upkeep(rig.board));
}

static void check_that_no_waiter_could_go(const ballast_lease_t *lease)
{
    const ballast_member_t *own = ballast_member_at(rig.board, lease->member);
    if (own) {
        assert_false(ballast_member_has_room(own) && ballast_member_keeps_sessions(own, rig.now));
    }
    for (int i = 0; !own && i < rig.roster->open.count; i++) {
        assert_false(ballast_member_has_room(ballast_member_of(rig.roster->open.candidates[i])));
    }
}

static void check_member(int index, apr_uint32_t held, apr_uint32_t unanswered)
{
    const ballast_member_t *member = rig_member(index);
    assert_int_equal(member->candidate.busy, held);
    assert_int_equal(member->candidate.unanswered, unanswered);
    assert_true(unanswered || !member->candidate.unanswered_since);
    assert_true(member->health.trials <= held);
    if (held > busy_before[index]) {
        assert_true(held <= member->live.maxbusy);
        assert_true(ballast_member_in_service(member));
    }
    busy_before[index] = held;
}

static void check_invariants(void)
{
    apr_uint32_t held[MEMBERS] = {0};
    apr_uint32_t unanswered[MEMBERS] = {0};
    apr_uint32_t waiting = 0;
    apr_uint32_t leases = 0;
    ballast_roster_lock(rig.roster, rig.now);
    for (int i = 0; i < CLIENTS; i++) {
        const ballast_lease_t *lease = clients[i].reservation.lease;
        leases += lease != NULL;
        if (lease && lease->state == BALLAST_LEASE_HELD) {
            held[rig_index(&rig.board->members[lease->member])]++;
            unanswered[rig_index(&rig.board->members[lease->member])] += lease->unanswered;
        } else if (lease) {
            assert_true(lease->state == BALLAST_LEASE_WAITING && !clients[i].running);
            check_that_no_waiter_could_go(lease);
            waiting++;
        }
    }
    assert_int_equal(rig.roster->balancer->waiting, waiting);
    assert_int_equal(rig.roster->balancer->busy, leases - waiting);
    assert_true(waiting <= MOST_WAITING);
    for (apr_uint32_t slot = 0; slot < ballast_lease_slots(rig.board); slot++) {
        leases -= rig.board->leases[slot].owner != 0;
    }
    assert_int_equal(leases, 0);

    int ejected = 0;
    for (int i = 0; i < MEMBERS; i++) {
        check_member(i, held[i], unanswered[i]);
        ejected += rig_member(i)->health.fault == BALLAST_FAULT_EJECTED &&
                   ballast_member_in_service(rig_member(i)) && !rig_member(i)->live.draining;
    }
    ejections_seen += ejected;
    ballast_roster_unlock(rig.roster);
}

static void take_a_step(void)
{
    apr_uint32_t choice = rig_random(200);
    if (choice < 170) {
        step_client(&clients[rig_random(CLIENTS)]);
    } else if (choice < 180) {
        edit_a_member();
    } else if (choice < 197) {
        rig.now += BALLAST_UPKEEP_EVERY + rig_random(MS(400));
        assert_true(ballast_upkeep(rig.board));
    } else if (choice < 198) {
        assert_true(rig_reload());
    } else {
        kill_a_process();
    }
}

static void run_history(apr_uint64_t seed, const ballast_lbmethod_t *method)
{
    rig_start(MEMBERS, method);
    rig.seed = seed << 32;
    memset(clients, 0, sizeof clients);
    memset(busy_before, 0, sizeof busy_before);
    for (int i = 0; i < MEMBERS; i++) {
        rig.plan.members[i].settings.maxbusy = 3;
        rig.plan.members[i].settings.slowstart = (apr_int64_t)(seed % 2) * MS(3000);
    }
    rig.plan.settings.maxqueue = MOST_WAITING;
    rig.plan.settings.ejectafter = 2;
    rig.plan.settings.timeout = (apr_int64_t)(seed % 3) * MS(2000);
    rig.plan.settings.forcerecovery = seed % 4 != 0;
    rig_reload();
    for (int step = 0; step < STEPS; step++) {
        take_a_step();
        check_invariants();
    }
}

TEST(every_lease_is_returned_once_no_limit_is_passed_and_no_waiter_is_lost)
{
    const ballast_lbmethod_t *methods[] = {&ballast_byrequests, &ballast_bytraffic,
                                           &ballast_bybusyness, &ballast_least_load,
                                           &ballast_byhash};
    for (apr_uint64_t seed = 1; seed <= SEEDS; seed++) {
        run_history(seed, methods[seed % BALLAST_COUNT_OF(methods)]);
    }

    /* The histories must have reached the states that they are about. */
    assert_true(grants > 10000 && waits > 10000 && ejections_seen > 10000);
}

TEST(no_history_of_failures_ejects_past_ejectmax)
{
    for (int percent = 0; percent <= 100; percent += 25) {
        int most = 0;
        rig_start(8, &ballast_byrequests);
        rig.plan.settings.ejectmax = percent;
        rig_reload();
        for (int step = 0; step < 5000; step++) {
            rig.now += rig_random(MS(20));
            rig_request(NULL, rig_random(10) ? BALLAST_FAILED : BALLAST_ANSWERED);
            int ejected = 0;
            for (int i = 0; i < 8; i++) {
                ejected += ballast_member_state(rig_member(i), rig.now) == BALLAST_EJECTED;
            }
            most = ejected > most ? ejected : most;
        }
        assert_int_equal(most, 8 * percent / 100);
    }
}

RUN_TESTS(cmocka_unit_test(every_lease_is_returned_once_no_limit_is_passed_and_no_waiter_is_lost),
          cmocka_unit_test(no_history_of_failures_ejects_past_ejectmax))
