/* Rollouts in simulated time, through the real selection, health and edits. It prints the figures
 * of docs/groups.md; `make rollouts` runs 1,000 of each kind. */
#include "check.h"
#include "rig.h"

#include "core/edit/steering.h"
#include "core/text.h"
#include "core/upkeep.h"

#include <math.h>
#include <stdio.h>

#define STABLE 3 /* members; the canary is the next */
#define MOST_IN_FLIGHT 1500
#define SECONDS(n) apr_time_from_sec(n)
#define TIMEOUT SECONDS(300) /* Debian's */

typedef struct {
    double errors;    /* its share of 500s */
    double slowdown;  /* of all its answers */
    double tail;      /* its share of answers that take twenty times as long */
    double not_found; /* its share of 404s */
    double hangs;     /* its share of requests that time out */
    bool is_dead;
} version_t;

static const version_t usual = {.errors = 0.001, .slowdown = 1};

typedef struct {
    double rate; /* requests a second */
    version_t canary;
    bool has_bad_minute; /* for the whole site, at a random time and of a random kind */
    bool is_patterned;   /* every twentieth request fails, whoever gets it */
} scenario_t;

typedef struct {
    ballast_reservation_t reservation;
    ballast_outcome_t outcome;
} flight_t;

typedef struct {
    scenario_t scenario;
    apr_time_t bad_from;
    double bad_errors, bad_slowdown;
    int sent, to_canary, flying;
    flight_t flights[MOST_IN_FLIGHT];
} run_t;

static ballast_outcome_t outcome_on(const run_t *run, version_t version)
{
    if (version.is_dead) {
        return (ballast_outcome_t){BALLAST_RESULT_NO_CONNECTION, BALLAST_UNREACHABLE,
                                   .reason = "told to"};
    }
    if (version.hangs > 0 && rig_uniform() <= version.hangs) {
        return (ballast_outcome_t){BALLAST_RESULT_TIMEOUT, BALLAST_FAILED, "told to",
                                   .latency = TIMEOUT};
    }
    if (run->bad_from && rig.now >= run->bad_from && rig.now < run->bad_from + SECONDS(60)) {
        version.errors += run->bad_errors;
        version.slowdown *= run->bad_slowdown;
    }
    double latency = -log(rig_uniform()) * MS(20) * version.slowdown;
    latency *= rig_uniform() < version.tail ? 20 : 1;
    bool fails =
        rig_uniform() < version.errors || (run->scenario.is_patterned && run->sent % 20 == 0);
    return (ballast_outcome_t){fails ? BALLAST_RESULT_ERROR : BALLAST_RESULT_ANSWERED,
                               fails ? BALLAST_ERRED : BALLAST_ANSWERED, "told to",
                               fails                               ? 500
                               : rig_uniform() < version.not_found ? 404
                                                                   : 200,
                               .latency = (apr_interval_time_t)latency};
}

static void send_request(run_t *run)
{
    assert_true(run->flying < MOST_IN_FLIGHT);
    flight_t *flight = &run->flights[run->flying];
    flight->reservation = rig_reservation(NULL);
    flight->reservation.impatient = true;
    run->sent++;
    if (ballast_acquire(&flight->reservation) == BALLAST_GRANTED) {
        bool is_canary = rig_index(flight->reservation.decision.member) == STABLE;
        flight->outcome = outcome_on(run, is_canary ? run->scenario.canary : usual);
        run->to_canary += is_canary;
        run->flying++;
    }
}

static void land(run_t *run)
{
    for (int i = run->flying - 1; i >= 0; i--) {
        flight_t *flight = &run->flights[i];
        if (flight->reservation.started + flight->outcome.latency <= rig.now) {
            ballast_release(&flight->reservation, &flight->outcome);
            *flight = run->flights[--run->flying];
        }
    }
}

static void judge(apr_pool_t *pool)
{
    const ballast_situation_t *situation = ballast_situation(pool, rig.roster);
    ballast_edit_t *edit = ballast_edit_create(pool, "test", "");
    if (!ballast_rollout_heed_brake(edit, situation)) {
        ballast_rollout_judge(edit, situation, &situation->canary.figures);
    }
    if (edit->changes->nelts) {
        assert_null(ballast_edit_submit(rig.board, edit));
    }
    ballast_upkeep(rig.board);
    apr_pool_clear(pool);
}

