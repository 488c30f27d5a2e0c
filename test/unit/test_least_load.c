/* least-load against bybusyness, in a simulated pool on the rig's clock. Both get the same
 * requests. */
#include "check.h"
#include "rig.h"

#include <math.h>
#include <stdlib.h>

#define SLOTS 4
#define MOST_MEMBERS 128
#define MOST_IN_FLIGHT 1500

typedef struct {
    int members;
    double rate, seconds;
    int slow_every;   /* each such member is ten times slower; 0 for none */
    bool turning;     /* midway, they recover and their neighbours turn slow */
    double dear_part; /* of the requests cost twenty times as much */
} scenario_t;

typedef struct {
    double mean, p99;
} result_t;

typedef struct {
    ballast_reservation_t reservation;
    apr_time_t ends;
} flight_t;

static flight_t flights[MOST_IN_FLIGHT];
static int flying;

static void land_until(apr_time_t until)
{
    while (flying) {
        flight_t *first = flights;
        for (int i = 1; i < flying; i++) {
            first = flights[i].ends < first->ends ? &flights[i] : first;
        }
        if (first->ends > until) {
            break;
        }
        rig.now = first->ends;
        rig_release(&first->reservation, BALLAST_ANSWERED);
        *first = flights[--flying];
    }
    rig.now = until;
}

static apr_time_t serve(apr_time_t slots[SLOTS], double service)
{
    apr_time_t *soonest = slots;
    for (int i = 1; i < SLOTS; i++) {
        soonest = slots[i] < *soonest ? &slots[i] : soonest;
    }
    return *soonest = (*soonest > rig.now ? *soonest : rig.now) + (apr_time_t)service;
}

static int ascending(const void *one, const void *other)
{
    return (*(const double *)one > *(const double *)other) -
           (*(const double *)one < *(const double *)other);
}

static result_t simulate(const scenario_t *scenario, const ballast_lbmethod_t *method,
                         apr_uint64_t seed)
{
    apr_time_t slots[MOST_MEMBERS][SLOTS] = {{0}};
    int warm_up = (int)scenario->rate;
    int count = (int)(scenario->rate * scenario->seconds);
    rig_start(scenario->members, method);
    rig.seed = seed << 32;
    flying = 0;
    double *latencies = apr_palloc(rig.pool, (apr_size_t)count * sizeof *latencies);
    double sum = 0;
    for (int i = -warm_up; i < count; i++) {
        land_until(rig.now + (apr_time_t)(-log(rig_uniform()) * 1e6 / scenario->rate));
        assert_true(flying < MOST_IN_FLIGHT);
        flight_t *flight = &flights[flying++];
        flight->reservation = rig_reservation(NULL);
        assert_int_equal(ballast_acquire(&flight->reservation), BALLAST_GRANTED);

        int member = rig_index(flight->reservation.decision.member);
        bool slow = scenario->slow_every &&
                    member % scenario->slow_every == (scenario->turning && i > count / 2);
        double service = -log(rig_uniform()) * MS(slow ? 100 : 10);
        flight->ends =
            serve(slots[member], service * (rig_uniform() < scenario->dear_part ? 20 : 1));
        if (i >= 0) {
            sum += latencies[i] = (double)(flight->ends - rig.now);
        }
    }
    qsort(latencies, (size_t)count, sizeof *latencies, ascending);
    return (result_t){sum / count, latencies[count * 99 / 100]};
}

/* least-load's figures as percentages of bybusyness's, averaged over several seeds. */
static result_t compare(scenario_t scenario)
{
    static const int seeds = 8;
    result_t ratio = {0};
    for (int seed = 1; seed <= seeds; seed++) {
        result_t ours = simulate(&scenario, &ballast_least_load, (apr_uint64_t)seed);
        result_t peer = simulate(&scenario, &ballast_bybusyness, (apr_uint64_t)seed);
        ratio.mean += 100 * ours.mean / peer.mean / seeds;
        ratio.p99 += 100 * ours.p99 / peer.p99 / seeds;
    }
    print_message("mean %.0f%%, p99 %.0f%%\n", ratio.mean, ratio.p99);
    return ratio;
}

TEST(slow_members_are_kept_out_of_the_tail)
{
    assert_true(
        compare((scenario_t){.members = 8, .rate = 600, .seconds = 10, .slow_every = 4}).p99 < 35);
}

TEST(members_that_turn_slow_are_noticed)
{
    assert_true(compare((scenario_t){8, 600, 6, .slow_every = 4, .turning = true}).p99 < 50);
}

TEST(a_busy_pool_still_avoids_its_slow_members)
{
    assert_true(
        compare((scenario_t){.members = 8, .rate = 1736, .seconds = 6, .slow_every = 4}).p99 < 50);
}

TEST(a_busy_pool_takes_recovered_members_back_in_time)
{
    assert_true(compare((scenario_t){8, 1736, 6, .slow_every = 4, .turning = true}).p99 < 60);
}

TEST(equal_members_lose_nothing)
{
    assert_true(compare((scenario_t){.members = 8, .rate = 600, .seconds = 6}).mean < 102);
    assert_true(compare((scenario_t){.members = 8, .rate = 2400, .seconds = 4}).mean < 105);
}

TEST(dear_requests_do_not_make_equal_members_look_slow)
{
    assert_true(
        compare((scenario_t){.members = 8, .rate = 600, .seconds = 10, .dear_part = 0.05}).mean <
        103);
    assert_true(
        compare((scenario_t){.members = 8, .rate = 1150, .seconds = 10, .dear_part = 0.05}).mean <
        110);
}

TEST(a_large_pool_is_served_as_well_by_sampling)
{
    assert_true(
        compare((scenario_t){.members = 128, .rate = 9600, .seconds = 2, .slow_every = 4}).p99 <
        45);
}

RUN_TESTS(cmocka_unit_test(slow_members_are_kept_out_of_the_tail),
          cmocka_unit_test(members_that_turn_slow_are_noticed),
          cmocka_unit_test(a_busy_pool_still_avoids_its_slow_members),
          cmocka_unit_test(a_busy_pool_takes_recovered_members_back_in_time),
          cmocka_unit_test(equal_members_lose_nothing),
          cmocka_unit_test(dear_requests_do_not_make_equal_members_look_slow),
          cmocka_unit_test(a_large_pool_is_served_as_well_by_sampling))
