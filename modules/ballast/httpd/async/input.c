#include "httpd/async/input.h"

/* mod_reqtimeout looks at its clock only when it is asked for something. */
#define ASK_AGAIN_AFTER apr_time_from_msec(500)
#define MOST_FRUITLESS_READS 1000

static ap_filter_rec_t *top_filter;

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

apr_status_t ballast_link_read_arrived(ballast_link_t *link, apr_bucket_brigade *out,
                                       ap_input_mode_t mode, apr_off_t most)
{
    for (int fruitless = 0; fruitless < MOST_FRUITLESS_READS; fruitless++) {
        ballast_link_begin_read(link);
        apr_status_t status =
            ap_get_brigade(link->c->input_filters, out, mode, APR_NONBLOCK_READ, most);
        if (!found_nothing(status, out)) {
            return status;
        }
        if (ballast_link_has_starved(link)) {
            break;
        }
    }
    return APR_EAGAIN;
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
    ask_for_body(errand->r);
    for (int fruitless = 0; fruitless < MOST_FRUITLESS_READS; fruitless++) {
        ballast_link_begin_read(link);
        apr_status_t status = ap_get_brigade(next, out, AP_MODE_READBYTES, APR_NONBLOCK_READ, most);
        if (!found_nothing(status, out)) {
            return status;
        }
        if (ballast_link_has_starved(link)) {
            fruitless = 0;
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

/* A request's filter may take a read that finds nothing for an error. mod_request's then crashes.
 */
static bool can_read_in_parts(const ap_filter_t *filter)
{
    while (filter->frec->ftype < AP_FTYPE_PROTOCOL && strcmp(filter->frec->name, "deflate") == 0) {
        filter = filter->next;
    }
    return filter->frec->ftype >= AP_FTYPE_PROTOCOL;
}

apr_status_t ballast_link_read_body(request_rec *r, ap_filter_t *next, apr_bucket_brigade *out,
                                    apr_read_type_e block, apr_off_t most)
{
    ballast_errand_t *errand = ballast_patient_errand();
    if (!errand) {
        return ap_get_brigade(next, out, AP_MODE_READBYTES, block, most);
    }
    errand->is_patient = false;
    apr_status_t status = block == APR_BLOCK_READ && errand->r == r && can_read_in_parts(next)
                              ? await_body(errand, next, out, most)
                              : ap_get_brigade(next, out, AP_MODE_READBYTES, block, most);
    errand->is_patient = true;
    return status;
}

static int add_filter(conn_rec *c, void *socket)
{
    (void)socket;
    ballast_link_t *link = ballast_link_of(c);
    if (link && c->outgoing && link->has_tls) {
        ap_add_input_filter_handle(top_filter, link, NULL, c);
    }
    return DECLINED;
}

void ballast_input_register(void)
{
    top_filter =
        ap_register_input_filter("BALLAST_READ", read_above_tls, NULL, AP_FTYPE_CONNECTION);
    ap_hook_pre_connection(add_filter, NULL, NULL, APR_HOOK_LAST);
    ap_hook_insert_network_bucket(insert_bucket, NULL, NULL, APR_HOOK_LAST);
}
