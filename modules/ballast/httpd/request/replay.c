#include "httpd/request/replay.h"

#include "httpd/async/input.h"
#include "httpd/mod_proxy/handler.h"
#include "httpd/runtime.h"

static ap_filter_rec_t *replay_filter;

static const char *const body_headers[BALLAST_BODY_HEADERS] = {"Content-Length", "Content-Encoding",
                                                               "Content-MD5"};

static bool is_whole(const ballast_replay_t *replay)
{
    return replay->taken == replay->kept_length && !replay->failure &&
           !(replay->ended && replay->bare && replay->taken < replay->declared);
}

static void keep(ballast_replay_t *replay, const char *bytes, apr_size_t length)
{
    apr_off_t needed = replay->kept_length + (apr_off_t)length;
    if (needed > replay->kept_room) {
        replay->kept_room = 2 * needed < replay->limit ? 2 * needed : replay->limit;
        char *larger = apr_palloc(replay->r->pool, (apr_size_t)replay->kept_room);
        if (replay->kept) {
            memcpy(larger, replay->kept, (size_t)replay->kept_length);
        }
        replay->kept = larger;
    }
    memcpy(replay->kept + replay->kept_length, bytes, length);
    replay->kept_length = needed;
}

static apr_status_t record(ballast_replay_t *replay, apr_bucket_brigade *brigade)
{
    for (apr_bucket *bucket = APR_BRIGADE_FIRST(brigade); bucket != APR_BRIGADE_SENTINEL(brigade);
         bucket = APR_BUCKET_NEXT(bucket)) {
        const char *bytes;
        apr_size_t length;
        apr_status_t status = apr_bucket_read(bucket, &bytes, &length, APR_BLOCK_READ);
        if (status != APR_SUCCESS) {
            return status;
        }
        if (length && is_whole(replay) && replay->taken + (apr_off_t)length <= replay->limit) {
            keep(replay, bytes, length);
        }
        replay->taken += (apr_off_t)length;
        replay->delivered += (apr_off_t)length;
        replay->ended |= APR_BUCKET_IS_EOS(bucket);
    }
    return APR_SUCCESS;
}

static apr_status_t deliver_pending(ballast_replay_t *replay, apr_bucket_brigade *out,
                                    apr_off_t most)
{
    apr_bucket_brigade *pending = replay->pending;
    apr_bucket *stop;
    apr_status_t status = apr_brigade_partition(pending, most, &stop);
    if (status != APR_SUCCESS && status != APR_INCOMPLETE) {
        return status;
    }
    while (APR_BRIGADE_FIRST(pending) != stop) {
        apr_bucket *bucket = APR_BRIGADE_FIRST(pending);
        replay->delivered += (apr_off_t)bucket->length;
        APR_BUCKET_REMOVE(bucket);
        APR_BRIGADE_INSERT_TAIL(out, bucket);
    }
    if (APR_BRIGADE_EMPTY(pending) && replay->ended) {
        APR_BRIGADE_INSERT_TAIL(out, apr_bucket_eos_create(out->bucket_alloc));
    }
    return APR_SUCCESS;
}

static void note_reading(ballast_replay_t *replay, apr_time_t when)
{
    replay->is_reading = when == BALLAST_READING;
    if (replay->lease) {
        replay->lease->last_read = when;
    }
}

static void note_polling(ballast_replay_t *replay, bool found_nothing, apr_time_t now)
{
    if (found_nothing && replay->last_poll) {
        replay->polled += now - replay->last_poll;
    }
    replay->last_poll = found_nothing ? now : 0;
}

static apr_status_t read_client(ballast_replay_t *replay, apr_bucket_brigade *out,
                                apr_read_type_e block, apr_off_t most)
{
    const char *before[BALLAST_BODY_HEADERS];
    for (int i = 0; i < BALLAST_BODY_HEADERS; i++) {
        before[i] = apr_table_get(replay->r->headers_in, body_headers[i]);
    }
    apr_time_t start = ballast_now();
    note_reading(replay, BALLAST_READING);
    apr_status_t status = ballast_link_read_body(replay->r, replay->filter->next, out, block, most);
    apr_time_t end = ballast_now();
    note_reading(replay, end);
    note_polling(replay, APR_STATUS_IS_EAGAIN(status) || (!status && APR_BRIGADE_EMPTY(out)), end);
    replay->client_wait += end - start;
    for (int i = 0; i < BALLAST_BODY_HEADERS; i++) {
        const char *after = apr_table_get(replay->r->headers_in, body_headers[i]);
        if (after != before[i]) {
            replay->headers[i].changed = true;
            replay->headers[i].value = after;
        }
    }
    return status;
}