static void begin(int seed)
{
    rig_start(STABLE + 1, &ballast_byrequests);
    rig.seed = (apr_uint64_t)seed << 32;
    rig.roster->balancer->choices = rig.seed + (1U << 31);
    rig_set(STABLE, "group", "canary");
    ballast_edit_t *edit = ballast_edit_create(rig.pool, "test", "");
    ballast_rollout_t rollout = {.group = "canary", .steps = "5,25,100", .interval = SECONDS(60)};
    ballast_snapshot_t snapshot =
        ballast_snapshot(rig.pool, rig.board, &rig.plan.ref, 1, BALLAST_COPIES);
    assert_null(ballast_rollout_begin(edit, snapshot.balancers, rollout));
    assert_null(ballast_edit_submit(rig.board, edit));
}

typedef struct {
    int runs, taken_back, promoted, most_requests;
    double requests, seconds; /* means; the requests are the canary's */
} tally_t;

static void simulate(const scenario_t *scenario, int seed, apr_interval_time_t most, tally_t *tally)
{
    static run_t run;
    begin(seed);
    run.scenario = *scenario;
    run.sent = run.to_canary = run.flying = 0;
    run.bad_from = scenario->has_bad_minute ? rig.now + MS(rig_random(90000)) : 0;
    run.bad_errors = rig_random(4) ? rig_uniform() : 1;
    run.bad_slowdown = 1 + 9 * rig_uniform();
    apr_pool_t *scratch;
    apr_pool_create(&scratch, rig.pool);
    const ballast_canary_t *canary = &rig.roster->balancer->canary;
    apr_time_t start = rig.now;
    for (apr_time_t next_look = start;
         canary->state == BALLAST_RUNNING && rig.now < start + most;) {
        rig.now += (apr_interval_time_t)(-log(rig_uniform()) * 1e6 / scenario->rate);
        land(&run);
        send_request(&run);
        if (rig.now >= next_look) {
            next_look = rig.now + MS(100);
            judge(scratch);
        }
    }
    tally->taken_back += canary->state == BALLAST_ROLLED_BACK;
    tally->promoted += canary->state == BALLAST_PROMOTED;
    tally->most_requests =
        run.to_canary > tally->most_requests ? run.to_canary : tally->most_requests;
    tally->requests += (double)run.to_canary / tally->runs;
    tally->seconds += (double)(rig.now - start) / 1e6 / tally->runs;
}

static tally_t measure(const char *name, scenario_t scenario)
{
    tally_t tally = {.runs = rig_rounds(10)};
    for (int seed = 1; seed <= tally.runs; seed++) {
        simulate(&scenario, seed, SECONDS(3600), &tally);
    }
    printf("%-28s %5.0f/s: %d of %d taken back, %d promoted; after %.1f s and %.0f requests, at "
           "most %d\n",
           name, scenario.rate, tally.taken_back, tally.runs, tally.promoted, tally.seconds,
           tally.requests, tally.most_requests);
    return tally;
}

static void expect_promotion(const char *name, scenario_t scenario)
{
    tally_t tally = measure(name, scenario);
    assert_true(tally.promoted * 100 >= tally.runs * 99);
}

static tally_t expect_rollback(const char *name, double rate, version_t canary)
{
    tally_t tally = measure(name, (scenario_t){.rate = rate, .canary = canary});
    assert_true(tally.taken_back * 100 >= tally.runs * 99);
    return tally;
}

TEST(an_identical_version_is_promoted)
{
    expect_promotion("identical", (scenario_t){.rate = 100, .canary = usual});
    expect_promotion("identical", (scenario_t){.rate = 10, .canary = usual});
    expect_promotion("identical, a bad minute", (scenario_t){100, usual, .has_bad_minute = true});
    expect_promotion("identical, a repeating client",
                     (scenario_t){100, usual, .is_patterned = true});
}

TEST(a_worse_version_is_taken_back)
{
    for (int rate = 100; rate >= 10; rate /= 10) {
        expect_rollback("5% errors", rate, (version_t){.errors = 0.05, .slowdown = 1});
        expect_rollback("twice the latency", rate, (version_t){.errors = 0.001, .slowdown = 2});
    }
    expect_rollback("hangs for 5%", 100, (version_t){.slowdown = 1, .hangs = 0.05});
    expect_rollback("a fifth 20 times as slow", 100, (version_t){.slowdown = 1, .tail = 0.2});
    expect_rollback("404 for half", 100, (version_t){.slowdown = 1, .not_found = 0.5});
}

TEST(a_version_that_always_fails_gets_few_requests_at_any_rate)
{
    for (int rate = 100; rate <= 10000; rate *= 100) {
        version_t fails = {.errors = 1, .slowdown = 1};
        assert_in_range(expect_rollback("always 500", rate, fails).most_requests, 1, 50);
        assert_in_range(expect_rollback("dead", rate, (version_t){.is_dead = true}).most_requests,
                        1, 50);
    }
    assert_in_range(expect_rollback("hangs", 1000, (version_t){.hangs = 1}).most_requests, 1, 50);
}

