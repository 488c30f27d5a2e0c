/* Known faults under known loads, on the fake clock: each must be named within five seconds, and a
 * healthy pool must raise nothing. */
#include "check.h"
#include "rig.h"

#include "core/journal.h"
#include "core/text.h"
#include "core/upkeep.h"
#include "formats/json.h"

#include <math.h>
#include <string.h>

#define SECONDS(n) apr_time_from_sec(n)
#define MOST_IN_FLIGHT 1800
#define NEVER SECONDS(100000)

typedef enum { WELL, HANGS, EVERY_SEVENTH_500, ALWAYS_503, TIMES_OUT, SLOW, SLOW_AND_500 } fault_t;

typedef struct {
    int members;
    double rate;
    double dear_share; /* of requests that take `dear` on any member */
    apr_interval_time_t dear;
    fault_t faults[3];
} load_t;

typedef struct {
    ballast_reservation_t reservation;
    ballast_outcome_t outcome;
} flight_t;

static struct {
    flight_t flights[MOST_IN_FLIGHT];
    int flying, sent[3];
    apr_time_t next_request;
    apr_pool_t *scratch;
} run;

static ballast_outcome_t outcome_of(const load_t *load, int member)
{
    fault_t fault = member < 3 ? load->faults[member] : WELL;
    apr_interval_time_t latency =
        rig_uniform() < load->dear_share ? load->dear : lrint(-log(rig_uniform()) * MS(20));
    bool seventh = member < 3 && ++run.sent[member] % 7 == 0;
    if (fault == TIMES_OUT) {
        return (ballast_outcome_t){BALLAST_RESULT_TIMEOUT, BALLAST_FAILED, "",
                                   .latency = SECONDS(1)};
    }
    if (fault == ALWAYS_503) {
        return (ballast_outcome_t){BALLAST_RESULT_UNAVAILABLE, BALLAST_NO_VERDICT, .status = 503};
    }
    latency += fault == HANGS ? NEVER : fault >= SLOW ? MS(500) : 0;
    bool fails = seventh && (fault == EVERY_SEVENTH_500 || fault == SLOW_AND_500);
    return (ballast_outcome_t){fails ? BALLAST_RESULT_ERROR : BALLAST_RESULT_ANSWERED,
                               fails ? BALLAST_ERRED : BALLAST_ANSWERED, "", fails ? 500 : 200,
                               .latency = latency};
}

static void step(const load_t *load)
{
    rig.now += MS(10);
    for (int i = run.flying - 1; i >= 0; i--) {
        flight_t *flight = &run.flights[i];
        if (flight->reservation.started + flight->outcome.latency <= rig.now) {
            ballast_release(&flight->reservation, &flight->outcome);
            ballast_journal_count(rig.roster, flight->outcome.latency,
                                  flight->outcome.status != 200);
            *flight = run.flights[--run.flying];
        }
    }
    for (; run.next_request <= rig.now;
         run.next_request += lrint(-log(rig_uniform()) * 1e6 / load->rate)) {
        assert_true(run.flying < MOST_IN_FLIGHT);
        flight_t *flight = &run.flights[run.flying];
        flight->reservation = rig_reservation(NULL);
        flight->reservation.impatient = true;
        if (ballast_acquire(&flight->reservation) == BALLAST_GRANTED) {
            flight->outcome = outcome_of(load, rig_index(flight->reservation.decision.member));
            run.flying++;
        }
    }
    ballast_upkeep(rig.board);
}

/* As "kind:member kind ...". */
static const char *look(void)
{
    apr_pool_clear(run.scratch);
    const apr_array_header_t *findings =
        ballast_snapshot(run.scratch, rig.board, &rig.plan.ref, 1, BALLAST_GLANCES)
            .balancers->findings;
    const char *text = "";
    for (int i = 0; i < findings->nelts; i++) {
        const ballast_finding_t *finding = &APR_ARRAY_IDX(findings, i, ballast_finding_t);
        text = apr_pstrcat(run.scratch, text, ballast_kinds_found[finding->kind].name, ":",
                           finding->member ? finding->member : "", " ", NULL);
    }
    return text;
}

static void go_on(const load_t *load, int seconds, bool must_be_quiet)
{
    for (int i = 1; i <= 100 * seconds; i++) {
        step(load);
        if (must_be_quiet && i % 50 == 0) {
            assert_string_equal(look(), "");
        }
    }
}

static void begin(const load_t *load, int seed, const ballast_lbmethod_t *method)
{
    rig_start(load->members, method);
    rig.seed = (apr_uint64_t)seed << 32;
    memset(&run, 0, sizeof run);
    run.next_request = rig.now;
    apr_pool_create(&run.scratch, rig.pool);
}

/* `wanted` must all be among the findings, and no member but the first may be blamed unless
 * `blames_all`. */
static void expect(load_t load, const char *setting, const char *value, const char *const *wanted,
                   bool blames_all)
{
    for (int seed = 1; seed <= rig_rounds(10); seed++) {
        begin(&load, seed, &ballast_byrequests);
        if (setting) {
            rig_set(strcmp(setting, "maxbusy") == 0 ? 0 : -1, setting, value);
        }
        go_on(&(load_t){.members = load.members, .rate = load.rate}, 15, true);
        go_on(&load, 5, false);
        const char *found = look();
        for (const char *const *each = wanted; *each; each++) {
            assert_string_equal(strstr(found, *each) ? *each : found, *each);
        }
        assert_true(blames_all || (!strstr(found, "m1") && !strstr(found, "m2")));
    }
}

#define WANTED(...) ((const char *const[]){__VA_ARGS__, NULL})

