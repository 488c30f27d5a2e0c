#include "httpd/async/link.h"

#include "httpd/runtime.h"

#include <http_ssl.h>

/* The core filter blocks while it has more than FlushMaxThreshold, which is 64 KB by default. */
#define MOST_UNSENT 49152

/* A filter that makes more than this in one go blocks after all. */
#define MOST_HELD ((apr_off_t)4 << 20)

/* mod_reqtimeout looks at its clock only when it is asked for something. */
#define ASK_AGAIN_AFTER apr_time_from_msec(500)
#define MOST_FRUITLESS_READS 1000

static ap_filter_rec_t *bottom_filter, *top_input_filter, *top_output_filter;

ballast_link_t *ballast_link_of(const conn_rec *c)
{
    return ballast.is_async && !c->master ? ap_get_module_config(c->conn_config, &ballast_module)
                                          : NULL;
}

apr_interval_time_t ballast_link_timeout(const ballast_link_t *link)
{
    apr_interval_time_t timeout;
    apr_socket_timeout_get(link->apr_socket, &timeout);
    return timeout;
}

/* ---- Reading ---- */

void ballast_link_begin_read(ballast_link_t *link)
{
    link->has_read = link->socket.is_drained = false;
}

bool ballast_link_has_starved(const ballast_link_t *link)
{
    return link->socket.is_drained && !link->has_read;
}

static apr_status_t read_bucket(apr_bucket *bucket, const char **bytes, apr_size_t *length,
                                apr_read_type_e block);

static const apr_bucket_type_t bucket_type = {
    "BALLAST_SOCKET",
    5,
    APR_BUCKET_DATA,
    apr_bucket_destroy_noop,
    read_bucket,
    apr_bucket_setaside_notimpl,
    apr_bucket_split_notimpl,
    apr_bucket_copy_notimpl,
};

static void make_ours(apr_bucket *bucket, ballast_link_t *link)
{
    bucket->type = &bucket_type;
    bucket->data = link;
}

/* APR's socket bucket does the reading. It turns into the bytes, and puts its like behind them. */
static apr_status_t read_socket(apr_bucket *bucket, const char **bytes, apr_size_t *length,
                                apr_read_type_e block)
{
    ballast_link_t *link = bucket->data;
    apr_bucket_socket_make(bucket, link->apr_socket);
    apr_status_t status = apr_bucket_read(bucket, bytes, length, block);
    if (status != APR_SUCCESS || *length) {
        make_ours(status == APR_SUCCESS ? APR_BUCKET_NEXT(bucket) : bucket, link);
    }
    link->has_read |= status == APR_SUCCESS;
    link->socket.is_drained = status == APR_SUCCESS ? *length && *length < APR_BUCKET_BUFF_SIZE
                                                    : APR_STATUS_IS_EAGAIN(status);
    return status;
}

static apr_status_t await_input(ballast_errand_t *errand, ballast_link_t *link)
{
    return link->socket.is_drained
               ? ballast_errand_await(errand, &link->socket, POLLIN, ballast_link_timeout(link))
               : APR_SUCCESS;
}

static apr_status_t read_bucket(apr_bucket *bucket, const char **bytes, apr_size_t *length,
                                apr_read_type_e block)
{
    ballast_link_t *link = bucket->data;
    ballast_errand_t *errand =
        block == APR_BLOCK_READ && link->c->outgoing ? ballast_patient_errand() : NULL;
    *bytes = NULL;
    *length = 0;
    if (block == APR_NONBLOCK_READ && link->trusts_events && link->socket.is_drained) {
        return APR_EAGAIN;
    }
    if (!errand || (link->has_tls && !errand->strand->is_pinned)) {
        return read_socket(bucket, bytes, length, block);
    }
    apr_status_t status;
    do {
        status = await_input(errand, link);
        status = status ? status : read_socket(bucket, bytes, length, APR_NONBLOCK_READ);
    } while (APR_STATUS_IS_EAGAIN(status));
    return status;
}

