/* Splits and rate limits, on the fake clock. */
#include "check.h"
#include "rig.h"

#include "core/admission.h"
#include "core/text.h"

#include <string.h>

static const ballast_lbmethod_t *const methods[] = {&ballast_byrequests, &ballast_bytraffic,
                                                    &ballast_bybusyness, &ballast_least_load,
                                                    &ballast_byhash};

/* The first `small` members are of the group a, the next of b, and the others of none. */
static void start_groups(int count, int small, const ballast_lbmethod_t *method)
{
    rig_start(count, method);
    for (int i = 0; i <= small; i++) {
        rig_set(i, "group", i < small ? "a" : "b");
    }
}

TEST(any_run_of_a_round_has_the_exact_shares_under_every_method)
{
    for (int m = 0; m < BALLAST_COUNT_OF(methods); m++) {
        start_groups(200, 3, methods[m]);
        rig_set(-1, "split", "a:70,b:0.5,*:29.5");
        for (int skipped = 0; skipped < 3; skipped++) {
            int counts[3] = {0};
            for (int i = 0; i < 200; i++) {
                int member = rig_request(NULL, BALLAST_ANSWERED);
                counts[(member >= 3) + (member > 3)]++;
            }
            assert_true(counts[0] == 140 && counts[1] == 1 && counts[2] == 59);
            rig_request(NULL, BALLAST_ANSWERED);
        }
    }
}

TEST(large_groups_each_take_their_own_turns)
{
    enum { EACH = 100 };
    int counts[2 * EACH + 1] = {0};
    start_groups(2 * EACH + 1, EACH, &ballast_byrequests);
    rig_set(-1, "split", "a:50,b:0,*:50");
    for (int i = 0; i < 4 * EACH; i++) {
        counts[rig_request(NULL, BALLAST_ANSWERED)]++;
    }
    for (int i = 0; i <= 2 * EACH; i++) {
        assert_int_equal(counts[i], i == EACH ? 0 : 2);
    }
}

TEST(requests_that_waited_before_the_split_are_dealt_by_it)
{
    enum { WAITERS = 20 };
    static ballast_reservation_t requests[1 + WAITERS];
    start_groups(2, 1, &ballast_byrequests);
    rig_set(0, "maxbusy", "1");
    rig_set(-1, "maxqueue", "100");
    rig_set(-1, "closedgroups", "b");
    for (int i = 0; i <= WAITERS; i++) {
        requests[i] = rig_reservation(NULL);
        requests[i].parks = true;
        assert_int_equal(ballast_acquire(&requests[i]), i ? BALLAST_WAIT : BALLAST_GRANTED);
    }
    ballast_edit_t *edit = ballast_edit_create(rig.pool, "test", "");
    ballast_edit_push(edit, rig_change(-1, "closedgroups", "none"));
    ballast_edit_push(edit, rig_change(-1, "split", "a:90,b:10"));
    assert_null(ballast_edit_submit(rig.board, edit));
    for (int i = 1; i <= WAITERS; i++) {
        ballast_acquire(&requests[i]);
    }
    assert_int_equal(rig_member(1)->candidate.busy, 2);
}

TEST(a_split_is_tidied_or_refused_with_its_fault)
{
    static const char *const cases[][2] = {
        {" a : 95% , b:5.00 ", "a:95,b:5"}, {"a:99.9 b:0.10", "a:99.9,b:0.1"}, {"None", ""}};
    static const char *const faults[][2] = {
        {"a:95,b:10", "add up to 105"},    {"a:95,b", "\"b\" has no share"},
        {"a:-5,b:105", "\"a:-5\" has no"}, {"a:50,a:50", "twice"},
        {"a=100", "no valid name"},        {"a:99.999,b:0.001", "two decimals"},
        {"a:4294967396", "from 0 to 100"}, {"a:92,b:1,c:1,d:1,e:1,f:1,g:1,h:1,i:1", "more than 8"}};
    start_groups(3, 1, &ballast_byrequests);
    for (int i = 0; i < BALLAST_COUNT_OF(cases); i++) {
        rig_set(-1, "split", cases[i][0]);
        assert_string_equal(rig.roster->balancer->live.split, cases[i][1]);
    }
    for (int i = 0; i < BALLAST_COUNT_OF(faults); i++) {
        const ballast_problem_t *problem = rig_submit(rig_change(-1, "split", faults[i][0]));
        assert_true(problem && strstr(problem->detail, faults[i][1]));
    }
}

static apr_interval_time_t charge(int key)
{
    ballast_reservation_t reservation = rig_reservation(NULL);
    return ballast_charge_rate(&reservation, &key, sizeof key);
}

TEST(a_rate_allows_its_burst_and_then_its_pace)
{
    rig_start(1, &ballast_byrequests);
    rig_set(-1, "ratelimit", "30/s");
    int allowed = 0;
    for (int i = 0; i <= 10001; i++, rig.now += MS(1)) {
        allowed += !charge(1);
    }
    assert_int_equal(allowed, 30 + 300);

    rig_set(-1, "ratelimit", "2/m");
    assert_int_equal(charge(1), 0);
    assert_int_equal(charge(1), MS(30000));
    rig.now += MS(30000);
    assert_int_equal(charge(1), 0);
}

TEST(a_million_keys_limit_no_quiet_client_and_free_no_loud_one)
{
    enum { QUIET = -1, LOUD = -2 };
    rig_start(1, &ballast_byrequests);
    rig_set(-1, "ratelimit", "1/h");
    rig_set(-1, "rateburst", "10");
    int loud = 0;
    for (int i = 0; i < 11; i++) {
        loud += !charge(LOUD);
    }
    for (int key = 0; key < 1000000; key++, rig.now += 50) {
        assert_int_equal(charge(key), 0);
        if (key % 100000 == 0) {
            assert_int_equal(charge(QUIET), 0);
            loud += !charge(LOUD);
        }
    }
    assert_int_equal(loud, 10);
}

RUN_TESTS(cmocka_unit_test(any_run_of_a_round_has_the_exact_shares_under_every_method),
          cmocka_unit_test(large_groups_each_take_their_own_turns),
          cmocka_unit_test(requests_that_waited_before_the_split_are_dealt_by_it),
          cmocka_unit_test(a_split_is_tidied_or_refused_with_its_fault),
          cmocka_unit_test(a_rate_allows_its_burst_and_then_its_pace),
          cmocka_unit_test(a_million_keys_limit_no_quiet_client_and_free_no_loud_one))
