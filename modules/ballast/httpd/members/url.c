#include "httpd/members/url.h"

#include "common/urls.h"
#include "formats/address.h"
#include "httpd/mod_proxy/settings.h"

#include <arpa/inet.h>

struct ballast_spellings {
    const ballast_local_balancer_t *local;
    apr_hash_t *urls; /* by ballast_address_key() */
    bool slashless;   /* no configured member ends with a slash */
};

const char *ballast_scheme_lacks(apr_pool_t *pool, const ballast_local_balancer_t *local,
                                 const char *scheme)
{
    const char *module_name = ballast_scheme_module(scheme);
    bool tunnels = strncmp(scheme, "ws", 2) == 0 && ap_find_linked_module("mod_proxy_wstunnel.c");
    if (module_name && !tunnels && !ap_find_linked_module(module_name)) {
        return apr_pstrcat(pool, module_name, ", which is not loaded", NULL);
    }
    return ballast_scheme_has_tls(scheme) ? local->tls_lacks : NULL;
}

/* A scheme of some third party's module is known from the members that are configured with it. */
static const char *scheme_error(apr_pool_t *pool, const ballast_local_balancer_t *local,
                                const char *scheme)
{
    const char *module_name = ballast_scheme_module(scheme);
    if (module_name) {
        const char *lack = ballast_scheme_lacks(pool, local, scheme);
        return lack ? apr_psprintf(pool, "the scheme \"%s\" needs %s", scheme, lack) : NULL;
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

static void learn(apr_pool_t *pool, ballast_spellings_t *spellings, const char *url)
{
    apr_hash_set(spellings->urls, ballast_address_key(pool, url), APR_HASH_KEY_STRING, url);
}

/* Configured members count even while they are removed, since adding one undoes that. */
ballast_spellings_t *ballast_spellings_create(apr_pool_t *pool,
                                              const ballast_local_balancer_t *local,
                                              const ballast_balancer_snapshot_t *members)
{
    ballast_spellings_t *spellings = apr_palloc(pool, sizeof *spellings);
    *spellings = (ballast_spellings_t){local, apr_hash_make(pool), true};
    for (apr_hash_index_t *at = apr_hash_first(pool, local->configured); at;
         at = apr_hash_next(at)) {
        const char *url = apr_hash_this_key(at);
        learn(pool, spellings, url);
        spellings->slashless &= url[strlen(url) - 1] != '/';
    }
    for (int i = 0; members && i < members->count; i++) {
        learn(pool, spellings, members->members[i].url);
    }
    return spellings;
}

static const char *spell(apr_pool_t *pool, ballast_spellings_t *spellings, const char *url)
{
    const char *known =
        apr_hash_get(spellings->urls, ballast_address_key(pool, url), APR_HASH_KEY_STRING);
    if (known) {
        return known;
    }

    /* mod_proxy appends the request's path, so this one alone would be asked for "//path". */
    if (spellings->slashless && *ballast_address_of(pool, url).host) {
        apr_size_t length = strlen(url);
        while (url[length - 1] == '/') {
            length--;
        }
        url = apr_pstrmemdup(pool, url, length);
    }
    learn(pool, spellings, url);
    return url;
}

static const char *without_password(apr_pool_t *pool, const char *url)
{
    const char *start = strstr(url, "://") ? strstr(url, "://") + strlen("://") : url;
    const char *at = strrchr(start, '@');
    return at ? apr_psprintf(pool, "%.*s...%s", (int)(start - url), url, at) : url;
}

ballast_problem_t *ballast_url_check(apr_pool_t *pool, ballast_spellings_t *spellings,
                                     const char **url)
{
    const ballast_local_balancer_t *local = spellings->local;
    proxy_worker *worker = NULL;
    const char *error = syntax_error(pool, *url);
    error = error ? error
                  : ballast_worker_define(pool, *url, ballast_proxy_conf(local->server), &worker);
    error = error ? error : scheme_error(pool, local, worker->s->scheme);
    if (error) {
        const char *shown = without_password(pool, *url);
        return ballast_problem(pool, BALLAST_INVALID, "url", "\"%.400s\" cannot be a member: %s.%s",
                               shown, error, ballast_address_hint(shown));
    }
    *url = ap_proxy_worker_name(pool, worker);
    if (!apr_hash_get(local->configured, *url, APR_HASH_KEY_STRING)) {
        *url = spell(pool, spellings, *url);
    }
    return NULL;
}