static apr_status_t insert_bucket(conn_rec *c, apr_bucket_brigade *brigade, apr_socket_t *socket)
{
    ballast_link_t *link = ballast_link_of(c);
    if (!link) {
        return AP_DECLINED;
    }
    apr_bucket *bucket = apr_bucket_socket_create(socket, c->bucket_alloc);
    make_ours(bucket, link);
    APR_BRIGADE_INSERT_TAIL(brigade, bucket);
    return APR_SUCCESS;
}

static bool found_nothing(apr_status_t status, const apr_bucket_brigade *out)
{
    return APR_STATUS_IS_EAGAIN(status) || (status == APR_SUCCESS && APR_BRIGADE_EMPTY(out));
}

static apr_status_t read_above_tls(ap_filter_t *filter, apr_bucket_brigade *out,
                                   ap_input_mode_t mode, apr_read_type_e block, apr_off_t most)
{
    ballast_link_t *link = filter->ctx;
    ballast_errand_t *errand = block == APR_BLOCK_READ ? ballast_patient_errand() : NULL;
    for (int fruitless = 0; errand && fruitless < MOST_FRUITLESS_READS; fruitless++) {
        ballast_link_begin_read(link);
        apr_status_t status = ap_get_brigade(filter->next, out, mode, APR_NONBLOCK_READ, most);
        if (!found_nothing(status, out)) {
            return status;
        }
        if (ballast_link_has_starved(link) && (status = await_input(errand, link)) != APR_SUCCESS) {
            return status;
        }
    }
    return ap_get_brigade(filter->next, out, mode, block, most);
}

bool ballast_link_has_request(const ballast_link_t *link, apr_bucket_brigade *scratch)
{
    ap_filter_t *core = link->c->input_filters;
    while (core->next) {
        core = core->next;
    }
    char first = '\n';
    apr_size_t length = 1;
    if (!link->has_tls &&
        ap_get_brigade(core, scratch, AP_MODE_SPECULATIVE, APR_NONBLOCK_READ, 1) == APR_SUCCESS) {
        apr_brigade_flatten(scratch, &first, &length);
        apr_brigade_cleanup(scratch);
    }
    return first != '\r' && first != '\n';
}

/* httpd does this only for a read that blocks. */
static void ask_for_body(request_rec *r)
{
    if (r->expecting_100 && ap_is_HTTP_SUCCESS(r->status) && !r->eos_sent && !r->bytes_sent) {
        int status = r->status;
        const char *status_line = r->status_line;
        r->status = HTTP_CONTINUE;
        r->status_line = NULL;
        ap_send_interim_response(r, 0);
        r->status = status;
        r->status_line = status_line;
    }
}

static apr_status_t await_body(ballast_errand_t *errand, ap_filter_t *next, apr_bucket_brigade *out,
                               apr_off_t most)
{
    ballast_link_t *link = ballast_link_of(errand->r->connection);
    apr_interval_time_t timeout = ballast_link_timeout(link);
    apr_time_t heard = ballast_now();
    for (int fruitless = 0; fruitless < MOST_FRUITLESS_READS; fruitless++) {
        ballast_link_begin_read(link);
        apr_status_t status = ap_get_brigade(next, out, AP_MODE_READBYTES, APR_NONBLOCK_READ, most);
        if (!found_nothing(status, out)) {
            return status;
        }
        if (ballast_link_has_starved(link)) {
            fruitless = 0;
            ask_for_body(errand->r);
            if (ballast_errand_await(errand, &link->socket, POLLIN, ASK_AGAIN_AFTER) ==
                APR_SUCCESS) {
                heard = ballast_now();
            } else if (timeout >= 0 && ballast_now() - heard >= timeout) {
                return APR_TIMEUP;
            }
        }
    }

    /* Some filter gives nothing unless it may block. */
    return ap_get_brigade(next, out, AP_MODE_READBYTES, APR_BLOCK_READ, most);
}

apr_status_t ballast_link_read_body(request_rec *r, ap_filter_t *next, apr_bucket_brigade *out,
                                    apr_read_type_e block, apr_off_t most)
{
    ballast_errand_t *errand = ballast_patient_errand();
    if (!errand) {
        return ap_get_brigade(next, out, AP_MODE_READBYTES, block, most);
    }
    errand->is_patient = false;
    apr_status_t status = block == APR_BLOCK_READ && errand->r == r
                              ? await_body(errand, next, out, most)
                              : ap_get_brigade(next, out, AP_MODE_READBYTES, block, most);
    errand->is_patient = true;
    return status;
}

