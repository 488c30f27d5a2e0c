#include "httpd/async/client.h"

#include "async/alarm.h"
#include "async/fiber.h"
#include "httpd/async/engine.h"
#include "httpd/async/input.h"
#include "httpd/async/listener.h"
#include "httpd/async/output.h"
#include "httpd/async/totals.h"
#include "httpd/runtime.h"

#include <ap_mpm.h>
#include <mpm_common.h>
#include <scoreboard.h>
#include <sys/ioctl.h>

/* A connection is worth taking over once it has made this many requests, or waited this long. */
#define BUSY_AFTER_REQUESTS 3
#define VAIN_STAYS_IN_A_ROW 16
#define TRY_A_STAY_EVERY 8
#ifndef BALLAST_STAY_MS /* The tests also build with 0, to take over every connection. */
#define BALLAST_STAY_MS 10
#endif

/* A busy client's next request is under way when its child is told to stop. It is still served. */
#define IDLE_WHILE_STOPPING apr_time_from_sec(1)

/* As in the MPM. */
#define BRIEF_LINGER_NOTE "short-lingering-close"
#define LINGER_FOR apr_time_from_sec(30)
#define LINGER_BRIEFLY apr_time_from_sec(2)

/* What the MPM's thread shows in the scoreboard until it has let go of the connection. */
#define HANDING_OVER SERVER_BUSY_DNS

typedef struct ballast_client client_t;

/* A phase does what it can. It returns false to wait, or true if it has set another phase. */
typedef bool phase_fn(client_t *client);

struct ballast_client {
    conn_rec *c;
    ballast_link_t *link;
    ballast_strand_t *strand;
    bool is_ours;
    const worker_score *last_mpm_thread;
    const server_rec *server; /* whose timeouts apply between requests */
    apr_bucket_brigade *scratch;

    phase_fn *phase; /* NULL when it is time to go */
    apr_time_t since;
    apr_time_t heard; /* while it lingers: when bytes last came */

    /* Of the current request. */
    ballast_errand_t errand;
    ballast_fiber_t *fiber; /* NULL unless it has paused */
    int (*handle)(void *context);
    void *context;
    int status;
};

static atomic_uint vain_stays;

static phase_fn serving, writing, idling, awaiting_event, lingering, closing;

static client_t *client_of(const conn_rec *c)
{
    const ballast_link_t *link = ballast_link_of(c);
    return link ? link->client : NULL;
}

static bool begin(client_t *client, phase_fn *phase)
{
    client->phase = phase;
    client->since = ballast_now();
    return true;
}

typedef enum { HAS_COME, NOT_YET, TOO_LATE } event_t;

static event_t expect(client_t *client, int event, apr_interval_time_t timeout)
{
    if (ballast_socket_take(&client->link->socket, client->strand, event)) {
        return HAS_COME;
    }
    if (ballast_now() >= client->since + timeout) {
        return TOO_LATE;
    }
    ballast_alarm_set(client->strand, client->since + timeout);
    return NOT_YET;
}

static bool shut(client_t *client)
{
    return begin(client, ap_start_lingering_close(client->c) ? closing : lingering);
}

/* A client that keeps connections in a pool may not notice the close for long. */
static bool shut_idle(client_t *client)
{
    apr_table_setn(client->c->notes, BRIEF_LINGER_NOTE, "1");
    return shut(client);
}

static bool follow_state(client_t *client)
{
    conn_state_t *state = client->c->cs;
    if (client->fiber) {
        client->phase = serving;
        return false;
    }
    if (client->c->aborted) {
        return shut(client);
    }
#ifdef AP_MPMQ_CAN_WAITIO
    if (state->state == CONN_STATE_ASYNC_WAITIO) {
        return begin(client, awaiting_event);
    }
#endif
    return state->state == CONN_STATE_WRITE_COMPLETION ||
                   state->state == CONN_STATE_CHECK_REQUEST_LINE_READABLE
               ? begin(client, writing)
               : shut(client);
}

static bool process(client_t *client)
{
    client->c->cs->state = CONN_STATE_READ_REQUEST_LINE;
    client->c->cs->sense = CONN_SENSE_DEFAULT;
    int status = ap_run_process_connection(client->c);
    return client->fiber || status == OK || status == DONE ? follow_state(client) : shut(client);
}

static bool serving(client_t *client)
{
    if (!ballast_fiber_resume(client->fiber)) {
        return false;
    }
    request_rec *r = client->errand.r;
    client->fiber = NULL;
    client->c->cs->state = CONN_STATE_HANDLER;

    /* ap_die() takes any other status in the request for an earlier error. */
    r->status = ap_is_HTTP_VALID_RESPONSE(client->status) ? HTTP_OK : r->status;
    ap_die(client->status, r);
    client->link->trusts_events = true;
    ap_process_request_after_handler(r);
    client->link->trusts_events = false;
    return follow_state(client);
}

