#include "httpd/mod_proxy/error_trap.h"

/* httpd sends an error page straight to the protocol's filters, so the trap stands as the first
 * of those. The rest is what httpd changes on the way, or what we change to steer it. */
struct ballast_error_trap {
    request_rec *r;
    ap_filter_t *filter; /* NULL once removed */
    ap_filter_t *first, *first_of_protocol;
    char **documents;
    int previous_status;
    bool caught;
    ap_conn_keepalive_e keepalive;
    const char *content_encoding;
    apr_array_header_t *content_languages;
};

static bool is_bypassed(const ballast_error_trap_t *trap)
{
    const ap_filter_t *filter = trap->r->output_filters;
    while (filter && filter != trap->first) {
        filter = filter->next;
    }
    return !filter;
}

static apr_status_t catch_page(ap_filter_t *filter, apr_bucket_brigade *brigade)
{
    ballast_error_trap_t *trap = filter->ctx;
    if (trap->filter && is_bypassed(trap)) {
        trap->caught = true;
        return apr_brigade_cleanup(brigade);
    }
    ballast_error_trap_remove(trap);
    return ap_pass_brigade(filter->next, brigade);
}

static ap_filter_rec_t trap_filter = {.name = "ballast_error_trap",
                                      .filter_func.out_func = catch_page,
                                      .ftype = (ap_filter_type)(AP_FTYPE_PROTOCOL - 1)};

ballast_error_trap_t *ballast_error_trap_insert(request_rec *r)
{
    core_request_config *core = ap_get_core_module_config(r->request_config);
    ballast_error_trap_t *trap = apr_palloc(r->pool, sizeof *trap);
    *trap = (ballast_error_trap_t){.r = r,
                                   .first = r->output_filters,
                                   .first_of_protocol = r->proto_output_filters,
                                   .documents = core->response_code_strings,
                                   .keepalive = r->connection->keepalive,
                                   .content_encoding = r->content_encoding,
                                   .content_languages = r->content_languages};
    trap->filter = ap_add_output_filter_handle(&trap_filter, trap, r, r->connection);
    r->proto_output_filters = trap->filter;

    /* No ErrorDocument may run for a page that no one sees. */
    core->response_code_strings = NULL;
    ap_custom_response(r, HTTP_INTERNAL_SERVER_ERROR, "");
    ap_custom_response(r, HTTP_BAD_GATEWAY, "");
    ap_custom_response(r, HTTP_SERVICE_UNAVAILABLE, "");

    /* If this request is an ErrorDocument, the page would go through the failed one's filters. */
    if (r->prev) {
        trap->previous_status = r->prev->status;
        r->prev->status = HTTP_OK;
    }
    return trap;
}

void ballast_error_trap_remove(ballast_error_trap_t *trap)
{
    request_rec *r = trap->r;
    if (!trap->filter) {
        return;
    }
    if (trap->caught) {
        r->output_filters = trap->first;
        r->connection->keepalive = trap->keepalive;
        r->content_encoding = trap->content_encoding;
        r->content_languages = trap->content_languages;
    }
    ap_remove_output_filter(trap->filter);
    trap->filter = NULL;
    r->proto_output_filters = trap->first_of_protocol;

    core_request_config *core = ap_get_core_module_config(r->request_config);
    core->response_code_strings = trap->documents;
    if (r->prev) {
        r->prev->status = trap->previous_status;
    }
}
