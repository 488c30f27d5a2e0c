#include "httpd/mod_proxy/naming.h"

#include "async/fiber.h"
#include "core/text.h"
#include "httpd/mod_proxy/tls.h"

static ap_filter_rec_t *reuse_filter;

/* Attempts can nest. */
static const ballast_naming_t *running(void)
{
    return *ballast_fiber_local(BALLAST_FIBER_NAMING);
}

/* Where the host ends in a URL that has an address. */
static const char *after_host(const char *url)
{
    const char *host = strstr(url, "://") + strlen("://");
    return *host == '[' ? strchr(host, ']') + 1 : host + strcspn(host, ":/?");
}

static const char *with_name(apr_pool_t *pool, const proxy_worker_shared *member, const char *name,
                             const char *url)
{
    return apr_pstrcat(pool, member->scheme, "://", name, after_host(url), NULL);
}

/* mod_proxy_http has just set Host, in a copy of the request's headers. */
static int name_host(request_rec *r)
{
    const ballast_naming_t *current = running();
    if (current && current->r == r) {
        const char *rest = after_host(current->member->name_ex);
        apr_table_setn(
            r->headers_in, "Host",
            apr_psprintf(r->pool, "%s%.*s", current->name, (int)strcspn(rest, "/"), rest));
    }
    return DECLINED;
}

/* mod_proxy_http2 notes the URL, finds its connection, and then takes :authority from that note. */
static void name_authority(void)
{
    const ballast_naming_t *current = running();
    const apr_array_header_t *notes = apr_table_elts(current->r->notes);
    for (int i = 0; i < notes->nelts; i++) {
        apr_table_entry_t *note = &APR_ARRAY_IDX(notes, i, apr_table_entry_t);
        if (note->val == current->url) {
            note->val =
                (char *)with_name(current->r->pool, current->member, current->name, current->url);
        }
    }
}

/* mod_proxy reads from a connection that it reuses, to see whether that is still open. */
static apr_status_t filter_reuse(ap_filter_t *filter, apr_bucket_brigade *brigade,
                                 ap_input_mode_t mode, apr_read_type_e block, apr_off_t length)
{
    if (running() && mode == AP_MODE_SPECULATIVE) {
        name_authority();
    }
    return ap_get_brigade(filter->next, brigade, mode, block, length);
}

static int name_connection(conn_rec *c, void *socket)
{
    static const char tls_name[] = "proxy-request-hostname";
    (void)socket;
    const ballast_naming_t *current = running();
    if (!current || !c->outgoing) {
        return DECLINED;
    }
    if (apr_table_get(c->notes, tls_name)) {
        apr_table_set(c->notes, tls_name, current->name);
    }
    if (strncmp(current->member->scheme, "h2", 2) == 0) {
        name_authority();
        ap_add_input_filter_handle(reuse_filter, NULL, NULL, c);
    }
    return DECLINED;
}

void ballast_naming_register(void)
{
    reuse_filter =
        ap_register_input_filter("BALLAST_NAME", filter_reuse, NULL, AP_FTYPE_CONNECTION);
    ap_hook_pre_connection(name_connection, NULL, NULL, APR_HOOK_FIRST);
    APR_OPTIONAL_HOOK(proxy, fixups, name_host, NULL, NULL, APR_HOOK_FIRST);
}

#ifndef HAVE_PROXY_ADDRESSES
/* NULL unless httpd has been upgraded since the build, and now does look names up again. */
static void looks_up_again(void) __attribute__((weakref("ap_proxy_determine_address")));
#endif

/* An older mod_proxy_http has written Host before any hook runs. But it never looks up the name
 * of a worker that has an address, so the name can stand in the URL. */
char *ballast_naming_url(proxy_worker *worker, char *url)
{
#ifndef HAVE_PROXY_ADDRESSES
    const ballast_naming_t *current = running();
    const proxy_worker_shared *member = worker->s;
    if (current && !looks_up_again && !member->disablereuse && member->is_address_reusable &&
        strncmp(member->scheme, "http", strlen("http")) == 0 &&
        (worker->cp->addr ||
         apr_sockaddr_info_get(&worker->cp->addr, member->hostname_ex, APR_UNSPEC, member->port, 0,
                               worker->cp->pool) == APR_SUCCESS)) {
        return (char *)with_name(current->r->pool, member, current->name, url);
    }
#endif
    (void)worker;
    return url;
}

const ballast_naming_t *ballast_naming_begin(const ballast_naming_t *naming)
{
    const ballast_naming_t *outer = running();
    ballast_naming_resume(naming && !ballast_preserves_host(naming->r->per_dir_config) ? naming
                                                                                       : NULL);
    return outer;
}

void ballast_naming_resume(const ballast_naming_t *outer)
{
    *ballast_fiber_local(BALLAST_FIBER_NAMING) = (void *)outer;
}

void ballast_naming_reverse(request_rec *r, const proxy_worker_shared *member, const char *name)
{
    static const char *const headers[] = {"Location", "Content-Location", "URI", "Destination"};
    const char *named = apr_pstrcat(r->pool, member->scheme, "://", name, NULL);
    apr_size_t length = strlen(named);
    for (int i = 0; i < BALLAST_COUNT_OF(headers); i++) {
        const char *value = apr_table_get(r->headers_out, headers[i]);
        if (!value || ap_cstr_casecmpn(value, named, length) != 0 || !strchr(":/", value[length])) {
            continue;
        }
        const char *by_address =
            apr_psprintf(r->pool, "%.*s%s", (int)(after_host(member->name_ex) - member->name_ex),
                         member->name_ex, value + length);
        const char *mapped = ap_proxy_location_reverse_map(
            r, ap_get_module_config(r->per_dir_config, &proxy_module), by_address);
        if (mapped != by_address) {
            apr_table_setn(r->headers_out, headers[i], mapped);
        }
    }
}
