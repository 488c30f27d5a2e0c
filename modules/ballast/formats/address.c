#include "formats/address.h"

#include "core/text.h"

#include <apr_cstr.h>
#include <apr_lib.h>
#include <arpa/inet.h>
#include <string.h>

#define SOCKET_MARK "unix:"

/* Returns what follows. */
static const char *take(ballast_span_t *span, const char *text, apr_size_t length)
{
    *span = (ballast_span_t){text, (int)length};
    return text + length;
}

static const char *take_socket(ballast_span_t *span, const char *text)
{
    if (apr_cstr_casecmpn(text, SOCKET_MARK, strlen(SOCKET_MARK)) != 0 || !strchr(text, '|')) {
        return take(span, text, 0);
    }
    text += strlen(SOCKET_MARK);
    text += strncmp(text, "///", 3) == 0 ? 2 : 0;
    return take(span, text, strcspn(text, "|")) + 1;
}

ballast_address_t ballast_address_of(const char *text)
{
    ballast_address_t address;
    text = take_socket(&address.socket, text);
    apr_size_t length = strcspn(text, ":/");
    bool has_scheme = strncmp(text + length, "://", 3) == 0;
    text = take(&address.scheme, text, has_scheme ? length : 0) + (has_scheme ? 3 : 0);

    const char *bracket = *text == '[' ? strchr(text, ']') : NULL;
    length = bracket ? (apr_size_t)(bracket + 1 - text) : strcspn(text, ":/");
    text = take(&address.host, text, length);
    text += *text == ':';
    text = take(&address.port, text, strcspn(text, "/"));
    length = strlen(text);
    while (length && text[length - 1] == '/') {
        length--;
    }
    take(&address.path, text, length);
    return address;
}

static bool same(ballast_span_t one, ballast_span_t other)
{
    return one.length == other.length && memcmp(one.text, other.text, (size_t)one.length) == 0;
}

static bool same_word(ballast_span_t one, ballast_span_t other)
{
    return one.length == other.length &&
           apr_cstr_casecmpn(one.text, other.text, (apr_size_t)one.length) == 0;
}

static ballast_span_t span_of(const char *text)
{
    return (ballast_span_t){text, (int)strlen(text)};
}

/* mod_proxy leaves a scheme's usual port out of a member's URL. */
static ballast_span_t port_of(ballast_span_t port, ballast_span_t scheme)
{
    static const char *const usual[][2] = {
        {"http", "80"}, {"https", "443"}, {"ws", "80"},     {"wss", "443"},   {"h2c", "80"},
        {"h2", "443"},  {"ajp", "8009"},  {"fcgi", "8000"}, {"scgi", "4000"}, {"ftp", "21"},
    };
    for (int i = 0; !port.length && i < BALLAST_COUNT_OF(usual); i++) {
        port = same_word(scheme, span_of(usual[i][0])) ? span_of(usual[i][1]) : port;
    }
    return port;
}

/* An IPv6 address is written to `room`, in its shortest form. */
static ballast_span_t host_of(const ballast_address_t *address, char room[INET6_ADDRSTRLEN])
{
    ballast_span_t host = address->host;
    if (host.length < 3 || host.length > INET6_ADDRSTRLEN || *host.text != '[') {
        return host;
    }
    struct in6_addr bytes;
    apr_cpystrn(room, host.text + 1, (apr_size_t)host.length - 1);
    return inet_pton(AF_INET6, room, &bytes) == 1
               ? span_of(inet_ntop(AF_INET6, &bytes, room, INET6_ADDRSTRLEN))
               : host;
}

bool ballast_address_names(const ballast_address_t *address, const char *url)
{
    char rooms[2][INET6_ADDRSTRLEN];
    ballast_address_t own = ballast_address_of(url);
    bool whole = address->scheme.length || address->socket.length;
    return address->host.length && same_word(host_of(address, rooms[0]), host_of(&own, rooms[1])) &&
           same(port_of(address->port, own.scheme), port_of(own.port, own.scheme)) &&
           (same(address->path, own.path) || (!whole && !address->path.length)) &&
           (!whole ||
            (same_word(address->scheme, own.scheme) && same(address->socket, own.socket)));
}

static const char *text_of(apr_pool_t *pool, ballast_span_t span)
{
    return apr_pstrmemdup(pool, span.text, (apr_size_t)span.length);
}

const char *ballast_address_key(apr_pool_t *pool, const char *url)
{
    char room[INET6_ADDRSTRLEN];
    ballast_address_t address = ballast_address_of(url);
    char *origin = apr_pstrcat(pool, text_of(pool, address.scheme), " ",
                               text_of(pool, host_of(&address, room)), " ",
                               text_of(pool, port_of(address.port, address.scheme)), NULL);
    for (char *at = origin; *at; at++) {
        *at = (char)apr_tolower(*at);
    }
    return apr_pstrcat(pool, text_of(pool, address.socket), "|", origin,
                       text_of(pool, address.path), NULL);
}

const char *ballast_address_hint(const char *text)
{
    ballast_span_t port = ballast_address_of(text).port;
    return memchr(port.text, ':', (size_t)port.length)
               ? " An IPv6 address goes in brackets, as in [::1]:8080."
               : "";
}
