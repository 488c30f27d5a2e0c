/* Leases, the queue, health and the retry budget, on the rig's clock. */
#include "check.h"
#include "rig.h"

#include "core/upkeep.h"

#define SECONDS(n) MS(1000 * (n))

static ballast_state_t state_of(int member)
{
    return ballast_member_state(rig_member(member), rig.now);
}

static ballast_reservation_t taken(const char *route, ballast_lease_status_t expected)
{
    ballast_reservation_t reservation = rig_reservation(route);
    assert_int_equal(ballast_acquire(&reservation), expected);
    return reservation;
}

static bool is_granted(const ballast_reservation_t *reservation)
{
    return reservation->lease->state == BALLAST_LEASE_HELD;
}

static int share_of(int member, int requests)
{
    int count = 0;
    while (requests--) {
        count += rig_request(NULL, BALLAST_ANSWERED) == member;
    }
    return count;
}

/* Moves the clock to the end of the member's time out, and returns how long that was. */
static apr_interval_time_t sit_out(int member)
{
    apr_interval_time_t span = rig_member(member)->health.until - rig.now;
    rig.now += span - 1;
    assert_int_equal(share_of(member, 8), 0);
    rig.now += 1;
    return span;
}

TEST(a_time_out_doubles_up_to_a_minute_and_starts_again_after_a_recovery)
{
    static const int expected[] = {1, 2, 4, 8, 16, 32, 60, 60};
    rig_start(2, &ballast_byrequests);
    for (size_t i = 0; i < sizeof expected / sizeof *expected; i++) {
        assert_int_equal(rig_request("m0", BALLAST_UNREACHABLE), 0);
        assert_int_equal(sit_out(0), SECONDS(expected[i]));
    }
    rig_request("m0", BALLAST_ANSWERED);
    rig_request("m0", BALLAST_UNREACHABLE);
    assert_int_equal(sit_out(0), SECONDS(60));
    rig_request("m0", BALLAST_ANSWERED);
    rig.now += SECONDS(11);
    rig_request("m0", BALLAST_UNREACHABLE);
    assert_int_equal(sit_out(0), SECONDS(1));
}

TEST(retry_wins_over_the_back_off_and_failonstatus_lasts_a_minute)
{
    rig_start(3, &ballast_byrequests);
    rig_set(0, "retry", "7");
    for (int i = 0; i < 3; i++) {
        rig_request("m0", i ? BALLAST_CONDEMNED : BALLAST_UNREACHABLE);
        assert_int_equal(sit_out(0), SECONDS(7));
    }
    rig_request("m1", BALLAST_CONDEMNED);
    assert_int_equal(sit_out(1), SECONDS(60));
}

TEST(requests_that_fail_together_back_off_once)
{
    rig_start(2, &ballast_byrequests);
    ballast_reservation_t reservations[5];
    for (int i = 0; i < 5; i++) {
        reservations[i] = taken("m0", BALLAST_GRANTED);
    }
    for (int i = 0; i < 5; i++) {
        rig_release(&reservations[i], i < 4 ? BALLAST_UNREACHABLE : BALLAST_ANSWERED);
    }
    assert_int_equal(rig.events, 1);
    assert_int_equal(sit_out(0), SECONDS(1));
}

TEST(an_ejected_member_returns_through_one_trial_and_a_ramp)
{
    rig_start(2, &ballast_byrequests);
    rig_set(0, "slowstart", "100s");
    for (int i = 0; i < 5; i++) {
        assert_int_equal(state_of(0), BALLAST_UP);
        rig_request("m0", BALLAST_FAILED);
    }
    assert_int_equal(state_of(0), BALLAST_EJECTED);
    assert_int_equal(rig_request("m0", BALLAST_ANSWERED), 0);
    sit_out(0);

    ballast_reservation_t trial = taken(NULL, BALLAST_GRANTED);
    assert_true(trial.trial && trial.decision.member == rig_member(0));
    assert_int_equal(share_of(0, 20), 0);
    rig_release(&trial, BALLAST_ANSWERED);
    assert_int_equal(state_of(0), BALLAST_WARMING);
    assert_in_range(share_of(0, 210), 9, 11);
    rig.now += SECONDS(47);
    assert_in_range(share_of(0, 150), 49, 51);
    rig.now += SECONDS(53);
    assert_int_equal(state_of(0), BALLAST_UP);
    assert_in_range(share_of(0, 100), 49, 51);
}

