#include "httpd/manager/access.h"

#include <http_request.h>

static ballast_problem_t *check_writable(const ballast_manager_t *manager)
{
    return manager->conf->read_only == true
               ? ballast_problem(manager->r->pool, BALLAST_FORBIDDEN, NULL,
                                 "This manager is read-only (BallastManager readonly=On).")
               : NULL;
}

static bool parse_origin(apr_pool_t *pool, const char *text, apr_uri_t *uri)
{
    if (!text || apr_uri_parse(pool, text, uri) != APR_SUCCESS || !uri->scheme || !uri->hostname) {
        return false;
    }
    uri->port = uri->port == apr_uri_port_of_scheme(uri->scheme) ? 0 : uri->port;
    return true;
}

/* The scheme is not compared with the request's, which a TLS terminator changes. */
static bool is_own_origin(const ballast_manager_t *manager, const char *text, bool any_port)
{
    request_rec *r = manager->r;
    apr_uri_t given;
    if (!parse_origin(r->pool, text, &given)) {
        return false;
    }
    const char *host = apr_table_get(r->headers_in, "Host");
    const char *const own[] = {
        manager->conf->origin,
        host ? apr_pstrcat(r->pool, given.scheme, "://", host, NULL) : NULL,
        ap_construct_url(r->pool, "/", r),
    };
    for (size_t i = 0; i < sizeof own / sizeof *own; i++) {
        apr_uri_t uri;
        if (parse_origin(r->pool, own[i], &uri) &&
            ap_cstr_casecmp(uri.hostname, given.hostname) == 0 &&
            (any_port || uri.port == given.port)) {
            return true;
        }
    }
    return false;
}

static ballast_problem_t *foreign(apr_pool_t *pool, const char *header, const char *value)
{
    return ballast_problem(
        pool, BALLAST_FORBIDDEN, header,
        "The %s \"%.200s\" is not this host. Behind another proxy, name the manager's "
        "public address with BallastManager origin=URL.",
        header, value);
}

/* Ports are ignored here, as by mod_proxy_balancer: some clients leave them out of Host. */
ballast_problem_t *ballast_access_form(const ballast_manager_t *manager, const char *nonce,
                                       const char *given_nonce)
{
    request_rec *r = manager->r;
    ballast_problem_t *problem = check_writable(manager);
    const char *origin = apr_table_get(r->headers_in, "Origin");
    const char *header = origin && strcmp(origin, "null") != 0 ? "Origin" : "Referer";
    const char *value = apr_table_get(r->headers_in, header);
    if (problem) {
        return problem;
    }
    if (!value) {
        return ballast_problem(r->pool, BALLAST_FORBIDDEN, "Referer",
                               "An edit needs a Referer or Origin header that names this host.");
    }
    if (!is_own_origin(manager, value, true)) {
        return foreign(r->pool, header, value);
    }
    if (*nonce && (!given_nonce || strcmp(nonce, given_nonce) != 0)) {
        return ballast_problem(r->pool, BALLAST_FORBIDDEN, "nonce",
                               "The nonce is missing or stale. Take it from this page and retry.");
    }
    return NULL;
}

static bool is_type(const char *type, const char *wanted)
{
    return strcspn(type, "; \t") == strlen(wanted) &&
           ap_cstr_casecmpn(type, wanted, strlen(wanted)) == 0;
}

static bool is_json(const char *type)
{
    return is_type(type, "application/json") || is_type(type, "application/merge-patch+json");
}

bool ballast_access_is_text(const request_rec *r)
{
    const char *type = apr_table_get(r->headers_in, "Content-Type");
    return r->method_number == M_PUT && type && is_type(type, "text/plain");
}

/* httpd skips authorisation for a subrequest whose configuration is its main request's very own, so
 * the main request wears a copy meanwhile. */
static request_rec *look_up_as_post(request_rec *r, const char *path)
{
    ap_conf_vector_t *own = r->per_dir_config;
    r->per_dir_config = ap_merge_per_dir_configs(r->pool, r->server->lookup_defaults, own);
    request_rec *post = ap_sub_req_method_uri("POST", ap_escape_uri(r->pool, path), r, NULL);
    r->per_dir_config = own;
    return post;
}

