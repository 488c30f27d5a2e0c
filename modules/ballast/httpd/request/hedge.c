#include "httpd/request/hedge.h"

#include "core/values.h"
#include "httpd/async/peek.h"
#include "httpd/mod_proxy/handler.h"
#include "httpd/request/attempt.h"

#define TIMED_OUT (-4) /* beside the values of ballast_link_peek_status() */

typedef struct {
    ballast_attempt_t *attempt;
    ballast_link_t *link; /* once its request has been sent */
    apr_time_t deadline;
    int status;
} runner_t;

typedef struct {
    ballast_request_t *request;
    ballast_errand_t *errand;
    runner_t first, second;
    ballast_rival_t rival; /* the first, to the second */
} race_t;

bool ballast_may_be_hedged(const ballast_request_t *request, const ballast_criteria_t *criteria)
{
    request_rec *r = request->r;
    return request->settings->hedge && ballast_errand_of(r) &&
           (r->method_number == M_GET || r->method_number == M_OPTIONS) &&
           !ap_request_has_body(r) && !r->expecting_100 &&
           !apr_table_get(r->headers_in, "Upgrade") && !criteria->exceptions.asks_stream &&
           !criteria->session.count && !criteria->affinity;
}

static bool is_good(const race_t *race, int status)
{
    const ballast_balancer_settings_t *settings = race->request->settings;
    return status > 0 && status < HTTP_INTERNAL_SERVER_ERROR &&
           !ballast_list_has_status(settings->retryon, status) &&
           !ballast_list_has_status(settings->failonstatus, status);
}

static void line_up(runner_t *runner, ballast_link_t *link)
{
    apr_interval_time_t timeout = ballast_link_timeout(link);
    runner->link = link;
    runner->deadline = timeout < 0 ? APR_INT64_MAX : ballast_now() + timeout;
}

/* An interim answer ends the wait only before there is a race. Later it renews the timeout. */
static int peek(const race_t *race, runner_t *runner)
{
    ballast_link_t *link = runner->link;
    if (!race->rival.socket) {
        return ballast_link_peek_status(link);
    }
    apr_uint32_t skipped = link->interim.bytes;
    int status = ballast_link_peek_final_status(link);
    if (link->interim.bytes != skipped) {
        line_up(runner, link);
    }
    return status;
}

/* Until the runner has a status, or the wait ends otherwise. */
static apr_status_t await_status(const race_t *race, runner_t *runner, apr_time_t until)
{
    ballast_socket_t *socket = &runner->link->socket;
    while (!runner->status) {
        bool may_time_out = runner->deadline <= until;
        apr_interval_time_t left = (may_time_out ? runner->deadline : until) - ballast_now();
        apr_status_t status = socket->is_drained ? ballast_errand_await(race->errand, socket,
                                                                        POLLIN, left > 0 ? left : 0)
                                                 : APR_SUCCESS;
        if (status != APR_SUCCESS) {
            runner->status = status == APR_TIMEUP && may_time_out ? TIMED_OUT : 0;
            return status;
        }
        runner->status = peek(race, runner);
    }
    return APR_SUCCESS;
}

static ballast_result_t result_of(const race_t *race, const runner_t *runner)
{
    switch (runner->status) {
    case BALLAST_PEEK_NOTHING:
    case BALLAST_PEEK_PARTIAL:
        return BALLAST_RESULT_LOCAL;
    case BALLAST_PEEK_CLOSED:
        return runner->link->c->keepalives ? BALLAST_RESULT_STALE : BALLAST_RESULT_RESET;
    case BALLAST_PEEK_GARBLED:
        return BALLAST_RESULT_GARBLED;
    case TIMED_OUT:
        return BALLAST_RESULT_TIMEOUT;
    default:
        return ballast_result_of_status(race->request, runner->status);
    }
}

/* A failure that has come together with the winning answer still counts. */
static void lose(const race_t *race, runner_t *runner)
{
    if (!runner->status && runner->link) {
        int status = peek(race, runner);
        runner->status = is_good(race, status) ? 0 : status;
    }
    race->errand->rival = NULL;
    ballast_attempt_withdraw(runner->attempt, result_of(race, runner),
                             runner->status > 0 ? runner->status : 0);
}

/* A failure of the first leaves the race to the second. A status that cannot be seen whole leaves
 * it to the first, as if there were no hedge. */
static bool first_has_won(void *context)
{
    race_t *race = context;
    race->first.status = peek(race, &race->first);
    if (is_good(race, race->first.status) || race->first.status == BALLAST_PEEK_PARTIAL) {
        lose(race, &race->second);
        ballast_hush(race->request->r);
    } else if (race->first.status) {
        race->errand->rival = NULL;
    }
    return race->second.attempt->is_withdrawn;
}