TEST(an_ejected_member_serves_again_when_nothing_else_can)
{
    rig_start(2, &ballast_byrequests);
    rig_set(-1, "forcerecovery", "Off");
    for (int i = 0; i < 5; i++) {
        rig_request("m0", BALLAST_FAILED);
    }
    rig_request("m1", BALLAST_UNREACHABLE);
    assert_int_equal(share_of(0, 4), 4);
}

static int retries_allowed(void)
{
    const apr_uint64_t tried = rig_member(0)->candidate.id;
    for (int count = 0;; count++) {
        ballast_reservation_t reservation = rig_reservation(NULL);
        reservation.is_retry = reservation.criteria.resent = true;
        reservation.criteria.exceptions = (ballast_exceptions_t){&tried, 1, false};
        if (ballast_acquire(&reservation) != BALLAST_GRANTED) {
            assert_int_equal(reservation.decision.reason, BALLAST_OVER_BUDGET);
            return count;
        }
        rig_release(&reservation, BALLAST_ANSWERED);
    }
}

TEST(the_budget_is_a_share_of_ten_seconds_of_requests_plus_a_hundred)
{
    rig_start(2, &ballast_byrequests);
    share_of(0, 1000);
    rig.now += SECONDS(5);
    assert_int_equal(retries_allowed(), 300);
    share_of(0, 50);
    assert_int_equal(retries_allowed(), 10);
    rig.now += SECONDS(9);
    assert_int_equal(retries_allowed(), 0);
    rig.now += SECONDS(1);
    assert_int_equal(retries_allowed(), 100);
}

TEST(a_freed_place_goes_straight_to_the_first_waiter_that_can_use_it)
{
    rig_start(2, &ballast_byrequests);
    rig_set(0, "maxbusy", "1");
    rig_set(1, "maxbusy", "1");
    ballast_reservation_t holders[] = {taken("m0", BALLAST_GRANTED), taken("m1", BALLAST_GRANTED)};
    ballast_reservation_t sticky = taken("m0", BALLAST_WAIT);
    ballast_reservation_t second = taken(NULL, BALLAST_WAIT);
    ballast_reservation_t third = taken(NULL, BALLAST_WAIT);

    rig_release(&holders[1], BALLAST_ANSWERED);
    assert_true(is_granted(&second) && !is_granted(&sticky) && !is_granted(&third));
    assert_int_equal(rig_request(NULL, BALLAST_ANSWERED), -1);
    rig_release(&holders[0], BALLAST_ANSWERED);
    assert_true(is_granted(&sticky) && !is_granted(&third));

    rig.now += SECONDS(10);
    assert_int_equal(ballast_acquire(&third), BALLAST_REFUSED);
    assert_int_equal(third.decision.reason, BALLAST_QUEUE_TIMEOUT);
    assert_int_equal(ballast_acquire(&sticky), BALLAST_GRANTED);
}

TEST(a_dead_process_s_leases_are_back_after_one_upkeep)
{
    rig_start(1, &ballast_byrequests);
    rig_set(0, "maxbusy", "1");
    rig.board->pid = 77;
    taken(NULL, BALLAST_GRANTED);
    taken(NULL, BALLAST_WAIT);
    rig.board->pid = 78;
    ballast_reservation_t survivor = taken(NULL, BALLAST_WAIT);

    ballast_board_forget(rig.board, 77);
    assert_true(ballast_upkeep(rig.board));
    assert_true(is_granted(&survivor));
    assert_int_equal(rig_member(0)->candidate.busy, 1);
    assert_int_equal(rig.roster->balancer->waiting, 0);
    assert_false(ballast_upkeep(rig.board));
}

RUN_TESTS(cmocka_unit_test(a_time_out_doubles_up_to_a_minute_and_starts_again_after_a_recovery),
          cmocka_unit_test(retry_wins_over_the_back_off_and_failonstatus_lasts_a_minute),
          cmocka_unit_test(requests_that_fail_together_back_off_once),
          cmocka_unit_test(an_ejected_member_returns_through_one_trial_and_a_ramp),
          cmocka_unit_test(an_ejected_member_serves_again_when_nothing_else_can),
          cmocka_unit_test(the_budget_is_a_share_of_ten_seconds_of_requests_plus_a_hundred),
          cmocka_unit_test(a_freed_place_goes_straight_to_the_first_waiter_that_can_use_it),
          cmocka_unit_test(a_dead_process_s_leases_are_back_after_one_upkeep))
