/* The retry table: what follows from the way in which an attempt ended.
 *
 * ballast_rule() is a pure function of the result, the request and its session. Its caller applies
 * the limits that need state: maxattempts, retrymax and the retry budget.
 */
#ifndef BALLAST_RULING_H
#define BALLAST_RULING_H

#include <stdbool.h>

/* How an attempt ended. */
typedef enum {
    /* Neither good nor bad for the member. */
    BALLAST_RESULT_LOCAL, /* the client or httpd itself ended it */

    /* The member began an answer. */
    BALLAST_RESULT_ANSWERED,
    BALLAST_RESULT_ERROR,       /* with a 5xx that may be the application's due */
    BALLAST_RESULT_UNAVAILABLE, /* with 502, 503, 504, or another 5xx in retryon */
    BALLAST_RESULT_CUT_SHORT,   /* and then closed the connection */
    BALLAST_RESULT_WENT_QUIET,  /* and then sent nothing until the timeout, as idle streams do */

    /* The member cannot have acted on the request. */
    BALLAST_RESULT_NO_LANE, /* max= connections were in use for longer than acquire= */
    BALLAST_RESULT_NO_ADDRESS,
    BALLAST_RESULT_NO_CONNECTION,
    BALLAST_RESULT_NO_HANDSHAKE,
    BALLAST_RESULT_NAME_REFUSED, /* the TLS handshake failed, for a name that the client chose */
    BALLAST_RESULT_NO_PONG,      /* to ping= */
    BALLAST_RESULT_NO_CONTINUE,  /* to the client's Expect, so the body was never sent */

    /* The member may have acted on it, and gave no answer. */
    BALLAST_RESULT_STALE,       /* a reused connection closed */
    BALLAST_RESULT_RESET,       /* a new connection closed */
    BALLAST_RESULT_RESET_AGAIN, /* so did the one before it, with no answer in between */
    BALLAST_RESULT_UPLOAD_CUT,  /* closed amid the body, after an answer that was never read */
    BALLAST_RESULT_VANISHED,    /* the connection closed, and no other could be made */
    BALLAST_RESULT_GARBLED,     /* what came was not a valid answer */
    BALLAST_RESULT_TIMEOUT,
    BALLAST_RESULT_CLOSED, /* by an operator */
    BALLAST_RESULTS,
} ballast_result_t;

/* What an attempt shows about its member, from the best to the worst. */
typedef enum {
    BALLAST_NO_VERDICT,
    BALLAST_ANSWERED,
    BALLAST_ERRED,  /* counts towards its error rate */
    BALLAST_FAILED, /* counts towards ejectafter too */
    BALLAST_HUNG,   /* ejects it at once; given by upkeep, to requests that have not ended */

    /* These take it down at once. */
    BALLAST_DROPS_ALL,
    BALLAST_UNREACHABLE,
    BALLAST_CONDEMNED, /* by failonstatus or failontimeout */
} ballast_verdict_t;

/* Each kind of method may be sent again wherever the one before it may. */
typedef enum {
    BALLAST_METHOD_OTHER,      /* such as POST */
    BALLAST_METHOD_IDEMPOTENT, /* such as PUT */
    BALLAST_METHOD_SAFE,       /* GET, HEAD and OPTIONS */
} ballast_method_kind_t;

typedef struct {
    ballast_method_kind_t method;
    bool replayable;     /* its whole body can be sent again */
    bool listed;         /* retryon names the result or the status */
    bool condemned;      /* failonstatus or failontimeout applies */
    bool client_stalled; /* the client kept the member waiting */
    bool client_left;
} ballast_request_facts_t;

typedef enum {
    BALLAST_SESSION_NONE,
    BALLAST_SESSION_MOVABLE,
    BALLAST_SESSION_BOUND, /* by nofailover */
} ballast_session_kind_t;

typedef enum {
    BALLAST_RESEND_NEVER,
    BALLAST_RESEND_RECONNECT, /* to the same member, on a new connection; no limit applies */
    BALLAST_RESEND_FAILOVER,  /* to another member, within maxattempts */
    BALLAST_RESEND_RETRY,     /* to another member, within retrymax and the budget */
} ballast_resend_t;

/* A request can be what fails, so most verdicts wait to see how it fares on other members. */
typedef enum {
    BALLAST_BLAME_ALWAYS,
    BALLAST_BLAME_FIRST,         /* at once, unless it has just failed that way on another member */
    BALLAST_BLAME_UNLESS_SHARED, /* unless it fails so on another too, and none serves it */
    BALLAST_BLAME_IF_SERVED,     /* only if another member answers it */
} ballast_blame_t;

typedef struct {
    ballast_resend_t resend;

    /* Whether the request may leave its member: always, if it has no session. A failover or a retry
     * needs this. A bound session that leaves can only follow its member's `redirect`. */
    bool move;

    ballast_verdict_t verdict;
    ballast_blame_t blame;
    int answer; /* our status if no other attempt follows; 0 leaves the member's or httpd's */
} ballast_ruling_t;

ballast_ruling_t ballast_rule(ballast_result_t result, const ballast_request_facts_t *request,
                              ballast_session_kind_t session);

/* The result in a sentence about the member, or NULL where its status says more. */
const char *ballast_result_reason(ballast_result_t result);

/* How it failed, in one word for logs; empty where the status says all. */
const char *ballast_result_word(ballast_result_t result);

/* The word in retryon that allows a resend, or NULL where the status decides, or nothing. */
const char *ballast_result_keyword(ballast_result_t result);

/* The ruling's `answer`, which depends on the result alone. */
int ballast_result_status(ballast_result_t result);

/* Whether the member failed the request, whoever turns out to be to blame. */
bool ballast_result_is_failure(ballast_result_t result);

static inline bool ballast_result_is_answer(ballast_result_t result)
{
    return result >= BALLAST_RESULT_ANSWERED && result <= BALLAST_RESULT_WENT_QUIET;
}

static inline bool ballast_result_is_unsent(ballast_result_t result)
{
    return result >= BALLAST_RESULT_NO_LANE && result <= BALLAST_RESULT_NO_CONTINUE;
}

#endif
