/* One request's way through a balancer.
 *
 * balance() in request.c takes a member, runs an attempt (attempt.c), and asks retry.c whether
 * another should follow.
 */
#ifndef BALLAST_CALL_H
#define BALLAST_CALL_H

#include "core/lease.h"
#include "httpd/gate.h"
#include "httpd/replay.h"
#include "httpd/runtime.h"

/* How an attempt ended. */
typedef enum {
    BALLAST_END_ANSWER, /* with the member's own status, good or bad */
    BALLAST_END_UNREACHABLE,
    BALLAST_END_NO_LANE, /* max= connections were in use for longer than acquire= */
    BALLAST_END_RESET,
    BALLAST_END_TIMEOUT,
    BALLAST_END_OTHER, /* by the client, or by httpd itself */
} ballast_end_t;

typedef struct ballast_call ballast_call_t;

typedef struct {
    ballast_call_t *call;
    ballast_gate_t gate;
    ballast_end_t end;
    int status;           /* for httpd, if this attempt is the last */
    int transport_status; /* what the transport itself returned */
    bool unsent;          /* the member cannot have acted on the request */
    bool member_down;
    bool overridden; /* ProxyErrorOverride replaces the answer, and that is left to us */
    ap_conf_vector_t *real_config; /* from ballast_take_over_override() */
    ballast_outcome_t outcome;
} ballast_attempt_t;

#define BALLAST_SAVED_TABLES 6

/* What transports change in a request_rec. */
typedef struct {
    apr_table_t *tables[BALLAST_SAVED_TABLES], *contents[BALLAST_SAVED_TABLES];
    const char *status_line, *content_type;
    char *path_info;
    int status, no_cache;
    apr_off_t sent_bodyct, clength, read_length;
    apr_time_t mtime;
} ballast_saved_t;

struct ballast_call {
    request_rec *r;
    proxy_server_conf *conf;
    const ballast_view_t *view;
    const ballast_balancer_settings_t *settings;
    const char *path; /* what follows the balancer's name in the URL */
    bool finished;
    int status;

    ballast_ticket_t ticket;
    ballast_ticket_t reserved; /* has a lease from the drop of an answer until its retry begins */
    apr_array_header_t *tried; /* slots */
    int failovers, retries;
    apr_interval_time_t queued;
    ballast_replay_t replay;
    ballast_saved_t saved;

    struct {
        ballast_saved_t head;
        apr_bucket_brigade *body; /* NULL if there is no such answer */
    } fallback;

    /* The last sent attempt that failed. Its member is blamed unless the next fails the same way.
     */
    struct {
        bool pending;
        ballast_ref_t member;
        const char *reason; /* NULL if there is no such attempt */
    } suspect;
};

/* ---- attempt.c ---- */

/* Sends the request to the ticket's member and releases the lease. */
void ballast_attempt_run(ballast_attempt_t *attempt, ballast_call_t *call);

/* ---- rewind.c ---- */

/* Remembers the request as it is before its first attempt. */
void ballast_request_save(ballast_call_t *call);

/* Undoes what an attempt did to the response; with `all`, to the request and its variables too. */
void ballast_request_restore(ballast_call_t *call, bool all);

/* httpd notes the end of a response when it is offered to a filter, even if that drops it. */
void ballast_forget_end_of_response(request_rec *r);

/* Keeps the attempt's dropped answer, if all of it came, in case no later member answers. */
void ballast_fallback_keep(const ballast_attempt_t *attempt);

/* Gives the client the kept answer. Returns a status for httpd. */
int ballast_fallback_send(ballast_call_t *call);

/* ---- retry.c ---- */

bool ballast_is_safe(const request_rec *r);

/* Sets `member_down` and the outcome's verdict and reason from how the attempt ended. */
void ballast_attempt_judge(ballast_attempt_t *attempt);

/* For an answer that has just begun: takes a lease on another member, if the answer is one to retry
 * and one is at hand. Otherwise the client gets this answer. */
bool ballast_retry_reserve(ballast_attempt_t *attempt);

/* Readies the request and the ticket for another attempt, if one is allowed. */
bool ballast_retry_prepare(ballast_attempt_t *attempt);

/* Blames the suspect, if nothing has cleared it. */
void ballast_retry_conclude(ballast_call_t *call);

#endif
