/* The output filter that sees a member's answer before anything else does. It holds nothing back:
 * at the first bucket it asks whether to let the answer through, and then passes or drops all of
 * it. Once anything has passed, the request can never be sent again. */
#ifndef BALLAST_GATE_H
#define BALLAST_GATE_H

#include "httpd/mod_proxy/base.h"

#include <stdatomic.h>

typedef enum {
    BALLAST_GATE_SHUT,    /* nothing has come */
    BALLAST_GATE_OPEN,    /* the client is getting the answer */
    BALLAST_GATE_DROPPED, /* the answer was not wanted */
    BALLAST_GATE_BROKEN,  /* the transport's first word was that the member had failed */
} ballast_gate_state_t;

typedef struct {
    /* Is told that an answer with r->status has begun, and says whether to drop it. `ended` then
     * tells whether all of it has come. */
    bool (*on_answer)(void *context);
    void (*on_upgraded)(void *context); /* the head of a 101 has been sent */
    void (*on_more)(void *context);     /* some of an unfinished answer has passed; may be NULL */
    void *context;
    bool may_cut; /* stop the transport at once when dropping, instead of reading on */

    /* Once this is true nothing passes, as the end of a socket may look like an answer's. */
    const atomic_bool *is_closed;

    /* What is written while this is true comes from an input filter, and not from the member. */
    const bool *reads_client;

    request_rec *r;
    ap_filter_t *filter, *upgrade_filter;
    ballast_gate_state_t state;
    bool ended, cut_short, client_failed, is_upgrading;
    bool unbounded; /* the answer is not known to be small */
    apr_off_t bytes;
    apr_time_t last_passed;          /* when the transport last went back to wait for the member */
    apr_interval_time_t client_wait; /* spent in passing an unfinished answer on */
    const char *upgrade_cookie;  /* on_answer may set this, to add a Set-Cookie header to a 101 */
    apr_bucket_brigade *dropped; /* as much as has come of a small answer that was not wanted */
} ballast_gate_t;

void ballast_gate_register(void);

/* Set the first seven fields and zero the rest. The gate must stay where it is until removed. */
void ballast_gate_insert(ballast_gate_t *gate, request_rec *r);
void ballast_gate_remove(ballast_gate_t *gate);

/* Ends an answer that its transport left unfinished, so that the client sees it as cut off. */
void ballast_gate_abort(ballast_gate_t *gate);

#endif
