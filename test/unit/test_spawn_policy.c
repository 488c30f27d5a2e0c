/* When processes are started, replaced and stopped. */
#include "check.h"
#include "spawn/policy.h"

#include <string.h>

#define NOW apr_time_from_sec(1000)
#define IDLE apr_time_from_sec(60)

typedef struct {
    ballast_orders_t orders;
    char after[16];
} result_t;

/* A letter for each process: Ready, Idle, Starting, Failing or Outdated; in lower case a
 * relief; and at the end "-" for each that is leaving. The result has "-" for those that are to go.
 */
static result_t decide(int least, int most, int waiting, int maxbusy, const char *letters)
{
    ballast_process_t processes[15];
    int count = (int)strcspn(letters, "-");
    int leaving = (int)strlen(letters) - count;
    for (int i = 0; i < count; i++) {
        char letter = letters[i];
        processes[i] =
            (ballast_process_t){.phase = strchr("Ss", letter)   ? BALLAST_STARTING
                                         : strchr("Ff", letter) ? BALLAST_FAILING
                                                                : BALLAST_READY,
                                .outdated = letter == 'O',
                                .relieves = letter >= 'a',
                                .last_used = letter == 'I' ? NOW - IDLE : NOW - IDLE + 1};
    }
    result_t result = {
        ballast_decide(&(ballast_bounds_t){least, most, IDLE, 0},
                       &(ballast_demand_t){(apr_uint32_t)waiting, maxbusy, NOW, leaving}, processes,
                       count),
        ""};
    for (int i = 0; i < count; i++) {
        result.after[i] = (char)(processes[i].retire ? '-' : letters[i]);
    }
    return result;
}

TEST(minprocs_start_unasked)
{
    assert_int_equal(decide(0, 4, 0, 1, "").orders.more, 0);
    assert_int_equal(decide(3, 4, 0, 1, "S").orders.more, 2);
}

TEST(waiters_start_as_many_as_they_need_up_to_maxprocs)
{
    assert_int_equal(decide(0, 8, 3, 1, "RS").orders.more, 2);
    assert_int_equal(decide(0, 8, 5, 4, "").orders.more, 2);
    assert_int_equal(decide(0, 8, 5, 0, "").orders.more, 1);
    assert_int_equal(decide(0, 8, 5, 0, "S").orders.more, 0);
    assert_int_equal(decide(0, 3, 9, 1, "R").orders.more, 2);
    assert_int_equal(decide(0, 3, -1, 1, "R").orders.more, 2);
    assert_false(decide(0, 3, 9, 1, "R").orders.room);
    assert_true(decide(0, 3, 1, 1, "R").orders.room);
}

TEST(nothing_starts_beside_a_crash_loop)
{
    assert_int_equal(decide(3, 8, 5, 1, "F").orders.more, 0);
}

TEST(idle_processes_stop_down_to_minprocs)
{
    assert_string_equal(decide(0, 8, 0, 1, "IRI").after, "-R-");
    assert_string_equal(decide(2, 8, 0, 1, "IRI").after, "-RI");
    assert_string_equal(decide(1, 8, 0, 1, "IS").after, "IS");
    assert_string_equal(decide(0, 8, 1, 1, "IR").after, "IR");
}

TEST(a_lower_maxprocs_sheds_the_least_useful)
{
    assert_string_equal(decide(1, 1, 0, 1, "OSR").after, "--R");
}

TEST(an_outdated_process_goes_only_once_its_relief_is_ready)
{
    assert_true(decide(2, 2, 0, 1, "OO").orders.relief);
    for (int i = 0; i < 2; i++) {
        const char *pending = i ? "OOs" : "OOf";
        assert_string_equal(decide(2, 2, 0, 1, pending).after, pending);
        assert_false(decide(2, 2, 0, 1, pending).orders.relief);
    }
    assert_string_equal(decide(2, 2, 0, 1, "OOr").after, "-Or");
    assert_true(decide(2, 2, 0, 1, "OOr").orders.relief);
    assert_false(decide(2, 2, 0, 1, "ORr").orders.relief);
}

TEST(leaving_processes_hold_up_starts_only_at_twice_maxprocs_and_one)
{
    assert_true(decide(2, 2, 0, 1, "OR--").orders.relief);
    assert_false(decide(2, 2, 0, 1, "OR---").orders.relief);
    assert_int_equal(decide(2, 2, 0, 1, "---").orders.more, 2);
    assert_int_equal(decide(2, 2, 0, 1, "----").orders.more, 1);
    assert_int_equal(decide(2, 2, 9, 1, "-----").orders.more, 0);
}

TEST(a_routine_exit_is_followed_at_once)
{
    int strikes = 2;
    assert_int_equal(ballast_pause_after(&(ballast_run_t){true, true, true, 1}, &strikes), 0);
    assert_int_equal(strikes, 0);
    assert_int_equal(ballast_pause_after(&(ballast_run_t){true, true, false, IDLE}, &strikes), 0);
    assert_int_equal(strikes, 0);
}

TEST(a_serving_place_backs_off_from_its_third_quick_crash)
{
    int strikes = 0;
    ballast_run_t crash = {.was_serving = true, .proven = true, .lifetime = 1};
    assert_int_equal(ballast_pause_after(&crash, &strikes), 0);
    assert_int_equal(ballast_pause_after(&crash, &strikes), 0);
    assert_int_equal(ballast_pause_after(&crash, &strikes), apr_time_from_msec(400));
}

TEST(failed_starts_back_off_up_to_a_limit_even_with_status_0)
{
    int strikes = 0;
    apr_interval_time_t expected = apr_time_from_msec(100);
    for (int i = 0; i < 100; i++) {
        assert_int_equal(ballast_pause_after(&(ballast_run_t){.clean = true}, &strikes), expected);
        expected = expected < apr_time_from_sec(15) ? 2 * expected : apr_time_from_sec(30);
    }
}

RUN_TESTS(cmocka_unit_test(minprocs_start_unasked),
          cmocka_unit_test(waiters_start_as_many_as_they_need_up_to_maxprocs),
          cmocka_unit_test(nothing_starts_beside_a_crash_loop),
          cmocka_unit_test(idle_processes_stop_down_to_minprocs),
          cmocka_unit_test(a_lower_maxprocs_sheds_the_least_useful),
          cmocka_unit_test(an_outdated_process_goes_only_once_its_relief_is_ready),
          cmocka_unit_test(leaving_processes_hold_up_starts_only_at_twice_maxprocs_and_one),
          cmocka_unit_test(a_routine_exit_is_followed_at_once),
          cmocka_unit_test(a_serving_place_backs_off_from_its_third_quick_crash),
          cmocka_unit_test(failed_starts_back_off_up_to_a_limit_even_with_status_0))
