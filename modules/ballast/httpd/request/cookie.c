/* Three filters, each of which acts once. mod_cache's stands before the first or after the second:
 *
 *     show    mod_headers    hide    mod_cache    send
 */
#include "httpd/request/cookie.h"

#include "core/text.h"

typedef struct {
    const char *prefix;   /* "name=" */
    apr_table_t *headers; /* the cookie, while it is not among the response's */
} cookie_t;

static apr_status_t pass_on(ap_filter_t *filter, apr_bucket_brigade *brigade)
{
    ap_remove_output_filter(filter);
    return ap_pass_brigade(filter->next, brigade);
}

static void put_among_headers(request_rec *r, cookie_t *cookie)
{
    r->err_headers_out = apr_table_overlay(r->pool, r->err_headers_out, cookie->headers);
    cookie->headers = apr_table_make(r->pool, 1);
}

static apr_status_t show(ap_filter_t *filter, apr_bucket_brigade *brigade)
{
    put_among_headers(filter->r, filter->ctx);
    return pass_on(filter, brigade);
}

static apr_status_t hide(ap_filter_t *filter, apr_bucket_brigade *brigade)
{
    cookie_t *cookie = filter->ctx;
    apr_table_t *headers = filter->r->err_headers_out;
    const apr_array_header_t *all = apr_table_elts(apr_table_copy(filter->r->pool, headers));
    apr_table_clear(headers);
    for (int i = 0; i < all->nelts; i++) {
        const apr_table_entry_t *header = &APR_ARRAY_IDX(all, i, apr_table_entry_t);
        bool ours = ap_cstr_casecmp(header->key, "Set-Cookie") == 0 &&
                    strncmp(header->val, cookie->prefix, strlen(cookie->prefix)) == 0;
        apr_table_addn(ours ? cookie->headers : headers, header->key, header->val);
    }
    return pass_on(filter, brigade);
}

/* A shared cache that kept the cookie would send all its clients to one member. */
static apr_status_t send_out(ap_filter_t *filter, apr_bucket_brigade *brigade)
{
    request_rec *r = filter->r;
    bool always = apr_table_get(r->err_headers_out, "Cache-Control") != NULL;
    apr_table_mergen(always ? r->err_headers_out : r->headers_out, "Cache-Control",
                     "no-cache=\"Set-Cookie\"");
    put_among_headers(r, filter->ctx);
    return pass_on(filter, brigade);
}

/* A filter goes behind those of its own type that the request has already. */
static ap_filter_rec_t filters[] = {
    {.name = "ballast_cookie_show",
     .filter_func.out_func = show,
     .ftype = (ap_filter_type)(AP_FTYPE_CONTENT_SET - 1)},
    {.name = "ballast_cookie_hide", .filter_func.out_func = hide, .ftype = AP_FTYPE_CONTENT_SET},
    {.name = "ballast_cookie_send",
     .filter_func.out_func = send_out,
     .ftype = (ap_filter_type)(AP_FTYPE_PROTOCOL - 1)},
};

void ballast_cookie_attach(request_rec *r, const char *name, const char *cookie)
{
    cookie_t *state = apr_palloc(r->pool, sizeof *state);
    state->prefix = apr_pstrcat(r->pool, name, "=", NULL);
    state->headers = apr_table_make(r->pool, 1);
    apr_table_addn(state->headers, "Set-Cookie", cookie);
    for (int i = 0; i < BALLAST_COUNT_OF(filters); i++) {
        ap_add_output_filter_handle(&filters[i], state, r, r->connection);
    }
}
