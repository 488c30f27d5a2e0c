/* The retry table, row by row. Each expectation is written out here, apart from the table itself.
 */
#include "check.h"

#include "core/ruling.h"
#include "core/text.h"

#define R(name) BALLAST_RESULT_##name

/* `resends` has a letter for each kind of method (POST, PUT, GET): - never, C reconnect, F
 * failover, R retry. `moves` has one for a movable and for a bound session. */
static const struct {
    ballast_result_t result;
    const char *resends, *moves;
    ballast_verdict_t verdict;
    ballast_blame_t blame;
    int answer;
} rows[] = {
    {R(LOCAL), "---", "nn", BALLAST_NO_VERDICT, BALLAST_BLAME_ALWAYS, 0},
    {R(ANSWERED), "-RR", "nn", BALLAST_ANSWERED, BALLAST_BLAME_ALWAYS, 0},
    {R(ERROR), "-RR", "nn", BALLAST_ERRED, BALLAST_BLAME_ALWAYS, 0},
    {R(UNAVAILABLE), "-RR", "nn", BALLAST_FAILED, BALLAST_BLAME_UNLESS_SHARED, 0},
    {R(CUT_SHORT), "---", "nn", BALLAST_FAILED, BALLAST_BLAME_ALWAYS, 0},
    {R(WENT_QUIET), "---", "nn", BALLAST_NO_VERDICT, BALLAST_BLAME_ALWAYS, 0},
    {R(NO_LANE), "FFF", "nn", BALLAST_NO_VERDICT, BALLAST_BLAME_ALWAYS, 503},
    {R(NO_ADDRESS), "FFF", "yy", BALLAST_UNREACHABLE, BALLAST_BLAME_ALWAYS, 503},
    {R(NO_CONNECTION), "FFF", "yy", BALLAST_UNREACHABLE, BALLAST_BLAME_ALWAYS, 503},
    {R(NO_HANDSHAKE), "FFF", "yy", BALLAST_UNREACHABLE, BALLAST_BLAME_ALWAYS, 503},
    {R(NAME_REFUSED), "FFF", "yy", BALLAST_FAILED, BALLAST_BLAME_IF_SERVED, 503},
    {R(NO_PONG), "FFF", "yy", BALLAST_UNREACHABLE, BALLAST_BLAME_ALWAYS, 503},
    {R(NO_CONTINUE), "FFF", "yy", BALLAST_FAILED, BALLAST_BLAME_UNLESS_SHARED, 504},
    {R(STALE), "-CC", "nn", BALLAST_NO_VERDICT, BALLAST_BLAME_ALWAYS, 502},
    {R(RESET), "-RR", "nn", BALLAST_FAILED, BALLAST_BLAME_UNLESS_SHARED, 502},
    {R(RESET_AGAIN), "-RR", "yn", BALLAST_DROPS_ALL, BALLAST_BLAME_UNLESS_SHARED, 502},
    {R(UPLOAD_CUT), "-RR", "nn", BALLAST_FAILED, BALLAST_BLAME_IF_SERVED, 502},
    {R(VANISHED), "-RR", "yn", BALLAST_UNREACHABLE, BALLAST_BLAME_ALWAYS, 502},
    {R(GARBLED), "-RR", "nn", BALLAST_FAILED, BALLAST_BLAME_UNLESS_SHARED, 502},
    {R(TIMEOUT), "--R", "nn", BALLAST_FAILED, BALLAST_BLAME_UNLESS_SHARED, 504},
    {R(CLOSED), "-RR", "yn", BALLAST_NO_VERDICT, BALLAST_BLAME_ALWAYS, 502},
};

static const ballast_request_facts_t plain_get = {
    .method = BALLAST_METHOD_SAFE, .replayable = true, .listed = true};

static char resend_of(ballast_result_t result, ballast_request_facts_t request)
{
    return "-CFR"[ballast_rule(result, &request, BALLAST_SESSION_NONE).resend];
}

