/* The input filter that lets a request's body be read a second time.
 *
 * Without it a second attempt finds the body already consumed, and a transport sends an empty one
 * without complaint. It also shows whether an attempt failed through the client's doing.
 */
#ifndef BALLAST_REPLAY_H
#define BALLAST_REPLAY_H

#include "core/scoreboard.h"
#include "httpd/mod_proxy/base.h"

#define BALLAST_BODY_HEADERS 3

typedef struct {
    request_rec *r;
    ap_filter_t *filter; /* NULL if the request has no body */
    apr_off_t limit;

    char *kept; /* the start of the body */
    apr_off_t kept_length, kept_room;
    apr_off_t taken; /* from the client so far; all is kept while this equals kept_length */
    bool ended;

    apr_off_t declared; /* Content-Length, or 0 */
    bool bare;          /* no other filter can change the length */

    /* What other filters have made of the headers that describe the body. */
    struct {
        bool changed;
        const char *value;
    } headers[BALLAST_BODY_HEADERS];

    apr_bucket_brigade *pending; /* to deliver before reading from the client again */

    /* A filter that refuses the body writes the error page itself, in the middle of the read. */
    bool is_reading;
    apr_status_t failure; /* of a read; AP_FILTER_ERROR after such a refusal */

    /* Of the current attempt. */
    ballast_lease_t *lease; /* is told of each read; NULL outside the attempt's transport */
    apr_off_t delivered;
    apr_interval_time_t client_wait;
    apr_interval_time_t polled; /* the same, for a transport whose reads do not block */
    apr_time_t last_poll;       /* if that found nothing; or 0 */
    int declined_with;          /* the member's status, if it said that instead of "100 Continue" */
} ballast_replay_t;

void ballast_replay_register(void);

/* Keeps up to `limit` bytes of the body, if the request has one. */
void ballast_replay_begin(ballast_replay_t *replay, request_rec *r, apr_off_t limit);
void ballast_replay_end(ballast_replay_t *replay);

/* Whether all that the client has sent so far is kept, and no more than the limit is announced. */
bool ballast_replay_fits(const ballast_replay_t *replay);

/* Puts the body back for another attempt. If the last attempt was `unsent`, what it read ahead
 * serves as well, at any size. Returns false if the body would be incomplete. */
bool ballast_replay_rewind(ballast_replay_t *replay, bool unsent);

/* The kept bytes have passed the other filters already, so once the request's headers have been
 * restored, they need those filters' changes again. */
void ballast_replay_redo_headers(const ballast_replay_t *replay);

#endif
