#include "formats/address.h"

#include "common/urls.h"

#include <apr_cstr.h>
#include <apr_lib.h>
#include <apr_strings.h>
#include <apr_uri.h>
#include <arpa/inet.h>
#include <string.h>

#define SOCKET_MARK "unix:"

static char *lowered(char *text)
{
    for (char *at = text; *at; at++) {
        *at = (char)(apr_isascii(*at) ? apr_tolower(*at) : *at);
    }
    return text;
}

static const char *usual_host(apr_pool_t *pool, char *host)
{
    struct in6_addr bytes;
    return inet_pton(AF_INET6, host, &bytes) == 1
               ? inet_ntop(AF_INET6, &bytes, apr_palloc(pool, INET6_ADDRSTRLEN), INET6_ADDRSTRLEN)
               : lowered(host);
}

/* The URL that follows mod_proxy's "unix:/socket|", or the whole text. */
static const char *after_socket(const char *text)
{
    bool marked = apr_cstr_casecmpn(text, SOCKET_MARK, strlen(SOCKET_MARK)) == 0;
    return marked && strchr(text, '|') ? strchr(text, '|') + 1 : text;
}

ballast_address_t ballast_address_of(apr_pool_t *pool, const char *text)
{
    ballast_address_t address = {"", "", "", "", 0};
    const char *url = after_socket(text);
    if (url != text) {
        text += strlen(SOCKET_MARK);
        text += strncmp(text, "///", 3) == 0 ? 2 : 0;
        address.socket = apr_pstrmemdup(pool, text, (apr_size_t)(url - 1 - text));
    }
    apr_uri_t uri;
    url = strstr(url, "://") ? url : apr_pstrcat(pool, "//", url, NULL);

    /* APR takes a port modulo 65536. */
    if (apr_uri_parse(pool, url, &uri) != APR_SUCCESS || !uri.hostname || uri.user || uri.query ||
        uri.fragment || (uri.port_str && *uri.port_str && apr_atoi64(uri.port_str) != uri.port)) {
        return address;
    }
    for (apr_size_t end = uri.path ? strlen(uri.path) : 0; end && uri.path[end - 1] == '/'; end--) {
        uri.path[end - 1] = '\0';
    }
    address.scheme = uri.scheme ? lowered(uri.scheme) : "";
    address.host = usual_host(pool, uri.hostname);
    address.port = uri.port_str && *uri.port_str ? uri.port : ballast_usual_port(address.scheme);
    address.path = uri.path ? uri.path : "";
    return address;
}

bool ballast_address_names(apr_pool_t *pool, const ballast_address_t *address, const char *url)
{
    /* A batch compares thousands of names with thousands of URLs, so most go without parsing. */
    if (!*address->host || (!strchr(address->host, ':') && !strcasestr(url, address->host))) {
        return false;
    }
    apr_pool_t *scratch;
    apr_pool_create(&scratch, pool);
    ballast_address_t own = ballast_address_of(scratch, url);
    bool whole = *address->scheme || *address->socket;
    int port = address->port ? address->port : ballast_usual_port(own.scheme);
    bool named = strcmp(address->host, own.host) == 0 && port == own.port &&
                 (strcmp(address->path, own.path) == 0 || (!whole && !*address->path)) &&
                 (!whole || (strcmp(address->scheme, own.scheme) == 0 &&
                             strcmp(address->socket, own.socket) == 0));
    apr_pool_destroy(scratch);
    return named;
}

const char *ballast_address_key(apr_pool_t *pool, const char *url)
{
    ballast_address_t address = ballast_address_of(pool, url);
    return *address.host ? apr_psprintf(pool, "%s|%s %s %d%s", address.socket, address.scheme,
                                        address.host, address.port, address.path)
                         : url;
}

const char *ballast_address_hint(const char *text)
{
    return ballast_lacks_brackets(text) ? " An IPv6 address goes in brackets, as in [::1]:8080."
                                        : "";
}
