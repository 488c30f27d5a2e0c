#include "httpd/async/tunnel.h"

#include "async/fiber.h"
#include "httpd/async/input.h"
#include "httpd/async/output.h"

#define READ_SIZE 32768

/* One direction. */
typedef struct {
    ballast_side_t *from, *to;
    apr_bucket_brigade *in, *out;
    apr_off_t bytes;
    bool is_starved; /* the last read found nothing anywhere */
    bool is_full;    /* `to` takes no more for now */
    bool has_ended, is_shut;
} flow_t;

static ballast_socket_t *socket_of(ballast_side_t *side)
{
    return side->link ? &side->link->socket : &side->bare;
}

ballast_side_t ballast_bare_side(request_rec *r, ballast_link_t *link)
{
    apr_bucket_alloc_t *buckets = r->connection->bucket_alloc;
    ballast_side_t side = {NULL, link->socket, apr_brigade_create(r->pool, buckets)};
    apr_bucket_brigade *buffered = apr_brigade_create(link->c->pool, link->c->bucket_alloc);
    link->trusts_events = link->socket.is_drained = true;
    char *bytes;
    apr_size_t length;
    while (ap_get_brigade(link->c->input_filters, buffered, AP_MODE_READBYTES, APR_NONBLOCK_READ,
                          READ_SIZE) == APR_SUCCESS &&
           apr_brigade_pflatten(buffered, &bytes, &length, link->c->pool) == APR_SUCCESS &&
           length) {
        APR_BRIGADE_INSERT_TAIL(side.early, apr_bucket_heap_create(bytes, length, NULL, buckets));
        apr_brigade_cleanup(buffered);
    }
    return side;
}

static apr_status_t receive_bare(flow_t *flow)
{
    ballast_side_t *side = flow->from;
    if (side->early && !APR_BRIGADE_EMPTY(side->early)) {
        APR_BRIGADE_CONCAT(flow->in, side->early);
        side->early = NULL;
        return APR_SUCCESS;
    }
    char *buffer = apr_bucket_alloc(APR_BUCKET_BUFF_SIZE, flow->in->bucket_alloc);
    ssize_t length = recv(side->bare.fd, buffer, APR_BUCKET_BUFF_SIZE, MSG_DONTWAIT);
    apr_status_t status = length < 0 ? errno : length ? APR_SUCCESS : APR_EOF;
    flow->is_starved = side->bare.is_drained = length < APR_BUCKET_BUFF_SIZE;
    APR_BRIGADE_INSERT_TAIL(flow->in,
                            apr_bucket_heap_create(buffer, length > 0 ? (size_t)length : 0,
                                                   apr_bucket_free, flow->in->bucket_alloc));
    return status;
}

static apr_status_t receive(flow_t *flow)
{
    ballast_link_t *link = flow->from->link;
    if (!link) {
        return receive_bare(flow);
    }
    ballast_link_begin_read(link);
    apr_status_t status = ap_get_brigade(link->c->input_filters, flow->in, AP_MODE_READBYTES,
                                         APR_NONBLOCK_READ, READ_SIZE);
    flow->is_starved = APR_BRIGADE_EMPTY(flow->in) && ballast_link_has_starved(link);
    return status;
}

/* This and forward() use errno, and the fiber may move between two calls. */
static BALLAST_PER_THREAD apr_status_t push(flow_t *flow)
{
    while (!flow->to->link && !APR_BRIGADE_EMPTY(flow->out)) {
        apr_bucket *bucket = APR_BRIGADE_FIRST(flow->out);
        const char *bytes;
        apr_size_t length;
        apr_status_t status = apr_bucket_read(bucket, &bytes, &length, APR_BLOCK_READ);
        ssize_t sent = status || !length
                           ? 0
                           : send(flow->to->bare.fd, bytes, length, MSG_DONTWAIT | MSG_NOSIGNAL);
        if (status || sent < 0) {
            return status ? status : errno;
        }
        if ((apr_size_t)sent < length) {
            apr_bucket_split(bucket, (apr_size_t)sent);
        }
        apr_bucket_delete(bucket);
    }
    return flow->to->link ? ballast_link_push(flow->to->link) : APR_SUCCESS;
}

/* For a bare side the buckets stay in `out`. They are valid until the next read, which waits. */
static apr_status_t hand_on(request_rec *r, flow_t *flow)
{
    if (!flow->to->link) {
        APR_BRIGADE_CONCAT(flow->out, flow->in);
        return APR_SUCCESS;
    }
    ap_proxy_buckets_lifetime_transform(r, flow->in, flow->out);
    apr_status_t status = ap_fflush(flow->to->link->c->output_filters, flow->out);
    apr_brigade_cleanup(flow->out);
    return status;
}

