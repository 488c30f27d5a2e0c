#include "httpd/async/tunnel.h"

#include "async/fiber.h"

#define READ_SIZE 32768

/* One direction. */
typedef struct {
    ballast_link_t *from, *to;
    apr_bucket_brigade *in, *out;
    apr_off_t bytes;
    bool is_starved; /* the last read found nothing in any filter */
    bool is_full;    /* `to` takes no more for now */
    bool has_ended, is_shut;
} flow_t;

static flow_t open_flow(request_rec *r, ballast_link_t *from, ballast_link_t *to)
{
    to->deferring = r->pool;
    return (flow_t){from, to, apr_brigade_create(r->pool, from->c->bucket_alloc),
                    .out = apr_brigade_create(r->pool, to->c->bucket_alloc)};
}

static apr_status_t forward(request_rec *r, flow_t *flow)
{
    ballast_link_begin_read(flow->from);
    apr_status_t status = ap_get_brigade(flow->from->c->input_filters, flow->in, AP_MODE_READBYTES,
                                         APR_NONBLOCK_READ, READ_SIZE);
    apr_off_t length = 0;
    apr_brigade_length(flow->in, 0, &length);
    flow->has_ended = APR_STATUS_IS_EOF(status);
    flow->is_starved = !length && ballast_link_has_starved(flow->from);
    if (status == APR_SUCCESS && length) {
        flow->bytes += length;
        ap_proxy_buckets_lifetime_transform(r, flow->in, flow->out);
        status = ap_fflush(flow->to->c->output_filters, flow->out);
        apr_brigade_cleanup(flow->out);
    } else if (flow->has_ended || APR_STATUS_IS_EAGAIN(status)) {
        status = APR_SUCCESS;
    }
    apr_brigade_cleanup(flow->in);
    return status;
}

static bool needs_input(const flow_t *flow)
{
    return !flow->is_full && flow->is_starved && flow->from->socket.is_drained;
}

static bool must_wait(const flow_t *flow)
{
    return flow->is_full || flow->is_shut || needs_input(flow);
}

/* One turn, so that neither direction starves the other. False if the tunnel has failed. */
static bool advance(request_rec *r, flow_t *flow)
{
    apr_status_t status = flow->is_shut ? APR_SUCCESS : ballast_link_push(flow->to);
    flow->is_full = APR_STATUS_IS_EAGAIN(status);
    if (status != APR_SUCCESS || must_wait(flow)) {
        return status == APR_SUCCESS || flow->is_full;
    }
    if (!flow->has_ended) {
        return forward(r, flow) == APR_SUCCESS;
    }
    flow->is_shut = true;
    shutdown(flow->to->socket.fd, SHUT_WR);
    return !apr_table_get(r->subprocess_env, "proxy-nohalfclose");
}

static ballast_watch_t watch_of(const flow_t *reading, const flow_t *writing)
{
    int events = (!reading->has_ended && needs_input(reading) ? POLLIN : 0) |
                 (writing->is_full ? POLLOUT : 0);
    return (ballast_watch_t){&reading->from->socket, events, 0};
}

/* False after a silence of `timeout`, or if a side that nothing waits for has failed. */
static bool await(ballast_errand_t *errand, const flow_t *up, const flow_t *down,
                  apr_interval_time_t timeout)
{
    apr_time_t deadline = timeout < 0 ? APR_INT64_MAX : ballast_now() + timeout;
    ballast_watch_t watches[] = {watch_of(up, down), watch_of(down, up)};
    do {
        ballast_errand_wait(errand, watches, 2, deadline);
    } while (!watches[0].come && !watches[1].come && ballast_now() < deadline);
    return (watches[0].come && watches[0].events) || (watches[1].come && watches[1].events);
}

static void close_flow(const flow_t *flow)
{
    flow->to->deferring = NULL;
    if (flow->to->held) {
        apr_brigade_cleanup(flow->to->held);
    }

    /* Closing would wait for a side that has stopped reading. */
    flow->to->c->aborted |= flow->to->c->data_in_output_filters != 0;
}

ballast_tunnel_bytes_t ballast_tunnel_run(ballast_errand_t *errand, ballast_link_t *member,
                                          apr_interval_time_t timeout)
{
    request_rec *r = errand->r;
    ballast_link_t *client = ballast_link_of(r->connection);
    if (!timeout) {
        timeout = ballast_link_timeout(member) > ballast_link_timeout(client)
                      ? ballast_link_timeout(member)
                      : ballast_link_timeout(client);
    }
    ap_remove_input_filter_byhandle(client->c->input_filters, "reqtimeout");
    errand->is_patient = false;
    errand->stay_until = 0;
    ballast_fiber_trim();

    flow_t up = open_flow(r, client, member);
    flow_t down = open_flow(r, member, client);
    while (advance(r, &up) && advance(r, &down) && !(up.is_shut && down.is_shut) &&
           (!must_wait(&up) || !must_wait(&down) || await(errand, &up, &down, timeout))) {
    }
    close_flow(&up);
    close_flow(&down);
    return (ballast_tunnel_bytes_t){up.bytes, down.bytes};
}