TEST(a_member_that_hangs_is_named)
{
    load_t load = {2, 20, .faults = {HANGS}};
    expect(load, NULL, NULL, WANTED("stuck:m0"), false);
    expect(load, "ejectafter", "0", WANTED("stuck:m0"), false);
    expect(load, "maxbusy", "2", WANTED("stuck:m0"), false);
    expect((load_t){2, 20, .faults = {HANGS, HANGS}}, NULL, NULL, WANTED("stuck:m0", "stuck:m1"),
           true);
}

TEST(a_hang_with_little_evidence_is_named_after_a_minute)
{
    load_t from_the_start = {1, 5, .faults = {HANGS}};
    begin(&from_the_start, 1, &ballast_byrequests);
    go_on(&from_the_start, 70, false);
    assert_string_equal(look(), "stuck:m0 ");

    const ballast_lbmethod_t *avoiding[] = {&ballast_bybusyness, &ballast_least_load};
    for (int i = 0; i < BALLAST_COUNT_OF(avoiding); i++) {
        load_t load = {2, 1, .faults = {WELL}};
        begin(&load, 1, avoiding[i]);
        go_on(&load, 30, true);
        load.faults[0] = HANGS;
        go_on(&load, 90, false);
        assert_non_null(strstr(look(), "stuck:m0"));
    }
}

TEST(a_member_with_some_errors_is_named_and_so_is_a_slow_one)
{
    expect((load_t){3, 20, .faults = {EVERY_SEVENTH_500}}, NULL, NULL, WANTED("errors:m0"), false);
    expect((load_t){3, 30, .faults = {SLOW_AND_500}}, NULL, NULL, WANTED("errors:m0"), false);
    expect((load_t){3, 30, .faults = {SLOW}}, NULL, NULL, WANTED("slow:m0"), false);
    expect((load_t){3, 30, .faults = {SLOW_AND_500}}, NULL, NULL, WANTED("slow:m0"), false);
}

TEST(a_pool_in_which_every_request_fails_says_so)
{
    expect((load_t){2, 20, .faults = {ALWAYS_503, ALWAYS_503}}, NULL, NULL, WANTED("all-failing:"),
           true);
    expect((load_t){1, 20, .faults = {TIMES_OUT}}, NULL, NULL, WANTED("all-failing:", "errors:m0"),
           true);
}

TEST(a_finding_keeps_its_true_start_and_ends_with_its_cause)
{
    load_t load = {3, 20, .faults = {EVERY_SEVENTH_500}};
    begin(&load, 1, &ballast_byrequests);
    apr_time_t began = rig.now;
    go_on(&load, 600, false);
    const ballast_finding_t *first =
        (void *)ballast_snapshot(rig.pool, rig.board, &rig.plan.ref, 1, BALLAST_GLANCES)
            .balancers->findings->elts;
    assert_in_range(first->since, began - SECONDS(2), began + SECONDS(3));
    load.faults[0] = WELL;
    go_on(&load, 13, false);
    assert_string_equal(look(), "");
}

TEST(uneven_requests_and_long_polls_raise_nothing)
{
    static const load_t loads[] = {
        {3, 5, 0.1, .dear = SECONDS(2)}, {3, 50, 0.1, .dear = SECONDS(2)},
        {8, 100, 0.05, .dear = MS(400)}, {3, 20, 0.5, .dear = SECONDS(30)},
        {3, 5, 1, .dear = SECONDS(30)},  {3, 0.5, 0.1, .dear = SECONDS(2)}};
    for (int i = 0; i < BALLAST_COUNT_OF(loads); i++) {
        for (int seed = 1; seed <= rig_rounds(2); seed++) {
            begin(&loads[i], seed, seed % 2 ? &ballast_byrequests : &ballast_bybusyness);
            go_on(&loads[i], 300, true);
        }
    }
}

TEST(percentiles_cover_ten_seconds)
{
    rig_start(1, &ballast_byrequests);
    for (int i = 0; i < 300; i++, rig.now += MS(200)) {
        ballast_journal_count(rig.roster, i % 10 ? MS(30) : SECONDS(2), false);
    }
    ballast_sample_t samples[BALLAST_HISTORY_SECONDS];
    ballast_history_read(&rig.roster->balancer->history, rig.now + SECONDS(20), samples);
    for (int i = BALLAST_HISTORY_SECONDS - 70; i < BALLAST_HISTORY_SECONDS - 20; i++) {
        assert_in_range(samples[i].p95, MS(1750), MS(2250));
        assert_in_range(samples[i].p50, MS(26), MS(34));
    }
    assert_int_equal(samples[BALLAST_HISTORY_SECONDS - 5].p95, 0);
}

TEST(the_history_begins_with_the_sample_in_which_the_balancer_was_born)
{
    ballast_sample_t samples[2] = {{.requests = 1}};
    for (int phase = 0; phase < 1000; phase += 100) {
        apr_time_t last = SECONDS(1000) + MS(phase);
        json_auto_t *history = ballast_json_history(samples, 2, last, last - MS(450));
        assert_true(
            json_equal(json_object_get(history, "since"), json_object_get(history, "start")));
    }
}

RUN_TESTS(cmocka_unit_test(a_member_that_hangs_is_named),
          cmocka_unit_test(a_hang_with_little_evidence_is_named_after_a_minute),
          cmocka_unit_test(a_member_with_some_errors_is_named_and_so_is_a_slow_one),
          cmocka_unit_test(a_pool_in_which_every_request_fails_says_so),
          cmocka_unit_test(a_finding_keeps_its_true_start_and_ends_with_its_cause),
          cmocka_unit_test(uneven_requests_and_long_polls_raise_nothing),
          cmocka_unit_test(percentiles_cover_ten_seconds),
          cmocka_unit_test(the_history_begins_with_the_sample_in_which_the_balancer_was_born))