static bool writing(client_t *client)
{
    conn_rec *c = client->c;
    client->link->wants_flush = true;
    apr_status_t status = ballast_link_push(client->link);
    if (APR_STATUS_IS_EAGAIN(status)) {
        event_t event = expect(client, POLLOUT, client->server->timeout);
        c->aborted |= event == TOO_LATE;
        return event == TOO_LATE ? shut(client) : event == HAS_COME && begin(client, writing);
    }
    if (status == APR_SUCCESS && c->cs->sense == CONN_SENSE_WANT_READ) {
        return begin(client, awaiting_event);
    }
    if (status != APR_SUCCESS || c->keepalive != AP_CONN_KEEPALIVE || c->aborted) {
        return shut(client);
    }
    return c->data_in_input_filters ? process(client) : begin(client, idling);
}

/* An event may be stale, or only a part of a TLS record, and reading a request blocks. */
static bool idling(client_t *client)
{
    apr_interval_time_t timeout = client->server->keep_alive_timeout;
    bool is_brief = ballast_engine_is_stopping() && timeout > IDLE_WHILE_STOPPING;
    event_t event = client->link->socket.is_drained
                        ? expect(client, POLLIN, is_brief ? IDLE_WHILE_STOPPING : timeout)
                        : HAS_COME;
    if (event != HAS_COME) {
        return event == TOO_LATE && shut_idle(client);
    }
    if (ballast_link_has_request(client->link, client->scratch)) {
        return process(client);
    }
    ballast_link_begin_read(client->link);
    apr_status_t status = ap_check_pipeline(client->c, client->scratch, DEFAULT_LIMIT_BLANK_LINES);
    apr_brigade_cleanup(client->scratch);
    if (status == APR_SUCCESS) {
        return process(client);
    }
    client->link->socket.is_drained = ballast_link_has_starved(client->link);
    return APR_STATUS_IS_EAGAIN(status) || shut(client);
}

/* For another protocol, such as HTTP/2 after an upgrade. */
static bool awaiting_event(client_t *client)
{
    bool writes = client->c->cs->sense == CONN_SENSE_WANT_WRITE;
    struct pollfd now = {client->link->socket.fd, writes ? POLLOUT : POLLIN, 0};
    event_t event =
        poll(&now, 1, 0) == 1 ? HAS_COME : expect(client, now.events, client->server->timeout);
    return event == HAS_COME ? process(client) : event == TOO_LATE && shut_idle(client);
}

/* Closing with unread input would reset the connection, and could destroy the last answer. The MPM
 * counts our connections against its limit even now, so a client that has all and sends nothing
 * gets little time. */
static bool lingering(client_t *client)
{
    int fd = client->link->socket.fd;
    int unacknowledged = 0;
    char ignored[4096];
    ssize_t length = recv(fd, ignored, sizeof ignored, MSG_DONTWAIT);
    if (!length || (length < 0 && errno != EAGAIN)) {
        return begin(client, closing);
    }
    apr_time_t now = ballast_now();
    client->heard = length > 0 || client->heard < client->since ? now : client->heard;
    ioctl(fd, TIOCOUTQ, &unacknowledged);
    bool is_brief = apr_table_get(client->c->notes, BRIEF_LINGER_NOTE) != NULL;
    apr_time_t end = client->since + (is_brief ? LINGER_BRIEFLY : LINGER_FOR);
    apr_time_t calm = (unacknowledged ? now : client->heard) + LINGER_BRIEFLY;
    end = calm < end ? calm : end;
    if (now >= end) {
        return begin(client, closing);
    }
    return length > 0 || expect(client, POLLIN, end - client->since) != NOT_YET;
}

/* The MPM's thread writes to the connection just after its suspend_connection hook. */
static bool closing(client_t *client)
{
    if (__atomic_load_n(&client->last_mpm_thread->status, __ATOMIC_ACQUIRE) == HANDING_OVER) {
        ballast_alarm_set(client->strand, ballast_now());
        return false;
    }
    client->phase = NULL;
    return true;
}

static bool step(void *context)
{
    client_t *client = context;
    client->c->current_thread = ballast_engine_thread();
    while (client->phase) {
        if (!client->phase(client)) {
            return true;
        }
    }

    /* The MPM goes by this state when it takes the connection off its counts. */
    client->c->cs->state = CONN_STATE_SUSPENDED;
    apr_pool_destroy(client->c->pool);
    ballast_engine_count(-1);
    return false;
}

