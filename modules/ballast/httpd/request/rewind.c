#include "httpd/request/rewind.h"

#define RESPONSE_TABLES 3 /* the first of the saved ones */

static apr_table_t **table_at(request_rec *r, int index)
{
    apr_table_t **tables[BALLAST_SAVED_TABLES] = {&r->headers_out,  &r->err_headers_out,
                                                  &r->trailers_out, &r->headers_in,
                                                  &r->notes,        &r->subprocess_env};
    return tables[index];
}

void ballast_request_save(request_rec *r, ballast_saved_t *saved)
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

void ballast_response_restore(request_rec *r, const ballast_saved_t *saved)
{
    restore(r, saved, RESPONSE_TABLES);
}

void ballast_request_restore(request_rec *r, const ballast_saved_t *saved)
{
    restore(r, saved, BALLAST_SAVED_TABLES);
    r->read_length = saved->read_length;
}