/* When a member answers "Expect: 100-continue" with an error, httpd would pretend that the body has
 * ended, for good. The next member would get none, and the real one be taken for a request. */
static bool body_is_declined(const request_rec *r, apr_read_type_e block)
{
    return block == APR_BLOCK_READ && r->expecting_100 && r->proto_num >= HTTP_VERSION(1, 1) &&
           !ap_is_HTTP_SUCCESS(r->status);
}

static apr_status_t filter_input(ap_filter_t *filter, apr_bucket_brigade *out, ap_input_mode_t mode,
                                 apr_read_type_e block, apr_off_t most)
{
    ballast_replay_t *replay = filter->ctx;

    /* httpd reads the trailers of a chunked body through here, by lines. They are not the body. */
    if (mode != AP_MODE_READBYTES) {
        return ap_get_brigade(filter->next, out, mode, block, most);
    }

    /* mod_proxy_http2 reads on after a failure, and would take what follows for the body. */
    if (replay->failure) {
        return replay->failure;
    }
    if (replay->ended || !APR_BRIGADE_EMPTY(replay->pending)) {
        return deliver_pending(replay, out, most);
    }
    if (body_is_declined(replay->r, block)) {
        replay->declined_with = replay->r->status;
        APR_BRIGADE_INSERT_TAIL(out, apr_bucket_eos_create(out->bucket_alloc));
        return APR_SUCCESS;
    }
    apr_status_t status = read_client(replay, out, block, most);
    if (status == APR_SUCCESS) {
        status = record(replay, out);
    }
    replay->failure = APR_STATUS_IS_EAGAIN(status) ? APR_SUCCESS : status;
    return status;
}

void ballast_replay_register(void)
{
    replay_filter =
        ap_register_input_filter("BALLAST_REPLAY", filter_input, NULL, BALLAST_FTYPE_FIRST);
}

void ballast_replay_begin(ballast_replay_t *replay, request_rec *r, apr_off_t limit)
{
    *replay = (ballast_replay_t){.r = r, .limit = limit};
    if (!ap_request_has_body(r)) {
        return;
    }
    replay->pending = apr_brigade_create(r->pool, r->connection->bucket_alloc);

    const char *length = apr_table_get(r->headers_in, "Content-Length");
    replay->declared = length ? apr_atoi64(length) : 0;

    /* Transports trust Content-Length only while no filter stands before the protocol's own, and
     * this one changes no length. */
    replay->bare = r->input_filters == r->proto_input_filters;
    replay->filter = ap_add_input_filter_handle(replay_filter, replay, r, r->connection);
    if (replay->bare) {
        r->proto_input_filters = r->input_filters;
    }
}

void ballast_replay_end(ballast_replay_t *replay)
{
    if (replay->filter) {
        ap_remove_input_filter(replay->filter);
    }
}

bool ballast_replay_fits(const ballast_replay_t *replay)
{
    return is_whole(replay) && replay->declared <= replay->limit;
}

/* Whatever follows the delivered bytes is the transport's own, such as its end-of-stream bucket. */
static bool put_back(ballast_replay_t *replay, apr_bucket_brigade *prefetched)
{
    apr_bucket *stop;
    if (!replay->delivered) {
        return true;
    }
    if (!prefetched || apr_brigade_partition(prefetched, replay->delivered, &stop) != APR_SUCCESS) {
        return false;
    }
    apr_brigade_cleanup(apr_brigade_split(prefetched, stop));
    APR_BRIGADE_PREPEND(replay->pending, prefetched);
    return true;
}

bool ballast_replay_rewind(ballast_replay_t *replay, bool unsent)
{
    apr_bucket_brigade *prefetched = ballast_take_prefetched(replay->r);
    bool complete = true;
    if (!is_whole(replay)) {
        complete = unsent && !replay->failure && put_back(replay, prefetched);
    } else if (replay->kept_length) {
        apr_bucket_brigade *pending = replay->pending;
        apr_brigade_cleanup(pending);
        APR_BRIGADE_INSERT_TAIL(
            pending, apr_bucket_pool_create(replay->kept, (apr_size_t)replay->kept_length,
                                            replay->r->pool, pending->bucket_alloc));
    }
    replay->delivered = 0;
    replay->client_wait = replay->polled = replay->last_poll = 0;
    replay->declined_with = 0;
    return complete;
}

void ballast_replay_redo_headers(const ballast_replay_t *replay)
{
    for (int i = 0; i < BALLAST_BODY_HEADERS; i++) {
        if (replay->headers[i].changed && replay->headers[i].value) {
            apr_table_setn(replay->r->headers_in, body_headers[i], replay->headers[i].value);
        } else if (replay->headers[i].changed) {
            apr_table_unset(replay->r->headers_in, body_headers[i]);
        }
    }
}
