#include "httpd/async/output.h"

/* The core filter blocks while it has more than FlushMaxThreshold, which is 64 KB by default. */
#define MOST_UNSENT 49152

/* A filter that makes more than this in one go blocks after all. */
#define MOST_HELD ((apr_off_t)4 << 20)

static ap_filter_rec_t *bottom_filter, *top_filter;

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
    ballast_link_t *link = filter->ctx;
    ballast_errand_t *errand = ballast_patient_errand();
    bool is_new = errand && link->has_tls && !apr_table_get(filter->c->notes, "SSL_connect_rv");
    apr_status_t status = is_new ? shake_hands(errand, filter) : APR_SUCCESS;
    status = status ? status : ballast_link_pass(filter->c, filter->next, brigade);
    if (errand) {
        errand->minds_client |= errand->has_written;
        errand->has_written = true;
    }
    if (status != APR_SUCCESS || !errand || !errand->on_sent) {
        return status;
    }
    apr_status_t (*on_sent)(void *, ballast_link_t *) = errand->on_sent;
    errand->on_sent = NULL;
    return on_sent(errand->context, link);
}

static int add_filters(conn_rec *c, void *socket)
{
    (void)socket;
    ballast_link_t *link = ballast_link_of(c);
    if (link) {
        link->bottom = ap_add_output_filter_handle(bottom_filter, link, NULL, c);
    }
    if (link && c->outgoing) {
        ap_add_output_filter_handle(top_filter, link, NULL, c);
    }
    return DECLINED;
}

void ballast_output_register(void)
{
    bottom_filter = ap_register_output_filter("BALLAST_HOLD", write_at_bottom, NULL,
                                              (ap_filter_type)(AP_FTYPE_NETWORK - 1));
    top_filter =
        ap_register_output_filter("BALLAST_WRITE", write_at_top, NULL, AP_FTYPE_CONNECTION);
    ap_hook_pre_connection(add_filters, NULL, NULL, APR_HOOK_LAST);
}