TEST(every_result_has_its_row)
{
    assert_int_equal(BALLAST_COUNT_OF(rows), BALLAST_RESULTS);
    for (int i = 0; i < BALLAST_RESULTS; i++) {
        ballast_result_t result = rows[i].result;
        assert_int_equal(result, i);
        ballast_request_facts_t request = plain_get;
        ballast_ruling_t ruling = ballast_rule(result, &request, BALLAST_SESSION_NONE);
        assert_true(ruling.move);
        assert_int_equal(ruling.verdict, rows[i].verdict);
        assert_int_equal(ruling.blame, rows[i].blame);
        assert_int_equal(ruling.answer, rows[i].answer);
        assert_int_equal(ballast_rule(result, &request, BALLAST_SESSION_MOVABLE).move,
                         rows[i].moves[0] == 'y');
        assert_int_equal(ballast_rule(result, &request, BALLAST_SESSION_BOUND).move,
                         rows[i].moves[1] == 'y');
        for (request.method = 0; request.method <= BALLAST_METHOD_SAFE; request.method++) {
            assert_int_equal(resend_of(result, request), rows[i].resends[request.method]);
        }
    }
}

TEST(each_obstacle_stops_only_the_resends_that_it_concerns)
{
    for (int i = 0; i < BALLAST_RESULTS; i++) {
        char usual = rows[i].resends[BALLAST_METHOD_SAFE];
        ballast_request_facts_t too_large = plain_get;
        ballast_request_facts_t unlisted = plain_get;
        ballast_request_facts_t left = plain_get;
        too_large.replayable = unlisted.listed = false;
        left.client_left = true;
        assert_int_equal(resend_of(i, too_large), usual == 'F' ? 'F' : '-');
        assert_int_equal(resend_of(i, unlisted), usual == 'C' ? 'C' : '-');
        assert_int_equal(resend_of(i, left), usual == 'R' || i == R(NO_CONTINUE) ? '-' : usual);
    }
}

TEST(whatever_the_facts_a_post_that_may_have_arrived_is_not_sent_again)
{
    for (int i = 0; i < BALLAST_RESULTS; i++) {
        for (int bits = 0; bits < 32 * 3; bits++) {
            ballast_request_facts_t post = {
                BALLAST_METHOD_OTHER, bits & 1, bits & 2, bits & 4, bits & 8, bits & 16};
            assert_true(ballast_result_is_unsent(i) || !ballast_rule(i, &post, bits / 32).resend);
        }
    }
}

TEST(failonstatus_takes_a_member_down_and_moves_its_session_unless_no_one_is_at_fault)
{
    ballast_request_facts_t request = plain_get;
    request.condemned = true;
    for (int i = 0; i < BALLAST_RESULTS; i++) {
        ballast_ruling_t ruling = ballast_rule(i, &request, BALLAST_SESSION_MOVABLE);
        bool unchanged = rows[i].verdict == BALLAST_NO_VERDICT ||
                         rows[i].verdict == BALLAST_UNREACHABLE || i == R(NAME_REFUSED);
        assert_int_equal(ruling.verdict, unchanged ? rows[i].verdict : BALLAST_CONDEMNED);
        assert_int_equal(ruling.move, !unchanged || rows[i].moves[0] == 'y');
    }
    assert_false(ballast_rule(R(ERROR), &request, BALLAST_SESSION_BOUND).move);
}

TEST(a_stalled_upload_excuses_a_member_that_could_be_reached)
{
    ballast_request_facts_t request = plain_get;
    request.client_stalled = request.condemned = true;
    ballast_ruling_t ruling = ballast_rule(R(TIMEOUT), &request, BALLAST_SESSION_MOVABLE);
    assert_true(ruling.verdict == BALLAST_NO_VERDICT && !ruling.move);
    assert_int_equal(ballast_rule(R(NO_CONNECTION), &request, BALLAST_SESSION_NONE).verdict,
                     BALLAST_UNREACHABLE);
}

TEST(a_bound_session_does_not_take_down_a_member_that_drops_it)
{
    assert_int_equal(ballast_rule(R(RESET_AGAIN), &plain_get, BALLAST_SESSION_BOUND).verdict,
                     BALLAST_FAILED);
}

RUN_TESTS(cmocka_unit_test(every_result_has_its_row),
          cmocka_unit_test(each_obstacle_stops_only_the_resends_that_it_concerns),
          cmocka_unit_test(whatever_the_facts_a_post_that_may_have_arrived_is_not_sent_again),
          cmocka_unit_test(
              failonstatus_takes_a_member_down_and_moves_its_session_unless_no_one_is_at_fault),
          cmocka_unit_test(a_stalled_upload_excuses_a_member_that_could_be_reached),
          cmocka_unit_test(a_bound_session_does_not_take_down_a_member_that_drops_it))
