/* Putting a request back as it was: before its first attempt, or when an answer was dropped. */
#include "httpd/call.h"

#define RESPONSE_TABLES 3 /* the first of the saved ones */

static apr_table_t **table_at(request_rec *r, int index)
{
    apr_table_t **tables[BALLAST_SAVED_TABLES] = {&r->headers_out,  &r->err_headers_out,
                                                  &r->trailers_out, &r->headers_in,
                                                  &r->notes,        &r->subprocess_env};
    return tables[index];
}

static void save(request_rec *r, ballast_saved_t *saved)
{
    *saved = (ballast_saved_t){.status_line = r->status_line,
                               .content_type = r->content_type,
                               .path_info = r->path_info,
                               .status = r->status,
                               .no_cache = r->no_cache,
                               .sent_bodyct = r->sent_bodyct,
                               .clength = r->clength,
                               .read_length = r->read_length,
                               .mtime = r->mtime};
    for (int i = 0; i < BALLAST_SAVED_TABLES; i++) {
        apr_table_t *table = saved->tables[i] = *table_at(r, i);
        saved->contents[i] = apr_is_empty_table(table) ? NULL : apr_table_copy(r->pool, table);
    }
}

static int add_entry(void *table, const char *key, const char *value)
{
    apr_table_addn(table, key, value);
    return 1;
}

static void restore(request_rec *r, const ballast_saved_t *saved, int tables)
{
    /* In place, because other modules may hold these tables. */
    for (int i = 0; i < tables; i++) {
        apr_table_t *table = *table_at(r, i) = saved->tables[i];
        if (table) {
            apr_table_clear(table);
        }
        if (saved->contents[i]) {
            apr_table_do(add_entry, table, saved->contents[i], NULL);
        }
    }
    r->status = saved->status;
    r->status_line = saved->status_line;
    r->content_type = saved->content_type;
    r->path_info = saved->path_info;
    r->no_cache = saved->no_cache;
    r->sent_bodyct = saved->sent_bodyct;
    r->clength = saved->clength;
    r->mtime = saved->mtime;
    ballast_forget_end_of_response(r);
}

void ballast_forget_end_of_response(request_rec *r)
{
    for (request_rec *link = r; link; link = link->prev) {
        link->eos_sent = 0;
    }
}

void ballast_request_save(ballast_call_t *call)
{
    save(call->r, &call->saved);
}

void ballast_request_restore(ballast_call_t *call, bool all)
{
    restore(call->r, &call->saved, all ? BALLAST_SAVED_TABLES : RESPONSE_TABLES);
    if (all) {
        call->r->read_length = call->saved.read_length;
        ballast_replay_redo_headers(&call->replay);
    }
}

void ballast_fallback_keep(const ballast_attempt_t *attempt)
{
    ballast_call_t *call = attempt->call;
    const ballast_gate_t *gate = &attempt->gate;

    /* mod_proxy_http2 marks the end of a body only by returning. */
    bool ended = gate->ended || (!gate->may_cut && attempt->transport_status == OK);
    if (gate->dropped && ended && !gate->cut_short && !attempt->overridden) {
        call->fallback.body = gate->dropped;
        save(call->r, &call->fallback.head);
    }
}

int ballast_fallback_send(ballast_call_t *call)
{
    restore(call->r, &call->fallback.head, RESPONSE_TABLES);
    APR_BRIGADE_INSERT_TAIL(call->fallback.body,
                            apr_bucket_eos_create(call->fallback.body->bucket_alloc));
    return ap_pass_brigade(call->r->output_filters, call->fallback.body) == APR_SUCCESS ? OK : DONE;
}