static BALLAST_PER_THREAD apr_status_t forward(request_rec *r, flow_t *flow)
{
    apr_status_t status = receive(flow);
    apr_off_t length = 0;
    apr_brigade_length(flow->in, 0, &length);
    flow->has_ended = APR_STATUS_IS_EOF(status);
    if (status == APR_SUCCESS && length) {
        flow->bytes += length;
        status = hand_on(r, flow);
    } else if (flow->has_ended || APR_STATUS_IS_EAGAIN(status)) {
        status = APR_SUCCESS;
    }
    apr_brigade_cleanup(flow->in);
    return status;
}

static bool needs_input(const flow_t *flow)
{
    return !flow->is_full && !flow->has_ended && flow->is_starved &&
           socket_of(flow->from)->is_drained;
}

static bool must_wait(const flow_t *flow)
{
    return flow->is_full || flow->is_shut || needs_input(flow);
}

/* One turn, so that neither direction starves the other. False if the tunnel is to end. */
static bool advance(request_rec *r, flow_t *flow)
{
    apr_status_t status = APR_SUCCESS;
    if (!flow->has_ended && !must_wait(flow)) {
        status = forward(r, flow);
    }
    status = status || flow->is_shut ? status : push(flow);
    flow->is_full = APR_STATUS_IS_EAGAIN(status);
    if (status == APR_SUCCESS && flow->has_ended && !flow->is_shut) {
        flow->is_shut = true;
        shutdown(socket_of(flow->to)->fd, SHUT_WR);
        return !apr_table_get(r->subprocess_env, "proxy-nohalfclose");
    }
    return status == APR_SUCCESS || flow->is_full;
}

static ballast_pollfd_t watch_of(const flow_t *reading, const flow_t *writing)
{
    int events = (needs_input(reading) ? POLLIN : 0) | (writing->is_full ? POLLOUT : 0);
    return (ballast_pollfd_t){socket_of(reading->from), events, 0};
}

/* False after a silence of `timeout`, or if a side that nothing waits for has failed. */
static bool await(ballast_errand_t *errand, const flow_t *up, const flow_t *down,
                  apr_interval_time_t timeout)
{
    apr_time_t deadline = timeout < 0 ? APR_INT64_MAX : ballast_now() + timeout;
    ballast_pollfd_t watches[] = {watch_of(up, down), watch_of(down, up)};
    do {
        ballast_errand_wait(errand, watches, 2, deadline);
    } while (!watches[0].come && !watches[1].come && ballast_now() < deadline);
    return (watches[0].come && watches[0].events) || (watches[1].come && watches[1].events);
}

static apr_bucket_brigade *brigade_for(request_rec *r, const ballast_side_t *side)
{
    return apr_brigade_create(r->pool, (side->link ? side->link->c : r->connection)->bucket_alloc);
}

static flow_t open_flow(request_rec *r, ballast_side_t *from, ballast_side_t *to)
{
    if (to->link) {
        to->link->deferring = r->pool;
    }
    return (flow_t){from, to, brigade_for(r, from), .out = brigade_for(r, to)};
}

static void close_flow(const flow_t *flow)
{
    ballast_link_t *link = flow->to->link;
    apr_brigade_destroy(flow->in);
    apr_brigade_destroy(flow->out);
    if (link) {
        link->deferring = NULL;
        if (link->held) {
            apr_brigade_cleanup(link->held);
        }

        /* Closing would wait for a side that has stopped reading. */
        link->c->aborted |= link->c->data_in_output_filters != 0;
    }
}

/* As in mod_proxy's tunnel, nothing of HTTP applies from here on. */
static void leave_http(request_rec *r)
{
    conn_rec *c = r->connection;
    ap_remove_input_filter_byhandle(c->input_filters, "reqtimeout");
    r->input_filters = r->proto_input_filters = c->input_filters;
    r->output_filters = r->proto_output_filters = c->output_filters;
    c->keepalive = AP_CONN_CLOSE;
}

ballast_tunnel_bytes_t ballast_tunnel_run(ballast_errand_t *errand, ballast_side_t *member,
                                          apr_interval_time_t timeout)
{
    request_rec *r = errand->r;
    ballast_side_t client = {.link = ballast_link_of(r->connection)};
    leave_http(r);
    errand->is_patient = false;
    errand->stay_until = 0;
    ballast_fiber_trim();

    flow_t up = open_flow(r, &client, member);
    flow_t down = open_flow(r, member, &client);
    while (advance(r, &up) && advance(r, &down) && !(up.is_shut && down.is_shut) &&
           (!must_wait(&up) || !must_wait(&down) || await(errand, &up, &down, timeout))) {
    }
    close_flow(&up);
    close_flow(&down);
    return (ballast_tunnel_bytes_t){up.bytes, down.bytes};
}
