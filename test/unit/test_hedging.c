/* The delay before a hedge, and the limits on hedges. */
#include "check.h"

#include "core/hedging.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define SAMPLES 20000

/* Evenly spread over an exponential distribution, in a scattered order. */
static apr_interval_time_t draw(int index, double mean)
{
    return llround(-mean * log(1 - fmod(index * 0.6180339887, 1)));
}

static int per_mille_beyond_the_delay(ballast_hedging_t *hedging,
                                      const ballast_balancer_settings_t *settings, double mean)
{
    int beyond = 0;
    for (int i = 0; i < 2 * SAMPLES; i++) {
        apr_interval_time_t delay = ballast_hedging_delay(hedging, settings);
        apr_interval_time_t latency = draw(i, mean);
        bool is_hedged = delay && latency > delay;
        beyond += is_hedged && i >= SAMPLES;

        /* One that loses is seen only until its hedge is answered. */
        apr_interval_time_t won = delay + draw(i * 7 + 3, mean);
        ballast_hedging_note(hedging, settings, is_hedged && won < latency ? won : latency, 8);
    }
    return beyond * 1000 / SAMPLES;
}

static void the_delay_leaves_about_the_allowed_share_and_follows_a_change(void **state)
{
    (void)state;
    for (apr_int64_t percent = 1; percent <= 25; percent *= 5) {
        ballast_hedging_t hedging = {0};
        ballast_balancer_settings_t settings = {.hedge = percent, .hedgeafter = BALLAST_AUTO};
        assert_int_equal(ballast_hedging_delay(&hedging, &settings), 0);
        const double means[] = {10000, 300000, 2000};
        for (int i = 0; i < 3; i++) {
            int share = per_mille_beyond_the_delay(&hedging, &settings, means[i]);
            assert_in_range(share, percent * (i == 2 && percent == 1 ? 0 : 6), percent * 11);
        }
    }
}

/* Ten seconds of 1,000 requests each, of which every nth is overdue. Returns the hedges. */
static int hedges_when_overdue(int every)
{
    static ballast_history_t history;
    const ballast_balancer_settings_t settings = {.hedge = 5};
    int hedges = 0;
    memset(&history, 0, sizeof history);
    for (int i = 1; i <= 10000; i++) {
        apr_time_t now = apr_time_from_sec(1000) + apr_time_from_msec(i - 1);
        ballast_history_at(&history, now)->requests++;
        if (i % every == 0 && ballast_hedging_allows(&history, &settings, now)) {
            ballast_history_at(&history, now)->hedges++;
            hedges++;
        }
    }
    return hedges;
}

static void hedges_keep_to_their_share_and_stop_when_all_are_slow(void **state)
{
    (void)state;
    assert_int_equal(hedges_when_overdue(50), 200);
    assert_int_equal(hedges_when_overdue(5), 500);
    assert_in_range(hedges_when_overdue(2), 0, 5);
}

/* The load swings between 20 and 40. Beyond `slots`, each request waits for those before it. Every
 * `stall_every`th at a high load takes long, as when one member of several pauses. */
static int percent_crowded(apr_uint32_t slots, int stall_every)
{
    ballast_hedging_t hedging = {0};
    const ballast_balancer_settings_t settings = {.hedge = 5};
    int crowded = 0;
    for (int i = 0; i < SAMPLES; i++) {
        apr_uint32_t load = 20 + (apr_uint32_t)abs(i / 10 % 40 - 20);
        apr_interval_time_t wait = load > slots ? (load - slots) * 10000 / slots * 2 : 0;
        wait += load > 30 && i % stall_every == 0 ? 300000 : 0;
        ballast_hedging_note(&hedging, &settings, draw(i + 1, 10000) + wait, load);
        crowded += ballast_members_are_crowded(&hedging);
    }
    return crowded * 100 / SAMPLES;
}

static void members_are_crowded_only_when_load_slows_every_request(void **state)
{
    (void)state;
    assert_int_equal(percent_crowded(100, SAMPLES), 0);
    assert_int_equal(percent_crowded(100, 8), 0);
    assert_in_range(percent_crowded(28, SAMPLES), 95, 100);
}

RUN_TESTS(cmocka_unit_test(members_are_crowded_only_when_load_slows_every_request),
          cmocka_unit_test(the_delay_leaves_about_the_allowed_share_and_follows_a_change),
          cmocka_unit_test(hedges_keep_to_their_share_and_stop_when_all_are_slow))
