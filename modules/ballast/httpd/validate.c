#include "httpd/validate.h"

#include "httpd/methods.h"

#include <arpa/inet.h>

const char *const *ballast_check_methods(apr_pool_t *pool)
{
    if (!ballast.has_hcheck) {
        return NULL;
    }
    apr_array_header_t *names = apr_array_make(pool, 16, sizeof(char *));
    for (const proxy_hcmethods_t *method = proxy_hcmethods; method->name; method++) {
        if (method->implemented) {
            APR_ARRAY_PUSH(names, const char *) = method->name;
        }
    }
    APR_ARRAY_PUSH(names, const char *) = NULL;
    return (const char *const *)names->elts;
}

static ballast_problem_t *one_of(apr_pool_t *pool, const ballast_field_t *field, const char *value,
                                 const char *const *names)
{
    const char *list = NULL;
    for (; *names; names++) {
        if (strcmp(*names, value) == 0) {
            return NULL;
        }
        list = list ? apr_pstrcat(pool, list, ", ", *names, NULL) : *names;
    }
    return ballast_problem(pool, BALLAST_INVALID, field->name, "%s must be one of %s, not \"%s\".",
                           field->name, list, value);
}

/* mod_proxy_hcheck looks in the request's virtual host, which need not be one of the balancer's. */
static bool is_expression(const request_rec *r, ballast_ref_t balancer, const char *name)
{
    APR_OPTIONAL_FN_TYPE(hc_valid_expr) *is_valid = APR_RETRIEVE_OPTIONAL_FN(hc_valid_expr);
    const ballast_local_balancer_t *local = ballast_local_at(balancer);
    request_rec elsewhere = *r;
    for (int i = 0; local && i < local->servers->nelts; i++) {
        elsewhere.server = APR_ARRAY_IDX(local->servers, i, server_rec *);
        if (is_valid(&elsewhere, name)) {
            return true;
        }
    }
    return false;
}

ballast_problem_t *ballast_validate(apr_pool_t *pool, void *context, ballast_ref_t balancer,
                                    const ballast_field_t *field, const char *value)
{
    if (strcmp(field->name, "lbmethod") == 0) {
        return one_of(pool, field, value, ballast_method_names(pool));
    }
    if (strncmp(field->name, "hc", 2) == 0 && !ballast.has_hcheck) {
        return ballast_problem(pool, BALLAST_INVALID, field->name,
                               "%s needs mod_proxy_hcheck, which is not loaded.", field->name);
    }
    if (strcmp(field->name, "hcmethod") == 0) {
        return one_of(pool, field, value, ballast_check_methods(pool));
    }
    if (strcmp(field->name, "hcexpr") == 0 && *value && context &&
        !is_expression(context, balancer, value)) {
        return ballast_problem(
            pool, BALLAST_INVALID, field->name,
            "hcexpr must be empty or name a ProxyHCExpr of the balancer's server, not \"%s\".",
            value);
    }
    return NULL;
}

/* A scheme of some third party's module is known from the members that are configured with it. */
static const char *scheme_error(apr_pool_t *pool, const ballast_local_balancer_t *local,
                                const char *scheme)
{
    const char *module_name = ballast_scheme_module(scheme);
    if (module_name) {
        return ap_find_linked_module(module_name)
                   ? NULL
                   : apr_psprintf(pool, "the scheme \"%s\" needs %s, which is not loaded", scheme,
                                  module_name);
    }
    for (apr_hash_index_t *at = apr_hash_first(pool, local->configured); at;
         at = apr_hash_next(at)) {
        const ballast_parsed_t *parsed = apr_hash_this_val(at);
        if (strcmp(parsed->worker->s->scheme, scheme) == 0) {
            return NULL;
        }
    }
    return apr_psprintf(
        pool,
        "the scheme \"%s\" is unknown; use http, https, h2, h2c, ws, wss, ajp, fcgi, "
        "scgi or uwsgi",
        scheme);
}

/* mod_proxy cuts a long name short, and takes a query or a bad port without a word. */
static const char *syntax_error(apr_pool_t *pool, const char *url)
{
    const char *bar =
        ap_cstr_casecmpn(url, "unix:", strlen("unix:")) == 0 ? strchr(url, '|') : NULL;
    const char *name = bar ? bar + 1 : url;
    for (const char *at = url; *at; at++) {
        if (at != bar && (!apr_isascii(*at) || !apr_isgraph(*at) || strchr("<>\"'\\|?#", *at))) {
            return "it may hold only printable ASCII, and no space, quote, query or markup";
        }
    }
    if (strlen(name) >= PROXY_WORKER_EXT_NAME_SIZE) {
        return apr_psprintf(pool, "it is longer than %d bytes", PROXY_WORKER_EXT_NAME_SIZE - 1);
    }
    apr_uri_t uri;
    if (apr_uri_parse(pool, name, &uri) != APR_SUCCESS || !uri.scheme ||
        (!bar && (!uri.hostname || !*uri.hostname))) {
        return "it must be scheme://host[:port][/path], after unix:/socket| for a unix socket";
    }
    if (uri.hostname && strlen(uri.hostname) >= PROXY_RFC1035_HOSTNAME_SIZE) {
        return apr_psprintf(pool, "its hostname is longer than %d bytes",
                            PROXY_RFC1035_HOSTNAME_SIZE - 1);
    }
    if (bar && bar - url - (int)strlen("unix:") >= PROXY_WORKER_MAX_NAME_SIZE) {
        return apr_psprintf(pool, "its socket's path is longer than %d bytes",
                            PROXY_WORKER_MAX_NAME_SIZE - 1);
    }
    struct in6_addr address;
    if (uri.hostname && strstr(name, "://[") && inet_pton(AF_INET6, uri.hostname, &address) != 1) {
        return "what stands in its brackets is no IPv6 address";
    }
    if (uri.user) {
        return "it may not hold a user name or password";
    }
    apr_int64_t port = uri.port_str && *uri.port_str ? apr_atoi64(uri.port_str) : 1;
    return port < 1 || port > 65535 ? "its port must be from 1 to 65535" : NULL;
}

ballast_problem_t *ballast_validate_url(apr_pool_t *pool, const ballast_local_balancer_t *local,
                                        const char **url)
{
    proxy_worker *worker = NULL;
    const char *error = syntax_error(pool, *url);
    error = error ? error
                  : ballast_worker_define(pool, *url, ballast_proxy_conf(local->server), &worker);
    error = error ? error : scheme_error(pool, local, worker->s->scheme);
    if (error) {
        return ballast_problem(pool, BALLAST_INVALID, "url", "\"%.400s\" cannot be a member: %s.",
                               *url, error);
    }
    *url = ap_proxy_worker_name(pool, worker);
    return NULL;
}
