/* Telling a member that hangs from long polls, and the deadlines of trials, on the rig's clock. */
#include "check.h"
#include "rig.h"

#include "core/upkeep.h"

#include <math.h>
#include <string.h>

#define MEMBERS 3
#define MOST_OPEN 2000
#define NEVER APR_INT64_MAX

typedef struct {
    int per_second;
    double polls;              /* the share of requests that are long polls, of 30 s at most */
    apr_interval_time_t usual; /* the mean time of the others */
    apr_time_t hangs_from;     /* for the first member */
    apr_interval_time_t length;
} traffic_t;

static struct {
    ballast_reservation_t reservation;
    apr_time_t ends;
} requests[MOST_OPEN];

static void begin_request(const traffic_t *traffic)
{
    int i = 0;
    while (requests[i].reservation.lease) {
        assert_true(++i < MOST_OPEN);
    }
    requests[i].reservation = rig_reservation(NULL);
    assert_int_equal(ballast_acquire(&requests[i].reservation), BALLAST_GRANTED);
    double takes = rig_uniform() < traffic->polls ? rig_uniform() * (double)MS(30000)
                                                  : -log(rig_uniform()) * (double)traffic->usual;
    bool hangs =
        rig.now >= traffic->hangs_from && !rig_index(requests[i].reservation.decision.member);
    requests[i].ends = hangs ? NEVER : rig.now + (apr_interval_time_t)takes;
}

/* Returns how long it took until a member was ejected, or NEVER. */
static apr_interval_time_t run(const ballast_lbmethod_t *method, apr_uint64_t seed,
                               traffic_t traffic)
{
    rig_start(MEMBERS, method);
    rig.seed = seed << 32;
    memset(requests, 0, sizeof requests);
    apr_time_t start = rig.now;
    traffic.hangs_from = traffic.hangs_from == NEVER ? NEVER : start + traffic.hangs_from;
    for (; !rig.events && rig.now < start + traffic.length; rig.now += MS(10)) {
        if (rig_random(100) < (apr_uint32_t)traffic.per_second) {
            begin_request(&traffic);
        }
        for (apr_uint32_t i = 0; i < ballast_lease_slots(rig.board); i++) {
            if (requests[i].reservation.lease && requests[i].ends <= rig.now) {
                rig_release(&requests[i].reservation, BALLAST_ANSWERED);
            }
        }
        ballast_upkeep(rig.board);
    }
    return rig.events ? rig.now - start : NEVER;
}

TEST(a_hung_member_is_ejected_within_seconds_also_among_long_polls)
{
    for (apr_uint64_t seed = 1; seed <= 20; seed++) {
        traffic_t traffic = {20, 0, MS(20), MS(5000), MS(20000)};
        assert_in_range(run(&ballast_byrequests, seed, traffic), MS(6400), MS(7500));
        assert_int_equal(rig_member(0)->health.fault, BALLAST_FAULT_EJECTED);
        traffic.polls = 0.1;
        assert_in_range(run(&ballast_byrequests, seed, traffic), MS(6000), MS(10000));
        assert_int_equal(rig_member(0)->health.fault, BALLAST_FAULT_EJECTED);
    }
}

TEST(long_polls_and_slow_sites_hardly_ever_eject_a_member)
{
    static const traffic_t sites[] = {
        {3, 1, 0, NEVER, MS(120000)},         {20, 1, 0, NEVER, MS(120000)},
        {3, 0.5, MS(20), NEVER, MS(120000)},  {20, 0.5, MS(20), NEVER, MS(120000)},
        {3, 0.1, MS(20), NEVER, MS(120000)},  {3, 0, MS(3000), NEVER, MS(120000)},
        {20, 0, MS(3000), NEVER, MS(120000)},
    };
    const ballast_lbmethod_t *methods[] = {&ballast_byrequests, &ballast_bybusyness,
                                           &ballast_least_load};
    int ejections = 0;
    int runs = 0;
    for (size_t site = 0; site < sizeof sites / sizeof *sites; site++) {
        for (apr_uint64_t seed = 0; seed < 15; seed++, runs++) {
            ejections += run(methods[seed % 3], seed, sites[site]) != NEVER;
        }
    }
    assert_in_range(ejections, 0, runs / 50);
}

static bool gets_a_request(int member, ballast_reservation_t *held)
{
    for (int i = 0; i < 4; i++) {
        *held = rig_reservation(i % 2 ? "m0" : NULL);
        assert_int_equal(ballast_acquire(held), BALLAST_GRANTED);
        if (rig_index(held->decision.member) == member) {
            return true;
        }
        rig_release(held, BALLAST_ANSWERED);
    }
    return false;
}

TEST(each_open_trial_doubles_the_wait_for_the_next_and_sessions_wait_too)
{
    ballast_reservation_t trials[4];
    rig_start(2, &ballast_byrequests);
    rig_request("m0", BALLAST_UNREACHABLE);
    rig.now += MS(1000);
    for (int i = 0; i < 3; i++) {
        assert_true(gets_a_request(0, &trials[i]));
        rig.now += (MS(2000) << i) - 1;
        assert_false(gets_a_request(0, &trials[3]));
        rig.now++;
    }
    rig_release(&trials[0], BALLAST_ANSWERED);
    assert_int_equal(ballast_member_state(rig_member(0), rig.now), BALLAST_UP);
}

RUN_TESTS(cmocka_unit_test(a_hung_member_is_ejected_within_seconds_also_among_long_polls),
          cmocka_unit_test(long_polls_and_slow_sites_hardly_ever_eject_a_member),
          cmocka_unit_test(each_open_trial_doubles_the_wait_for_the_next_and_sessions_wait_too))