static apr_status_t on_second_sent(void *context, ballast_link_t *link)
{
    race_t *race = context;
    runner_t *second = &race->second;
    line_up(second, link);
    await_status(race, second, APR_INT64_MAX);
    if (is_good(race, second->status) || (second->status == BALLAST_PEEK_PARTIAL &&
                                          race->first.status && !second->attempt->is_withdrawn)) {
        lose(race, &race->first);
        second->attempt->previous = race->first.attempt;
        race->request->attempt = second->attempt;
        ballast_hedge_wins(&second->attempt->reservation);
        apr_table_setn(race->request->r->subprocess_env, "BALLAST_REASON", "hedge");
        return APR_SUCCESS;
    }
    if (!second->attempt->is_withdrawn) {
        lose(race, second);
    }
    ballast_hush(race->request->r);
    return ECANCELED;
}

static bool reserve_second(race_t *race)
{
    ballast_request_t *request = race->request;
    const ballast_reservation_t *first = &race->first.attempt->reservation;
    ballast_attempt_t *attempt = race->second.attempt =
        apr_palloc(request->r->pool, sizeof *attempt);
    *attempt = (ballast_attempt_t){.request = request,
                                   .reservation = {.roster = first->roster,
                                                   .generation = first->generation,
                                                   .criteria = first->criteria,
                                                   .impatient = true,
                                                   .parks = true}};
    ballast_criteria_t *criteria = &attempt->reservation.criteria;
    criteria->exceptions.tried = (const apr_uint64_t *)request->tried->elts;
    criteria->exceptions.tried_count = request->tried->nelts;
    criteria->resent = criteria->is_hedge = true;
    criteria->tier = first->tier;
    if (ballast_acquire(&attempt->reservation) != BALLAST_GRANTED) {
        return false;
    }
    APR_ARRAY_PUSH(request->tried, apr_uint64_t) =
        attempt->reservation.decision.member->candidate.id;
    return true;
}

/* The second starts from the request as it was before the first. If it loses, the first goes on
 * from where it was. */
static void run_second(race_t *race)
{
    ballast_request_t *request = race->request;
    ballast_errand_t *errand = race->errand;
    ballast_attempt_t *first = race->first.attempt;
    ballast_attempt_t *second = race->second.attempt;
    request_rec *r = request->r;
    char *filename = r->filename;
    const char *reason = apr_table_get(r->subprocess_env, "BALLAST_REASON");
    ballast_saved_t saved;
    apr_table_setn(r->subprocess_env, "BALLAST_ATTEMPTS", "2");
    ballast_request_save(r, &saved);
    ballast_gate_remove(&first->gate);
    ballast_take_prefetched(r);
    ballast_request_restore(r, &request->saved);
    apr_table_setn(r->subprocess_env, "BALLAST_ATTEMPTS", "2");
    apr_table_setn(r->subprocess_env, "BALLAST_REASON", reason);

    race->rival = (ballast_rival_t){&race->first.link->socket, first_has_won, race};
    errand->rival = &race->rival;
    errand->on_sent = on_second_sent;
    errand->is_patient = errand->minds_client = false;
    ballast_attempt_run(second);
    errand->rival = NULL;
    errand->on_sent = NULL;
    errand->is_patient = errand->minds_client = true;
    if (first->is_withdrawn) {
        return;
    }
    if (second->reservation.lease) {
        ballast_release(&second->reservation, &second->outcome);
    }

    /* A member that could not be asked at once, or not in a race, may still take a retry. */
    if (!second->gate.context && second->outcome.result != BALLAST_RESULT_NO_ADDRESS) {
        apr_array_pop(request->tried);
    }
    first->previous = second;
    r->filename = filename;
    ballast_request_restore(r, &saved);
    ballast_gate_insert(&first->gate, r);
}

static apr_status_t on_first_sent(void *context, ballast_link_t *link)
{
    race_t *race = context;
    runner_t *first = &race->first;
    const ballast_reservation_t *reservation = &first->attempt->reservation;
    line_up(first, link);
    if (await_status(race, first, reservation->started + reservation->hedge_delay) == APR_TIMEUP &&
        !first->status && reserve_second(race)) {
        run_second(race);
    }
    if (first->attempt->is_withdrawn) {
        ballast_hush(race->request->r);
        return ECANCELED;
    }

    /* mod_proxy_http would wait for the whole timeout again. */
    await_status(race, first, APR_INT64_MAX);
    if (first->status == TIMED_OUT) {
        apr_socket_timeout_set(link->apr_socket, 1);
    }
    return APR_SUCCESS;
}

void ballast_run_hedged(ballast_request_t *request)
{
    ballast_attempt_t *attempt = request->attempt;
    if (!attempt->reservation.hedge_delay || attempt->is_reconnect) {
        ballast_attempt_run(attempt);
        return;
    }
    race_t race = {request, ballast_errand(), .first = {.attempt = attempt}};
    race.errand->on_sent = on_first_sent;
    race.errand->context = &race;
    ballast_attempt_run(attempt);
    race.errand->on_sent = NULL;
    race.errand->context = NULL;
}
