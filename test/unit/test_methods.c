/* Shares in large pools, and the properties of byhash. */
#include "check.h"
#include "rig.h"

#include "core/text.h"

#include <string.h>

#define LARGE 300
#define KEYS 20000

static void weigh_in_three_classes(int count)
{
    for (int i = 0; i < count; i++) {
        rig.plan.members[i].settings.loadfactor = 100 + i % 3 * 150;
    }
    rig_reload();
}

TEST(a_large_pool_gets_exact_shares_in_each_round_and_no_runs)
{
    rig_start(LARGE, &ballast_byrequests);
    weigh_in_three_classes(LARGE);
    for (int round = 1, last = -1; round <= 3; round++) {
        for (int i = 0; i < LARGE / 3 * (2 + 5 + 8); i++) {
            int member = rig_request(NULL, BALLAST_ANSWERED);
            assert_int_not_equal(member, last);
            last = member;
        }
        for (int i = 0; i < LARGE; i++) {
            assert_int_equal(rig_member(i)->counters.elected, round * (2 + i % 3 * 3));
        }
    }
}

TEST(every_method_follows_load_factors_in_a_large_idle_pool)
{
    const ballast_lbmethod_t *methods[] = {&ballast_bytraffic, &ballast_bybusyness,
                                           &ballast_least_load};
    for (int m = 0; m < BALLAST_COUNT_OF(methods); m++) {
        rig_start(LARGE, methods[m]);
        weigh_in_three_classes(LARGE);
        for (int i = 0; i < 1500 * 40; i++) {
            rig_request(NULL, BALLAST_ANSWERED);
        }
        for (int i = 0; i < LARGE; i++) {
            apr_uint64_t due = 40 * (2 + (apr_uint64_t)i % 3 * 3);
            assert_in_range(rig_member(i)->counters.elected, due * 85 / 100, due * 115 / 100);
        }
    }
}

TEST(bybusyness_finds_the_one_idle_member_of_a_large_pool)
{
    static ballast_reservation_t reservations[LARGE];
    rig_start(LARGE, &ballast_bybusyness);
    for (int i = 0; i < LARGE; i++) {
        reservations[i] = rig_reservation(NULL);
        ballast_acquire(&reservations[i]);
        assert_int_equal(reservations[i].decision.member->candidate.busy, 1);
    }
    rig_release(&reservations[123], BALLAST_ANSWERED);
    assert_int_equal(rig_request(NULL, BALLAST_ANSWERED), 123);
}

TEST(least_load_counts_the_age_of_unanswered_requests)
{
    rig_start(2, &ballast_least_load);
    ballast_reservation_t old = rig_reservation("m0");
    ballast_acquire(&old);
    rig.now += MS(3000);
    for (int i = 0; i < 4; i++) {
        ballast_reservation_t young = rig_reservation(NULL);
        ballast_acquire(&young);
        assert_int_equal(rig_index(young.decision.member), 1);
    }
}

static int home_of(int key)
{
    ballast_reservation_t reservation = rig_reservation(NULL);
    reservation.criteria.key = ballast_mix((apr_uint64_t)key + 1);
    assert_int_equal(ballast_acquire(&reservation), BALLAST_GRANTED);
    rig_release(&reservation, BALLAST_ANSWERED);
    return rig_index(reservation.decision.member);
}

TEST(keys_spread_within_15_percent_of_each_member_s_share)
{
    static const int sizes[] = {2, 3, 8, 16, 99, 300};
    for (int s = 0; s < 2 * BALLAST_COUNT_OF(sizes); s++) {
        int count = sizes[s / 2];
        rig_start(count, &ballast_byhash);
        if (s % 2) {
            weigh_in_three_classes(count);
        }
        apr_uint64_t keys = (apr_uint64_t)count * 8000;
        for (apr_uint64_t key = 0; key < keys; key++) {
            home_of((int)key);
        }
        for (int i = 0; i < count; i++) {
            apr_uint64_t due =
                keys * rig_member(i)->candidate.weight / rig.roster->open.total_weight;
            assert_in_range(rig_member(i)->counters.elected, due * 85 / 100, due * 115 / 100);
        }
    }
}

TEST(a_change_to_one_member_moves_only_keys_to_or_from_it)
{
    static const char *const changes[][2] = {
        {"disabled", "On"}, {"loadfactor", "40"}, {"loadfactor", "0.05"}};
    static int homes[KEYS];
    for (int c = 0; c < 2 * BALLAST_COUNT_OF(changes); c++) {
        int moved = 0;
        rig_start(c % 2 ? LARGE : 7, &ballast_byhash);
        for (int key = 0; key < KEYS; key++) {
            homes[key] = home_of(key);
        }
        rig_set(3, changes[c / 2][0], changes[c / 2][1]);
        for (int key = 0; key < KEYS; key++) {
            int home = home_of(key);
            assert_true(home == homes[key] || home == 3 || homes[key] == 3);
            moved += home != homes[key];
        }
        assert_true(moved > 20);
    }
}

/* Servers of different releases share keys, so these homes may never change. */
TEST(keys_have_the_same_homes_in_every_release_and_order)
{
    char homes[2][21] = {""};
    rig_start(8, &ballast_byhash);
    for (int order = 0; order < 2; order++) {
        for (int key = 0; key < 20; key++) {
            homes[order][key] = (char)('0' + home_of(key));
        }
        ballast_member_plan_t first = rig.plan.members[0];
        memmove(rig.plan.members, rig.plan.members + 1, 7 * sizeof first);
        rig.plan.members[7] = first;
        rig_reload();
    }
    assert_string_equal(homes[0], homes[1]);
    assert_string_equal(homes[0], "37224206646562220225");
}

TEST(a_lightly_loaded_pool_spills_hardly_any_key)
{
    static int homes[KEYS];
    ballast_reservation_t reservations[12] = {{0}};
    int spilled = 0;
    rig_start(16, &ballast_byhash);
    for (int key = 0; key < KEYS; key++) {
        homes[key] = home_of(key);
    }
    for (int key = 0; key < KEYS; key++) {
        ballast_reservation_t *reservation = &reservations[key % BALLAST_COUNT_OF(reservations)];
        if (reservation->lease) {
            rig_release(reservation, BALLAST_ANSWERED);
        }
        *reservation = rig_reservation(NULL);
        reservation->criteria.key = ballast_mix((apr_uint64_t)key + 1);
        ballast_acquire(reservation);
        spilled += rig_index(reservation->decision.member) != homes[key];
    }
    assert_true(spilled < KEYS / 500);
}

RUN_TESTS(cmocka_unit_test(a_large_pool_gets_exact_shares_in_each_round_and_no_runs),
          cmocka_unit_test(every_method_follows_load_factors_in_a_large_idle_pool),
          cmocka_unit_test(bybusyness_finds_the_one_idle_member_of_a_large_pool),
          cmocka_unit_test(least_load_counts_the_age_of_unanswered_requests),
          cmocka_unit_test(keys_spread_within_15_percent_of_each_member_s_share),
          cmocka_unit_test(a_change_to_one_member_moves_only_keys_to_or_from_it),
          cmocka_unit_test(keys_have_the_same_homes_in_every_release_and_order),
          cmocka_unit_test(a_lightly_loaded_pool_spills_hardly_any_key))
