/* The interface between an attempt and whatever talks to its member.
 *
 * A transport reads the body from the request's input filters, and writes the answer to its output
 * filters. It sends the request at most once, and knows nothing of retries, sessions or health. */
#ifndef BALLAST_TRANSPORT_TRANSPORT_H
#define BALLAST_TRANSPORT_TRANSPORT_H

#include "core/ruling.h"
#include "httpd/members/lanes.h"
#include "httpd/transport/closer.h"

/* One attempt, as its transport sees it. */
typedef struct {
    /* The attempt sets these, and zeroes the rest. */
    request_rec *r;
    proxy_server_conf *conf;
    const ballast_local_balancer_t *local;
    ballast_ref_t member;
    ballast_lanes_t *lanes;
    const char *path; /* what follows the member's URL */
    const char *name; /* for Host and TLS, if the URL has only an address; or empty */
    bool needs_new_connection;
    bool is_spawned;
    bool is_hedge; /* open() fails unless it can run beside another attempt, and at once */
    apr_interval_time_t stream_timeout; /* 0 for the member's usual one */
    apr_interval_time_t down_for;       /* if the connect should fail; only for the log */
    ballast_closable_t closable;        /* which it is during send() */

    int status;               /* for httpd: OK, DONE, or that of an error page */
    bool stops_quietly;       /* when an output filter refuses the answer */
    apr_off_t sent, received; /* as far as the transport counts them; set by close() */
    apr_interval_time_t
        connect_time; /* 0 for no connect, or if unknown; set by read_head() or send() */
    apr_time_t ready; /* when a new connection was, with any handshake; the same */
    void *state;      /* the transport's own */
} ballast_delivery_t;

/* An answer that has just begun. */
typedef struct {
    int status;         /* the member's own */
    bool is_overridden; /* the attempt must drop it for httpd's page, under ProxyErrorOverride */
} ballast_head_t;

typedef struct {
    /* Gets ready to send. If it cannot, it sets `*failure`, and nothing else is called. */
    bool (*open)(ballast_delivery_t *delivery, ballast_result_t *failure);

    /* Sends the request, and passes on the answer until it ends or fails. */
    void (*send)(ballast_delivery_t *delivery);

    /* During send(), when the answer's first bytes reach the output filters. */
    ballast_head_t (*read_head)(ballast_delivery_t *delivery);

    /* During send(), when an answer that has not ended turns out to be a stream. */
    void (*begin_stream)(ballast_delivery_t *delivery);

    /* During send(), when the head of a 101 has been sent. It may return only after the tunnel. */
    void (*relay)(ballast_delivery_t *delivery);

    /* During send(): the answer is no longer wanted. The member's lease may then be released,
     * though send() has yet to return. */
    void (*withdraw)(ballast_delivery_t *delivery);

    /* These two follow a send() that passed nothing on. The first says whether `status` is the
     * member's answer all the same. The second gives the result otherwise: `broken` says that the
     * transport told the output filters of a failure. */
    bool (*returned_answer)(const ballast_delivery_t *delivery);
    ballast_result_t (*failure)(const ballast_delivery_t *delivery, bool broken,
                                apr_interval_time_t waited);

    /* Whether a silence this long ends in the member's timeout. */
    bool (*reaches_timeout)(const ballast_delivery_t *delivery, apr_interval_time_t silence);

    void (*close)(ballast_delivery_t *delivery);
} ballast_transport_t;

#endif
