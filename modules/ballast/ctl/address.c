#include "address.h"

#include "text.h"

#include <arpa/inet.h>
#include <string.h>
#include <strings.h>

#define TAKE(part, text, length) take(part, sizeof(part), text, length)

/* Returns what follows. */
static const char *take(char *part, size_t size, const char *text, size_t length)
{
    snprintf(part, size, "%.*s", (int)length, text);
    return text + length;
}

static const char *usual_port(const char *scheme)
{
    static const char *const ports[][2] = {
        {"http", "80"}, {"https", "443"}, {"ws", "80"},     {"wss", "443"},   {"h2c", "80"},
        {"h2", "443"},  {"ajp", "8009"},  {"fcgi", "8000"}, {"scgi", "4000"}, {"ftp", "21"},
    };
    for (size_t i = 0; i < COUNT_OF(ports); i++) {
        if (strcasecmp(scheme, ports[i][0]) == 0) {
            return ports[i][1];
        }
    }
    return "";
}

static const char *take_host(address_t *address, const char *text)
{
    if (*text == '[' && strchr(text, ']')) {
        return TAKE(address->host, text + 1, strcspn(text + 1, "]")) + 1;
    }
    return TAKE(address->host, text, strcspn(text, ":/"));
}

address_t address_of(const char *url)
{
    address_t address = {0};
    if (strncasecmp(url, "unix:", strlen("unix:")) == 0 && strchr(url, '|')) {
        url += strlen("unix:");
        url += text_starts_with(url, "///") ? 2 : 0;
        url = TAKE(address.socket, url, strcspn(url, "|")) + 1;
    }
    const char *mark = strstr(url, "://");
    if (mark) {
        url = TAKE(address.scheme, url, (size_t)(mark - url)) + strlen("://");
    }
    url = take_host(&address, url);
    if (*url == ':') {
        url = TAKE(address.port, url + 1, strcspn(url + 1, "/"));
    } else if (!*address.socket) {
        snprintf(address.port, sizeof address.port, "%s", usual_port(address.scheme));
    }
    size_t length = strlen(url);
    while (length && url[length - 1] == '/') {
        length--;
    }
    TAKE(address.path, url, length);
    return address;
}

static bool same_host(const char *one, const char *other)
{
    struct in6_addr bytes[2];
    bool ipv6 =
        inet_pton(AF_INET6, one, &bytes[0]) == 1 && inet_pton(AF_INET6, other, &bytes[1]) == 1;
    return ipv6 ? IN6_ARE_ADDR_EQUAL(&bytes[0], &bytes[1]) : strcasecmp(one, other) == 0;
}

bool address_same(const char *one_url, const char *other_url)
{
    address_t one = address_of(one_url);
    address_t other = address_of(other_url);
    return strcmp(one.socket, other.socket) == 0 && strcasecmp(one.scheme, other.scheme) == 0 &&
           same_host(one.host, other.host) && strcmp(one.port, other.port) == 0 &&
           strcmp(one.path, other.path) == 0;
}