TEST(too_little_traffic_waits_at_the_first_step)
{
    tally_t tally = {.runs = 1};
    simulate(&(scenario_t){.rate = 0.2, .canary = usual}, 1, SECONDS(3600), &tally);
    const ballast_situation_t *situation = ballast_situation(rig.pool, rig.roster);
    assert_true(situation->rollout.state == BALLAST_RUNNING && situation->rollout.step == 1);
    assert_string_equal(situation->settings.split, "*:95,canary:5");
}

TEST(a_version_that_breaks_late_in_a_step_is_stopped_at_once)
{
    begin(1);
    for (int i = 0; i < 100000; i++) {
        rig_request(NULL, BALLAST_ANSWERED);
    }
    int failed = 0;
    for (int i = 0; i < 5000; i++) {
        ballast_reservation_t reservation = rig_reservation(NULL);
        assert_int_equal(ballast_acquire(&reservation), BALLAST_GRANTED);
        bool is_canary = rig_index(reservation.decision.member) == STABLE;
        failed += is_canary;
        rig_release(&reservation, is_canary ? BALLAST_ERRED : BALLAST_ANSWERED);
    }
    assert_in_range(failed, 3, 10);
    assert_int_not_equal(rig_request("m3", BALLAST_ANSWERED), STABLE);
}

TEST(a_version_that_stalls_after_each_head_gets_few_requests)
{
    static ballast_reservation_t held[50];
    ballast_outcome_t head = {BALLAST_RESULT_ANSWERED, BALLAST_ANSWERED, .status = 200};
    int count = 0;
    begin(1);
    for (int i = 0; i < 5000; i++) {
        assert_in_range(count, 0, BALLAST_COUNT_OF(held) - 1);
        held[count] = rig_reservation(NULL);
        assert_int_equal(ballast_acquire(&held[count]), BALLAST_GRANTED);
        ballast_answer_begins(&held[count], &head);
        if (rig_index(held[count].decision.member) == STABLE) {
            count++;
        } else {
            ballast_release(&held[count], &head);
        }
    }
    while (count) {
        ballast_release(&held[--count],
                        &(ballast_outcome_t){BALLAST_RESULT_WENT_QUIET, .status = 200});
    }
    apr_pool_t *scratch;
    apr_pool_create(&scratch, rig.pool);
    judge(scratch);
    assert_int_equal(rig.roster->balancer->canary.state, BALLAST_ROLLED_BACK);
}

TEST(a_version_that_has_never_passed_its_probe_gets_five_minutes_to_start)
{
    begin(1);
    ballast_member_t *canary = rig_member(STABLE);
    ballast_health_t health = canary->health;
    health.untested = health.probe_failed = true;
    ballast_health_replace(rig.board, canary, health, NULL, "its probe failed");
    rig.now += SECONDS(290);
    assert_false(ballast_situation(rig.pool, rig.roster)->fails_its_checks);
    rig.now += SECONDS(20);
    assert_true(ballast_situation(rig.pool, rig.roster)->fails_its_checks);
}

TEST(a_damaged_record_is_refused)
{
    begin(1);
    const char *record = apr_pstrdup(rig.pool, rig.roster->balancer->live.rollout);
    ballast_rollout_t rollout = ballast_rollout_read(rig.pool, record);
    assert_string_equal(ballast_rollout_text(rig.pool, &rollout), record);
    static const char *const damaged[] = {"running", "running canary", "paused canary step=1",
                                          "running canary steps=5 step=2 others=*:100",
                                          "running canary steps=5 step=1 others=canary:100"};
    for (int i = 0; i < BALLAST_COUNT_OF(damaged); i++) {
        assert_non_null(rig_submit(rig_change(-1, "rollout", damaged[i])));
    }
    assert_null(rig_submit(
        rig_change(-1, "rollout", "running canary steps=5 later=x step=1 others=*:100")));
}

RUN_TESTS(cmocka_unit_test(an_identical_version_is_promoted),
          cmocka_unit_test(a_worse_version_is_taken_back),
          cmocka_unit_test(a_version_that_always_fails_gets_few_requests_at_any_rate),
          cmocka_unit_test(too_little_traffic_waits_at_the_first_step),
          cmocka_unit_test(a_version_that_breaks_late_in_a_step_is_stopped_at_once),
          cmocka_unit_test(a_version_that_stalls_after_each_head_gets_few_requests),
          cmocka_unit_test(a_version_that_has_never_passed_its_probe_gets_five_minutes_to_start),
          cmocka_unit_test(a_damaged_record_is_refused))
