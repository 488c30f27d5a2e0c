#include "httpd/members/lanes.h"

#include "async/fiber.h"
#include "httpd/async/errand.h"
#include "httpd/members/addresses.h"
#include "httpd/mod_proxy/lane_worker.h"
#include "httpd/mod_proxy/sizes.h"

#include <ap_mpm.h>

/* Closing a large pool's connections in one go would take a core from the requests. */
#define CLOSED_AT_ONCE 4
#define PAUSE_BETWEEN_CLOSINGS 400 /* microseconds */
#define MOST_PACED 2000

/* Threads bound the lanes of other requests, but a burst of errands may leave thousands. */
#define SURPLUS_IDLE_FOR apr_time_from_sec(5)

typedef struct ballast_lane_waiter {
    ballast_strand_t *strand;
    bool has_turn; /* it has been counted as a borrower */
    struct ballast_lane_waiter *next;
} waiter_t;

static _Atomic(ballast_lane_t *) discarded;

/* The outermost lane that is held, as attempts can nest. */
static void **holder(void)
{
    return ballast_fiber_local(BALLAST_FIBER_LANE);
}

void ballast_lanes_init(ballast_lanes_t *lanes, const proxy_worker_shared *pattern,
                        ap_conf_vector_t *section, int most)
{
    *lanes = (ballast_lanes_t){.pattern = pattern,
                               .section = section,
                               .most = most,
                               .has_name = ballast_has_name(pattern)};
    lanes->last_waiter = &lanes->waiters;
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(&lanes->returned, &attributes);
    pthread_condattr_destroy(&attributes);
    pthread_mutex_init(&lanes->mutex, NULL);
}

static ballast_lane_t *open_lane(const ballast_lanes_t *lanes, server_rec *server)
{
    apr_pool_t *pool = ballast_pool_create();
    ballast_lane_t *lane = apr_pcalloc(pool, sizeof *lane);
    lane->pool = pool;
    lane->pattern = lanes->pattern;
    lane->worker = apr_pcalloc(pool, ballast_proxy_sizes.worker);
    lane->worker->section_config = lanes->section;
    proxy_worker_shared *shared = apr_pmemdup(pool, lane->pattern, ballast_proxy_sizes.shared);
    if (ballast_lane_worker_init(lane->worker, shared, server, pool) != APR_SUCCESS) {
        apr_pool_destroy(pool);
        return NULL;
    }
    return lane;
}

static void discard(ballast_lane_t *lane)
{
    while (lane) {
        ballast_lane_t *rest = lane->next;
        lane->next = discarded;
        while (!atomic_compare_exchange_weak(&discarded, &lane->next, lane)) {
        }
        lane = rest;
    }
}

void ballast_lanes_close_discarded(bool may_pause)
{
    ballast_lane_t *lane = atomic_exchange(&discarded, NULL);
    for (int closed = 1; lane; closed++) {
        ballast_lane_t *rest = lane->next;
        apr_pool_destroy(lane->pool);
        if (may_pause && closed % CLOSED_AT_ONCE == 0 && closed <= MOST_PACED) {
            apr_sleep(PAUSE_BETWEEN_CLOSINGS);
        }
        lane = rest;
    }
}

static bool has_room(const ballast_lanes_t *lanes)
{
    return !lanes->most || lanes->borrowed < lanes->most;
}

static void unlist(ballast_lanes_t *lanes, waiter_t *waiter)
{
    waiter_t **link = &lanes->waiters;
    while (*link != waiter) {
        link = &(*link)->next;
    }
    *link = waiter->next;
    lanes->last_waiter = *link ? lanes->last_waiter : link;
}

/* Errands and threads take turns, so that neither kind starves the other. */
static void give_turns(ballast_lanes_t *lanes)
{
    bool threads_first = lanes->blocked && (lanes->turns++ & 1);
    while (lanes->waiters && !threads_first && has_room(lanes)) {
        waiter_t *first = lanes->waiters;
        unlist(lanes, first);
        lanes->borrowed++;
        first->has_turn = true;
        ballast_strand_wake(first->strand);
    }
    if (lanes->blocked) {
        pthread_cond_signal(&lanes->returned);
    }
}

void ballast_lanes_renew(ballast_lanes_t *lanes, const proxy_worker_shared *pattern, int most)
{
    pthread_mutex_lock(&lanes->mutex);
    lanes->pattern = pattern;
    lanes->most = most;
    discard(lanes->idle);
    lanes->idle = NULL;
    give_turns(lanes);
    pthread_cond_broadcast(&lanes->returned);
    pthread_mutex_unlock(&lanes->mutex);
}

