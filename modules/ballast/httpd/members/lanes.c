#include "httpd/members/lanes.h"

#include "httpd/members/addresses.h"
#include "httpd/mod_proxy/lane_worker.h"

/* Closing a large pool's connections in one go would take a core from the requests. */
#define CLOSED_AT_ONCE 4
#define PAUSE_BETWEEN_CLOSINGS 400 /* microseconds */
#define MOST_PACED 2000

static _Atomic(ballast_lane_t *) discarded;
static _Thread_local int held;

void ballast_lanes_init(ballast_lanes_t *lanes, const proxy_worker_shared *pattern,
                        ap_conf_vector_t *section, int most)
{
    *lanes = (ballast_lanes_t){.pattern = pattern,
                               .section = section,
                               .most = most,
                               .has_name = ballast_has_name(pattern)};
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
    lane->shared = *lane->pattern;
    lane->worker.section_config = lanes->section;
    if (ballast_lane_worker_init(&lane->worker, &lane->shared, server, pool) != APR_SUCCESS) {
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

void ballast_lanes_renew(ballast_lanes_t *lanes, const proxy_worker_shared *pattern, int most)
{
    pthread_mutex_lock(&lanes->mutex);
    lanes->pattern = pattern;
    lanes->most = most;
    discard(lanes->idle);
    lanes->idle = NULL;
    pthread_cond_broadcast(&lanes->returned);
    pthread_mutex_unlock(&lanes->mutex);
}

/* The list is in the order of last use, so whatever follows an expired lane has expired too. */
static void discard_expired(ballast_lanes_t *lanes, int spared, apr_time_t now)
{
    ballast_lane_t **link = &lanes->idle;
    while (*link && (spared-- > 0 || now - (*link)->idle_since < lanes->pattern->ttl)) {
        link = &(*link)->next;
    }
    discard(*link);
    *link = NULL;
}

static bool wait_for_turn(ballast_lanes_t *lanes)
{
    apr_time_t deadline = ballast_now() + lanes->pattern->acquire;
    struct timespec until = {apr_time_sec(deadline), apr_time_usec(deadline) * 1000};
    int error = 0;
    while (!error && lanes->most && lanes->borrowed >= lanes->most) {
        error = lanes->pattern->acquire_set
                    ? pthread_cond_timedwait(&lanes->returned, &lanes->mutex, &until)
                    : pthread_cond_wait(&lanes->returned, &lanes->mutex);
    }
    return !lanes->most || lanes->borrowed < lanes->most;
}

ballast_lane_t *ballast_lane_borrow(ballast_lanes_t *lanes, server_rec *server,
                                    apr_uint32_t address_version)
{
    pthread_mutex_lock(&lanes->mutex);
    if (lanes->most && !held && !wait_for_turn(lanes)) {
        pthread_mutex_unlock(&lanes->mutex);
        return NULL;
    }
    if (lanes->pattern->ttl) {
        discard_expired(lanes, 0, ballast_now());
    }
    ballast_lane_t *lane = lanes->idle;
    if (lane) {
        lanes->idle = lane->next;
    }
    lanes->borrowed++;
    held++;
    pthread_mutex_unlock(&lanes->mutex);

    if (lane && (lane->address_version != address_version || lane->pattern != lanes->pattern)) {
        apr_pool_destroy(lane->pool);
        lane = NULL;
    }
    if (!lane && !(lane = open_lane(lanes, server))) {
        ballast_lane_return(lanes, NULL);
    }
    return lane;
}

void ballast_lane_return(ballast_lanes_t *lanes, ballast_lane_t *lane)
{
    pthread_mutex_lock(&lanes->mutex);
    if (lane) {
        lane->idle_since = lanes->pattern->ttl ? ballast_now() : 0;
        lane->next = lanes->idle;
        lanes->idle = lane;
    }
    lanes->borrowed--;
    held--;
    if (lanes->most) {
        pthread_cond_signal(&lanes->returned);
    }
    pthread_mutex_unlock(&lanes->mutex);
}

void ballast_lanes_expire(ballast_lanes_t *lanes, apr_time_t now)
{
    if (lanes->pattern->ttl) {
        pthread_mutex_lock(&lanes->mutex);
        discard_expired(lanes, lanes->pattern->smax, now);
        pthread_mutex_unlock(&lanes->mutex);
    }
}

void ballast_lanes_destroy(ballast_lanes_t *lanes)
{
    discard(lanes->idle);
    pthread_cond_destroy(&lanes->returned);
    pthread_mutex_destroy(&lanes->mutex);
}
