#include "core/ruling.h"

#include <stddef.h>

typedef struct {
    ballast_resend_t resend;
    ballast_method_kind_t methods; /* the first kind that is sent again */
    bool moves_session;
    ballast_verdict_t verdict;
    ballast_blame_t blame;
    int answer;
    const char *keyword, *reason;
} row_t;

#define ROW(result, resend, methods, session, verdict, blame, ...)                                 \
    [BALLAST_RESULT_##result] = {BALLAST_RESEND_##resend, BALLAST_METHOD_##methods, session,       \
                                 BALLAST_##verdict,       BALLAST_BLAME_##blame,    __VA_ARGS__}
#define STAYS false
#define MOVES true

/* clang-format off */
static const row_t table[BALLAST_RESULTS] = {
    /*  result         resend     methods     session verdict      blame          answer retryon */
    ROW(LOCAL,         NEVER,     OTHER,      STAYS,  NO_VERDICT,  ALWAYS,        0,   NULL, NULL),
    ROW(ANSWERED,      RETRY,     IDEMPOTENT, STAYS,  ANSWERED,    ALWAYS,        0,   NULL, NULL),
    ROW(ERROR,         RETRY,     IDEMPOTENT, STAYS,  ERRED,       ALWAYS,        0,   NULL, NULL),
    ROW(UNAVAILABLE,   RETRY,     IDEMPOTENT, STAYS,  FAILED,      UNLESS_SHARED, 0,   NULL, NULL),
    ROW(CUT_SHORT,     NEVER,     OTHER,      STAYS,  FAILED,      ALWAYS,        0,   NULL,
        "it cut its answer short"),
    ROW(WENT_QUIET,    NEVER,     OTHER,      STAYS,  NO_VERDICT,  ALWAYS,        0,   NULL, NULL),
    ROW(NO_LANE,       FAILOVER,  OTHER,      STAYS,  NO_VERDICT,  ALWAYS,        503, "connect",
        NULL),
    ROW(NO_ADDRESS,    FAILOVER,  OTHER,      MOVES,  UNREACHABLE, ALWAYS,        503, "connect",
        "its name does not resolve"),
    ROW(NO_CONNECTION, FAILOVER,  OTHER,      MOVES,  UNREACHABLE, ALWAYS,        503, "connect",
        "the connection failed"),
    ROW(NO_HANDSHAKE,  FAILOVER,  OTHER,      MOVES,  UNREACHABLE, ALWAYS,        503, "connect",
        "the TLS handshake failed"),
    ROW(NAME_REFUSED,  FAILOVER,  OTHER,      MOVES,  FAILED,      IF_SERVED,     503, "connect",
        "the TLS handshake failed"),
    ROW(NO_PONG,       FAILOVER,  OTHER,      MOVES,  UNREACHABLE, ALWAYS,        503, "connect",
        "it did not answer the ping"),
    ROW(NO_CONTINUE,   FAILOVER,  OTHER,      MOVES,  FAILED,      UNLESS_SHARED, 504, "connect",
        "it timed out"),
    ROW(STALE,         RECONNECT, IDEMPOTENT, STAYS,  NO_VERDICT,  ALWAYS,        502, NULL, NULL),
    ROW(RESET,         RETRY,     IDEMPOTENT, STAYS,  FAILED,      UNLESS_SHARED, 502, "reset",
        "it closed the connection"),
    ROW(RESET_AGAIN,   RETRY,     IDEMPOTENT, MOVES,  DROPS_ALL,   UNLESS_SHARED, 502, "reset",
        "it closes every connection"),
    ROW(UPLOAD_CUT,    RETRY,     IDEMPOTENT, STAYS,  FAILED,      IF_SERVED,     502, "reset",
        "it closed the connection"),
    ROW(VANISHED,      RETRY,     IDEMPOTENT, MOVES,  UNREACHABLE, ALWAYS,        502, "reset",
        "the connection failed"),
    ROW(GARBLED,       RETRY,     IDEMPOTENT, STAYS,  FAILED,      UNLESS_SHARED, 502, "reset",
        "its answer was not valid"),
    ROW(TIMEOUT,       RETRY,     SAFE,       STAYS,  FAILED,      UNLESS_SHARED, 504, "timeout",
        "it timed out"),
    ROW(CLOSED,        RETRY,     IDEMPOTENT, MOVES,  NO_VERDICT,  ALWAYS,        502, "reset", NULL),
};
/* clang-format on */

static bool allows_resend(const row_t *row, const ballast_request_facts_t *request)
{
    bool repeatable = request->method >= row->methods && request->replayable;
    switch (row->resend) {
    case BALLAST_RESEND_RECONNECT:
        return repeatable;
    case BALLAST_RESEND_FAILOVER:
        /* Only one of these failures has cost the member a wait that the next would have too. */
        return request->listed && !(request->client_left && row->answer == 504);
    default:
        return repeatable && request->listed && !request->client_left;
    }
}

ballast_ruling_t ballast_rule(ballast_result_t result, const ballast_request_facts_t *request,
                              ballast_session_kind_t session)
{
    const row_t *row = &table[result];
    bool bound = session == BALLAST_SESSION_BOUND;
    bool sent = !ballast_result_is_unsent(result);
    bool moves = row->moves_session;
    ballast_ruling_t ruling = {
        .resend = allows_resend(row, request) ? row->resend : BALLAST_RESEND_NEVER,
        .verdict = row->verdict,
        .blame = row->blame,
        .answer = row->answer,
    };

    bool open_to_doubt = row->verdict != BALLAST_NO_VERDICT &&
                         row->verdict != BALLAST_UNREACHABLE &&
                         result != BALLAST_RESULT_NAME_REFUSED;
    if (open_to_doubt && request->condemned) {
        ruling.verdict = BALLAST_CONDEMNED;
        ruling.blame = BALLAST_BLAME_FIRST;
        moves = true;
    } else if (row->verdict == BALLAST_DROPS_ALL && bound) {
        /* Taking the member down would only turn its sessions' chance of an answer into a 503. */
        ruling.verdict = BALLAST_FAILED;
    }
    if (open_to_doubt && request->client_stalled && ruling.verdict != BALLAST_ANSWERED) {
        ruling.verdict = BALLAST_NO_VERDICT;
        moves = false;
    }
    ruling.move = session == BALLAST_SESSION_NONE || (moves && !(bound && sent));
    return ruling;
}

const char *ballast_result_reason(ballast_result_t result)
{
    return table[result].reason;
}

const char *ballast_result_keyword(ballast_result_t result)
{
    return table[result].keyword;
}

int ballast_result_status(ballast_result_t result)
{
    return table[result].answer;
}

bool ballast_result_is_failure(ballast_result_t result)
{
    return table[result].verdict >= BALLAST_FAILED && result != BALLAST_RESULT_NAME_REFUSED;
}

const char *ballast_result_word(ballast_result_t result)
{
    static const char *const words[BALLAST_RESULTS] = {
        [BALLAST_RESULT_LOCAL] = "abandoned",
        [BALLAST_RESULT_CUT_SHORT] = "cut-short",
        [BALLAST_RESULT_WENT_QUIET] = "went-quiet",
        [BALLAST_RESULT_NO_LANE] = "no-free-connection",
        [BALLAST_RESULT_NO_ADDRESS] = "no-address",
        [BALLAST_RESULT_NO_CONNECTION] = "connect-failed",
        [BALLAST_RESULT_NO_HANDSHAKE] = "tls-failed",
        [BALLAST_RESULT_NAME_REFUSED] = "tls-failed",
        [BALLAST_RESULT_NO_PONG] = "no-pong",
        [BALLAST_RESULT_NO_CONTINUE] = "timeout",
        [BALLAST_RESULT_STALE] = "stale-connection",
        [BALLAST_RESULT_RESET] = "reset",
        [BALLAST_RESULT_RESET_AGAIN] = "reset",
        [BALLAST_RESULT_UPLOAD_CUT] = "reset",
        [BALLAST_RESULT_VANISHED] = "reset",
        [BALLAST_RESULT_GARBLED] = "garbled",
        [BALLAST_RESULT_TIMEOUT] = "timeout",
        [BALLAST_RESULT_CLOSED] = "closed",
    };
    return words[result] ? words[result] : "";
}