/* ---- Writing ---- */

/* Given no brigade, the core filter writes what it has without blocking. */
static apr_status_t write_unsent(const ballast_link_t *link)
{
    ap_filter_t *core = link->bottom;
    while (core->next) {
        core = core->next;
    }
    return core->frec->filter_func.out_func(core, NULL);
}

static apr_status_t pass_slice(ballast_link_t *link)
{
    apr_bucket *stop;
    apr_off_t length = 0;
    apr_status_t status = apr_brigade_partition(link->held, MOST_UNSENT - link->unsent, &stop);
    if (status != APR_SUCCESS && status != APR_INCOMPLETE) {
        return status;
    }
    while (APR_BRIGADE_FIRST(link->held) != stop) {
        apr_bucket *bucket = APR_BRIGADE_FIRST(link->held);
        length += (apr_off_t)bucket->length;
        APR_BUCKET_REMOVE(bucket);
        APR_BRIGADE_INSERT_TAIL(link->slice, bucket);
    }
    link->unsent += length;
    status = ap_pass_brigade(link->bottom->next, link->slice);
    apr_brigade_cleanup(link->slice);
    return status;
}

apr_status_t ballast_link_push(ballast_link_t *link)
{
    conn_rec *c = link->c;
    apr_status_t status = APR_SUCCESS;
    while (status == APR_SUCCESS) {
        bool has_more = link->held && !APR_BRIGADE_EMPTY(link->held);
        link->unsent = c->data_in_output_filters ? link->unsent : 0;
        if (has_more && link->unsent < MOST_UNSENT) {
            status = pass_slice(link);
        } else if (!c->data_in_output_filters || (!has_more && !link->wants_flush)) {
            link->wants_flush = false;
            break;
        } else if ((status = write_unsent(link)) == APR_SUCCESS && c->data_in_output_filters) {
            return APR_EAGAIN;
        }
    }
    if (status != APR_SUCCESS && link->held) {
        apr_brigade_cleanup(link->held);
    }
    return status;
}

/* Whether the brigade can be held: it has no pipe, and does not take too much memory. */
static bool can_hold(apr_bucket_brigade *brigade)
{
    apr_off_t size = 0;
    for (apr_bucket *bucket = APR_BRIGADE_FIRST(brigade); bucket != APR_BRIGADE_SENTINEL(brigade);
         bucket = APR_BUCKET_NEXT(bucket)) {
        size += APR_BUCKET_IS_FILE(bucket) ? 0 : (apr_off_t)bucket->length;
        if (bucket->length == (apr_size_t)-1 || size > MOST_HELD) {
            return false;
        }
    }
    return true;
}

static apr_status_t hold(ballast_link_t *link, apr_bucket_brigade *brigade)
{
    if (!link->held) {
        link->held = apr_brigade_create(link->c->pool, link->c->bucket_alloc);
        link->slice = apr_brigade_create(link->c->pool, link->c->bucket_alloc);
    }
    while (!APR_BRIGADE_EMPTY(brigade)) {
        apr_bucket *bucket = APR_BRIGADE_FIRST(brigade);
        APR_BUCKET_REMOVE(bucket);
        if (APR_BUCKET_IS_FLUSH(bucket)) {
            link->wants_flush = true;
            apr_bucket_destroy(bucket);
        } else {
            APR_BRIGADE_INSERT_TAIL(link->held, bucket);
        }
    }
    apr_status_t status = ballast_link_push(link);
    if (!APR_STATUS_IS_EAGAIN(status)) {
        return status;
    }
    status = ap_save_brigade(link->bottom, &link->slice, &link->held, link->deferring);
    APR_BRIGADE_CONCAT(link->held, link->slice);
    return status;
}

static apr_status_t write_at_bottom(ap_filter_t *filter, apr_bucket_brigade *brigade)
{
    ballast_link_t *link = filter->ctx;
    if (link->held) {
        APR_BRIGADE_PREPEND(brigade, link->held);
    }
    if (link->deferring && can_hold(brigade)) {
        return hold(link, brigade);
    }
    link->unsent = MOST_UNSENT;
    return ap_pass_brigade(filter->next, brigade);
}