static ballast_problem_t *check_as_post(ballast_manager_t *manager, const char *path)
{
    request_rec *r = manager->r;
    request_rec *post = look_up_as_post(r, path);
    const char *challenge = apr_table_get(post->err_headers_out, "WWW-Authenticate");
    int status = post->status;
    if (status == HTTP_OK && !manager->user && post->user && *post->user) {
        manager->user = apr_pstrdup(r->pool, post->user);
    }
    if (challenge) {
        apr_table_set(r->err_headers_out, "WWW-Authenticate", challenge);
    }
    ap_destroy_sub_req(post);
    return status == HTTP_OK
               ? NULL
               : ballast_problem(
                     r->pool,
                     status == HTTP_UNAUTHORIZED ? BALLAST_UNAUTHORIZED : BALLAST_FORBIDDEN, NULL,
                     "A change needs the same authorisation as a POST to the manager.");
}

ballast_problem_t *ballast_access_api(ballast_manager_t *manager)
{
    request_rec *r = manager->r;
    const char *origin = apr_table_get(r->headers_in, "Origin");
    const char *type = apr_table_get(r->headers_in, "Content-Type");
    ballast_problem_t *problem = check_writable(manager);
    if (problem) {
        return problem;
    }
    if (origin && !is_own_origin(manager, origin, false)) {
        return foreign(r->pool, "Origin", origin);
    }
    if (r->method_number != M_POST && (problem = check_as_post(manager, r->uri))) {
        return problem;
    }

    /* No page on another site can make a browser send this type, a PUT or a DELETE unasked. */
    if (type ? !is_json(type) && !ballast_access_is_text(r) : r->method_number != M_DELETE) {
        return ballast_problem(r->pool, BALLAST_WRONG_TYPE, "Content-Type",
                               "A change must be sent with Content-Type: application/json.");
    }
    return NULL;
}

ballast_problem_t *ballast_access_requests(ballast_manager_t *manager)
{
    ballast_problem_t *problem = check_writable(manager);
    problem = problem ? problem : check_as_post(manager, manager->r->uri);
    if (problem) {
        problem->detail = "Requests are shown only to those who may edit.";
    }
    return problem;
}

static bool is_loopback(const apr_sockaddr_t *address)
{
    const unsigned char *bytes = address->ipaddr_ptr;
    if (address->family == APR_INET6) {
        const struct in6_addr *six = &address->sa.sin6.sin6_addr;
        return IN6_IS_ADDR_LOOPBACK(six) || (IN6_IS_ADDR_V4MAPPED(six) && bytes[12] == 127);
    }
    return address->family == APR_INET && bytes[0] == 127;
}

bool ballast_access_is_trusted(const ballast_manager_t *manager)
{
    static const char *const forwarding[] = {"Forwarded",        "X-Forwarded-For",
                                             "X-Forwarded-Host", "X-Forwarded-Proto",
                                             "X-Real-IP",        "Via"};
    const request_rec *r = manager->r;

    /* mod_remoteip puts another address in the request, and takes its header away. */
    bool local = is_loopback(r->connection->client_addr) &&
                 strcmp(r->useragent_ip, r->connection->client_ip) == 0;
    for (size_t i = 0; local && i < sizeof forwarding / sizeof *forwarding; i++) {
        local = !apr_table_get(r->headers_in, forwarding[i]);
    }
    return local || manager->user;
}

ballast_problem_t *ballast_access_membership(const ballast_manager_t *manager,
                                             const ballast_view_t *view)
{
    if (ballast_access_is_trusted(manager) || view->balancer->growth) {
        return NULL;
    }
    return ballast_problem(
        manager->r->pool, BALLAST_FORBIDDEN, NULL,
        "Adding or removing a member needs an authenticated user, a loopback client "
        "with no forwarding header, or growth= on the balancer.");
}