/* The list is in the order of last use, so whatever follows an expired lane has expired too. */
static void discard_expired(ballast_lanes_t *lanes, int spared, apr_time_t last_used)
{
    ballast_lane_t **link = &lanes->idle;
    while (*link && (spared-- > 0 || (*link)->idle_since > last_used)) {
        link = &(*link)->next;
    }
    discard(*link);
    *link = NULL;
}

/* These two count the caller as a borrower if they return true. */
static bool block_for_turn(ballast_lanes_t *lanes, apr_time_t deadline)
{
    struct timespec until = {apr_time_sec(deadline), apr_time_usec(deadline) * 1000};
    int error = 0;
    lanes->blocked++;
    while (!error && !has_room(lanes)) {
        error = lanes->pattern->acquire_set
                    ? pthread_cond_timedwait(&lanes->returned, &lanes->mutex, &until)
                    : pthread_cond_wait(&lanes->returned, &lanes->mutex);
    }
    lanes->blocked--;
    bool has_turn = has_room(lanes);
    lanes->borrowed += has_turn;
    return has_turn;
}

static bool pause_for_turn(ballast_lanes_t *lanes, ballast_errand_t *errand, apr_time_t deadline)
{
    waiter_t *waiter = apr_palloc(errand->r->pool, sizeof *waiter);
    *waiter = (waiter_t){.strand = errand->strand};
    *lanes->last_waiter = waiter;
    lanes->last_waiter = &waiter->next;
    while (!waiter->has_turn && ballast_now() < deadline) {
        pthread_mutex_unlock(&lanes->mutex);
        ballast_errand_sleep(errand, deadline);
        pthread_mutex_lock(&lanes->mutex);
    }
    if (!waiter->has_turn) {
        unlist(lanes, waiter);
    }
    return waiter->has_turn;
}

static bool take_turn(ballast_lanes_t *lanes, const request_rec *r)
{
    if (has_room(lanes) || *holder()) {
        lanes->borrowed++;
        return true;
    }
    ballast_errand_t *errand = ballast_errand_of(r);
    apr_time_t deadline = ballast_now() + lanes->pattern->acquire;
    return errand ? pause_for_turn(lanes, errand,
                                   lanes->pattern->acquire_set ? deadline : APR_INT64_MAX)
                  : block_for_turn(lanes, deadline);
}

ballast_lane_t *ballast_lane_borrow(ballast_lanes_t *lanes, request_rec *r,
                                    apr_uint32_t address_version, bool only_if_free)
{
    pthread_mutex_lock(&lanes->mutex);
    if ((only_if_free && !has_room(lanes)) || !take_turn(lanes, r)) {
        pthread_mutex_unlock(&lanes->mutex);
        return NULL;
    }
    if (lanes->pattern->ttl) {
        discard_expired(lanes, 0, ballast_now() - lanes->pattern->ttl);
    }
    ballast_lane_t *lane = lanes->idle;
    if (lane) {
        lanes->idle = lane->next;
    }
    pthread_mutex_unlock(&lanes->mutex);

    if (lane && (lane->address_version != address_version || lane->pattern != lanes->pattern)) {
        apr_pool_destroy(lane->pool);
        lane = NULL;
    }
    if (!lane && !(lane = open_lane(lanes, r->server))) {
        ballast_lane_return(lanes, NULL);
    }
    *holder() = *holder() ? *holder() : lane;
    return lane;
}

void ballast_lane_return(ballast_lanes_t *lanes, ballast_lane_t *lane)
{
    *holder() = *holder() == lane ? NULL : *holder();
    pthread_mutex_lock(&lanes->mutex);
    if (lane) {
        lane->idle_since = lanes->pattern->ttl || ballast.is_async ? ballast_now() : 0;
        lane->next = lanes->idle;
        lanes->idle = lane;
    }
    lanes->borrowed--;
    give_turns(lanes);
    pthread_mutex_unlock(&lanes->mutex);
}

void ballast_lane_destroy(ballast_lane_t *lane)
{
    *holder() = *holder() == lane ? NULL : *holder();
    apr_pool_destroy(lane->pool);
}

void ballast_lanes_expire(ballast_lanes_t *lanes, apr_time_t now)
{
    pthread_mutex_lock(&lanes->mutex);
    if (lanes->pattern->ttl) {
        discard_expired(lanes, lanes->pattern->smax, now - lanes->pattern->ttl);
    }
    if (ballast.is_async) {
        discard_expired(lanes, ballast_mpm_figure(AP_MPMQ_MAX_THREADS), now - SURPLUS_IDLE_FOR);
    }
    pthread_mutex_unlock(&lanes->mutex);
}

void ballast_lanes_destroy(ballast_lanes_t *lanes)
{
    discard(lanes->idle);
    pthread_cond_destroy(&lanes->returned);
    pthread_mutex_destroy(&lanes->mutex);
}
