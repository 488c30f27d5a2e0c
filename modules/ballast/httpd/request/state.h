/* What the files of this folder know of one request, and of the attempts that it takes.
 *
 * request.c takes a member and runs an attempt (attempt.c), which ends with one result. The retry
 * table (core/ruling.c) turns that into a ruling, which retry.c and blame.c carry out.
 */
#ifndef BALLAST_REQUEST_STATE_H
#define BALLAST_REQUEST_STATE_H

#include "core/lease.h"
#include "httpd/request/gate.h"
#include "httpd/request/replay.h"
#include "httpd/request/rewind.h"
#include "httpd/transport/transport.h"

typedef struct ballast_request ballast_request_t;
typedef struct ballast_attempt ballast_attempt_t;

struct ballast_attempt {
    ballast_request_t *request;
    ballast_attempt_t *previous;
    ballast_attempt_t *next;           /* set as soon as another is asked for */
    ballast_reservation_t reservation; /* holds the lease */
    bool is_reconnect;                 /* it has the previous attempt's member and lease */

    const char *url;                  /* of its member, once it has one */
    apr_interval_time_t connect_time; /* 0 for none, or if unknown */
    ballast_outcome_t outcome;
    ballast_ruling_t ruling;
    bool verdict_is_held; /* until other members have shown whose fault it was */
    bool is_withdrawn;    /* it has lost a hedge's race, and has been released */
    bool is_replaced;     /* its answer was dropped for a retry, which has a lease */

    const ballast_transport_t *transport;
    ballast_delivery_t delivery;
    ballast_gate_t gate;
    bool is_stream;     /* its answer may be idle for any time */
    bool is_overridden; /* its answer was dropped for httpd's page */
    int status;         /* for httpd, if this attempt is the last */
};

struct ballast_request {
    request_rec *r;
    proxy_server_conf *conf;
    const ballast_view_t *view;
    const ballast_balancer_settings_t *settings;
    const char *path; /* what follows the balancer's name in the URL */
    const ballast_request_t
        *origin; /* the one of this balancer whose error page this is, or NULL */
    bool finished;
    int status;

    ballast_attempt_t *attempt; /* the current one */
    apr_array_header_t *tried;  /* the ids of their members */
    int failovers, retries;
    apr_time_t began;
    apr_interval_time_t queued;
    apr_interval_time_t waited; /* by its client, until the answer began */
    bool is_counted, may_be_slowest;
    ballast_replay_t replay;
    ballast_saved_t saved; /* the request as it was before its first attempt */

    /* A dropped answer, for the client if no later member gives one. */
    struct {
        ballast_saved_t head;
        apr_bucket_brigade *body; /* NULL if there is none */
    } fallback;
};

#endif
