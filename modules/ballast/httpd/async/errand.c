#include "httpd/async/errand.h"

#include "async/alarm.h"
#include "async/fiber.h"
#include "async/port.h"

#include <http_ssl.h>
#include <netinet/tcp.h>

/* A client that shuts its side this soon after its last byte is taken to wait for the answer. */
#define HALF_CLOSE_WITHIN_MS 20

#define BLOCK_FOR_MS 10 /* in a thread, where waking the strand does not end a wait */

int ballast_socket_take(ballast_socket_t *socket, ballast_strand_t *strand, int events)
{
    if (!socket->has_port && !(socket->has_port = ballast_port_open(socket->fd))) {
        shutdown(socket->fd, SHUT_RDWR);
        socket->is_drained = false;
        return POLLERR;
    }
    int come = ballast_port_take(socket->fd, strand, events);
    socket->is_drained &= !(come && events & POLLIN);
    return come;
}

ballast_errand_t *ballast_errand(void)
{
    return *ballast_fiber_local(BALLAST_FIBER_ERRAND);
}

ballast_errand_t *ballast_errand_of(const request_rec *r)
{
    ballast_errand_t *errand = ballast_errand();
    return errand && errand->r == r ? errand : NULL;
}

ballast_errand_t *ballast_patient_errand(void)
{
    ballast_errand_t *errand = ballast_errand();
    return errand && errand->is_patient ? errand : NULL;
}

/* The MPM would close an aborted connection instead of leaving it to us. */
static bool may_pause(const ballast_errand_t *errand)
{
    return errand->has_paused || !errand->r->connection->aborted;
}

static void pause_until(ballast_errand_t *errand, apr_time_t deadline)
{
    errand->has_paused = true;
    ballast_alarm_set(errand->strand, deadline);
    ballast_fiber_pause();
}

static void block(ballast_pollfd_t *watches, int count, apr_interval_time_t timeout)
{
    struct pollfd polled[BALLAST_MOST_WATCHES];
    for (int i = 0; i < count; i++) {
        polled[i] = (struct pollfd){watches[i].socket->fd, (short)watches[i].events, 0};
    }
    apr_interval_time_t milliseconds = timeout > 0 ? (timeout + 999) / 1000 : 0;
    poll(polled, (nfds_t)count, milliseconds < BLOCK_FOR_MS ? (int)milliseconds : BLOCK_FOR_MS);
    for (int i = 0; i < count; i++) {
        watches[i].come = watches[i].events ? polled[i].revents : polled[i].revents & POLLERR;
        watches[i].socket->is_drained &= !(watches[i].come && watches[i].events & POLLIN);
    }
}

static bool take_events(const ballast_errand_t *errand, ballast_pollfd_t *watches, int count)
{
    bool any = false;
    for (int i = 0; i < count; i++) {
        watches[i].come = ballast_socket_take(watches[i].socket, errand->strand, watches[i].events);
        any |= watches[i].come != 0;
    }
    return any;
}

void ballast_errand_wait(ballast_errand_t *errand, ballast_pollfd_t *watches, int count,
                         apr_time_t deadline)
{
    if (!errand->has_paused) {
        apr_time_t now = ballast_now();
        bool must_stay = !may_pause(errand);
        if (must_stay || now < errand->stay_until) {
            block(watches, count,
                  (must_stay || deadline < errand->stay_until ? deadline : errand->stay_until) -
                      now);
            return;
        }
    }
    if (!take_events(errand, watches, count)) {
        pause_until(errand, deadline);
        take_events(errand, watches, count);
    }
}

void ballast_errand_sleep(ballast_errand_t *errand, apr_time_t deadline)
{
    errand->stay_until = 0;
    ballast_errand_wait(errand, NULL, 0, deadline);
}

/* The segment with the FIN counts as an ACK, but not as data. A TLS client announces its close with
 * data, so its times show nothing. */
static bool has_only_half_closed(const ballast_errand_t *errand)
{
    struct tcp_info info;
    socklen_t size = sizeof info;
    return !ap_ssl_conn_is_ssl(errand->r->connection) &&
           getsockopt(errand->client->fd, IPPROTO_TCP, TCP_INFO, &info, &size) == 0 &&
           info.tcpi_last_data_recv <= info.tcpi_last_ack_recv + HALF_CLOSE_WITHIN_MS;
}

static bool has_sent_another_request(const ballast_errand_t *errand)
{
    request_rec *r = errand->r;
    if (ap_request_has_body(r)) {
        return false;
    }
    apr_bucket_brigade *scratch = apr_brigade_create(r->pool, r->connection->bucket_alloc);
    apr_status_t status = ap_check_pipeline(r->connection, scratch, DEFAULT_LIMIT_BLANK_LINES);
    apr_brigade_destroy(scratch);
    return status == APR_SUCCESS;
}

static bool client_has_left(ballast_errand_t *errand, int come)
{
    if (come == POLLRDHUP && (has_only_half_closed(errand) || has_sent_another_request(errand))) {
        errand->client_half_closed = true;
    } else if (come) {
        errand->client_left = true;
        errand->r->connection->aborted = 1;
        ballast_hush(errand->r);
    }
    return errand->client_left;
}

apr_status_t ballast_errand_await(ballast_errand_t *errand, ballast_socket_t *socket, int event,
                                  apr_interval_time_t timeout)
{
    apr_time_t deadline = timeout < 0 ? APR_INT64_MAX : ballast_now() + timeout;
    bool minds_client = errand->minds_client && event == POLLIN && socket != errand->client;
    do {
        const ballast_rival_t *rival = errand->rival;
        ballast_pollfd_t watches[BALLAST_MOST_WATCHES] = {{socket, event, 0}};
        int count = 1;
        if (rival) {
            watches[count++] = (ballast_pollfd_t){rival->socket, POLLIN, 0};
        }
        if (minds_client) {
            watches[count++] =
                (ballast_pollfd_t){errand->client, errand->client_half_closed ? 0 : POLLRDHUP, 0};
        }
        ballast_errand_wait(errand, watches, count, deadline);
        if (rival && watches[1].come && rival->has_won(rival->context)) {
            return ECANCELED;
        }
        if (watches[0].come) {
            return APR_SUCCESS;
        }
        if (minds_client && client_has_left(errand, watches[count - 1].come)) {
            return APR_ECONNABORTED;
        }
    } while (ballast_now() < deadline);
    return APR_TIMEUP;
}

void ballast_errand_await_word(ballast_errand_t *errand, ballast_word_t *word, apr_uint32_t value,
                               apr_interval_time_t timeout)
{
    ballast_pollfd_t client = {errand->client, POLLRDHUP, 0};
    errand->stay_until = 0;
    ballast_alarm_watch(errand->strand, word, value);
    if (*word == value) {
        ballast_errand_wait(errand, &client, 1, ballast_now() + timeout);
    }
    ballast_alarm_watch(errand->strand, NULL, 0);
}

bool ballast_errand_pin(ballast_errand_t *errand, bool pinned)
{
    if (!may_pause(errand)) {
        return false;
    }
    errand->strand->is_pinned = pinned;
    ballast_strand_wake(errand->strand);
    pause_until(errand, APR_INT64_MAX);
    return true;
}

const struct ap_logconf *ballast_hush(request_rec *r)
{
    static const struct ap_logconf quiet = {.level = APLOG_CRIT};
    return __atomic_exchange_n(&r->log, &quiet, __ATOMIC_RELAXED);
}