static apr_status_t drain(ballast_errand_t *errand, ballast_link_t *link)
{
    apr_status_t status = ballast_link_push(link);
    while (APR_STATUS_IS_EAGAIN(status)) {
        status = ballast_errand_await(errand, &link->socket, POLLOUT, ballast_link_timeout(link));
        link->c->aborted |= status != APR_SUCCESS;
        status = status ? status : ballast_link_push(link);
    }
    return status;
}

apr_status_t ballast_link_pass(conn_rec *c, ap_filter_t *next, apr_bucket_brigade *brigade)
{
    ballast_errand_t *errand = ballast_patient_errand();
    ballast_link_t *link = errand ? ballast_link_of(c) : NULL;
    if (!link) {
        return ap_pass_brigade(next, brigade);
    }
    errand->is_patient = false;
    errand->minds_client |= !c->outgoing;
    link->deferring = errand->r->pool;
    apr_status_t status = ap_pass_brigade(next, brigade);
    link->deferring = NULL;
    errand->is_patient = true;
    status = status ? status : drain(errand, link);
    if (status != APR_SUCCESS && link->c->aborted && link->held) {
        apr_brigade_cleanup(link->held);
    }
    return status;
}

/* mod_ssl shakes hands at the first write, and cannot do that without blocking reads. */
static apr_status_t shake_hands(ballast_errand_t *errand, ap_filter_t *filter)
{
    bool minds_client = errand->minds_client;
    if (!ballast_errand_pin(errand, true)) {
        return APR_SUCCESS;
    }
    errand->minds_client = false;
    apr_bucket_brigade *nothing = apr_brigade_create(filter->c->pool, filter->c->bucket_alloc);
    apr_status_t status = ap_fflush(filter->next, nothing);
    apr_brigade_destroy(nothing);
    errand->minds_client = minds_client;
    ballast_errand_pin(errand, false);
    return status;
}

static apr_status_t write_at_top(ap_filter_t *filter, apr_bucket_brigade *brigade)
{
    const ballast_link_t *link = filter->ctx;
    ballast_errand_t *errand = ballast_patient_errand();
    bool is_new = errand && link->has_tls && !apr_table_get(filter->c->notes, "SSL_connect_rv");
    apr_status_t status = is_new ? shake_hands(errand, filter) : APR_SUCCESS;
    return status ? status : ballast_link_pass(filter->c, filter->next, brigade);
}

static int attach(conn_rec *c, void *socket)
{
    int fd;
    if (!ballast.is_async || c->master || !socket || apr_os_sock_get(&fd, socket) != APR_SUCCESS) {
        return DECLINED;
    }
    ballast_link_t *link = apr_palloc(c->pool, sizeof *link);
    *link = (ballast_link_t){c, socket, {.fd = fd}, .has_tls = ap_ssl_conn_is_ssl(c)};
    ap_set_module_config(c->conn_config, &ballast_module, link);
    link->bottom = ap_add_output_filter_handle(bottom_filter, link, NULL, c);
    if (c->outgoing) {
        ap_add_output_filter_handle(top_output_filter, link, NULL, c);
    }
    if (c->outgoing && link->has_tls) {
        ap_add_input_filter_handle(top_input_filter, link, NULL, c);
    }
    return DECLINED;
}

void ballast_link_register(void)
{
    bottom_filter = ap_register_output_filter("BALLAST_HOLD", write_at_bottom, NULL,
                                              (ap_filter_type)(AP_FTYPE_NETWORK - 1));
    top_output_filter =
        ap_register_output_filter("BALLAST_WRITE", write_at_top, NULL, AP_FTYPE_CONNECTION);
    top_input_filter =
        ap_register_input_filter("BALLAST_READ", read_above_tls, NULL, AP_FTYPE_CONNECTION);
    ap_hook_pre_connection(attach, NULL, NULL, APR_HOOK_LAST);
    ap_hook_insert_network_bucket(insert_bucket, NULL, NULL, APR_HOOK_LAST);
}