static void take_over(conn_rec *c, request_rec *r)
{
    (void)r;
    client_t *client = client_of(c);
    if (!client || !client->fiber || client->is_ours) {
        return;
    }
    worker_score *thread = ap_get_scoreboard_worker(c->sbh);
    __atomic_store_n(&thread->status, HANDING_OVER, __ATOMIC_RELEASE);
    client->last_mpm_thread = thread;
    client->is_ours = true;
    client->phase = serving;
    client->scratch = apr_brigade_create(c->pool, c->bucket_alloc);
    c->id = ballast_totals_join(thread, client->strand->number);
    c->sbh = NULL;
    ballast_engine_count(1);
    ballast_listener_wake_soon();
    ballast_strand_park(client->strand);
}

static void note_server(client_t *client, const request_rec *r)
{
    client->server = r->server->keep_alive_timeout_set ? r->server : client->c->base_server;
}

static int note_request(request_rec *r)
{
    client_t *client = client_of(r->connection);
    if (client && client->is_ours) {
        note_server(client, r);
        ballast_totals_add(r);
    }
    return DECLINED;
}

static apr_status_t end_strand(void *strand)
{
    ballast_strand_end(strand);
    return APR_SUCCESS;
}

/* NULL unless the handler was called by httpd's own asynchronous path, which can be suspended. */
static client_t *client_for(const request_rec *r)
{
    conn_rec *c = r->connection;
    ballast_link_t *link = ballast_link_of(c);
    if (!link || !ap_is_initial_req((request_rec *)r) || !c->cs || c->aborted ||
        c->cs->state != CONN_STATE_HANDLER || c->clogging_input_filters || ballast_errand() ||
        !ballast_engine_start()) {
        return NULL;
    }

    /* A stopping MPM may have found no connection left just before this one came. It then waits
     * only for its own threads. */
    if ((!link->client || !link->client->is_ours) && ballast_engine_is_stopping()) {
        return NULL;
    }
    if (!link->client) {
        client_t *client = apr_palloc(c->pool, sizeof *client);
        *client = (client_t){c, link, .strand = ballast_strand_create(step, client)};
        if (client->strand) {
            apr_pool_cleanup_register(c->pool, client->strand, end_strand, apr_pool_cleanup_null);
            link->client = client;
        }
    }
    return link->client;
}

/* While requests keep outlasting their stay, most do not try, which would only hold threads. */
static bool is_worth_a_stay(void)
{
    unsigned count = atomic_load_explicit(&vain_stays, memory_order_relaxed);
    return count < VAIN_STAYS_IN_A_ROW || ++vain_stays % TRY_A_STAY_EVERY == 0;
}

static void note_stay(bool was_in_vain)
{
    if (was_in_vain) {
        vain_stays++;
    } else if (vain_stays) {
        vain_stays = 0;
    }
}

static void run_errand(void *context)
{
    client_t *client = context;
    *ballast_fiber_local(BALLAST_FIBER_ERRAND) = &client->errand;
    client->status = client->handle(client->context);
}

int ballast_client_serve(request_rec *r, int (*handle)(void *context), void *context)
{
    client_t *client = client_for(r);
    ballast_fiber_t *fiber = client ? ballast_fiber_create(run_errand, client) : NULL;
    if (!fiber) {
        if (client) {
            ballast_engine_report_no_stack(r);
        }
        return handle(context);
    }
    bool stays =
        !client->is_ours && client->c->keepalives < BUSY_AFTER_REQUESTS && is_worth_a_stay();
    client->errand = (ballast_errand_t){
        r, client->strand, &client->link->socket, client->is_ours,
        .stay_until = stays ? ballast_now() + apr_time_from_msec(BALLAST_STAY_MS) : 0};

    /* The end of a pipeline may have come long before this request's turn. */
    client->errand.client_half_closed = client->c->data_in_input_filters;
    client->handle = handle;
    client->context = context;
    note_server(client, r);
    bool has_ended = ballast_fiber_resume(fiber);
    if (stays) {
        note_stay(!has_ended);
    }
    client->fiber = has_ended ? NULL : fiber;
    return has_ended ? client->status : SUSPENDED;
}

void ballast_client_register(void)
{
    ballast_link_register();
    ballast_input_register();
    ballast_output_register();
    ballast_engine_register();
    ap_hook_suspend_connection(take_over, NULL, NULL, APR_HOOK_REALLY_LAST);
    ap_hook_log_transaction(note_request, NULL, NULL, APR_HOOK_LAST);
}
