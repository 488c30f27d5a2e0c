#include "address.h"

#include "common/urls.h"
#include "text.h"

#include <arpa/inet.h>
#include <curl/curl.h>
#include <string.h>

#define COPY_PART(parts, part, array) copy_part(parts, CURLUPART_##part, array, sizeof(array))

static void copy_part(CURLU *parts, CURLUPart part, char *to, size_t size)
{
    char *text = NULL;
    curl_url_get(parts, part, &text, 0);
    snprintf(to, size, "%s", text ? text : "");
    curl_free(text);
}

/* Copies the path in mod_proxy's "unix:/socket|", and returns the URL that follows it. */
static const char *take_socket(address_t *address, const char *url)
{
    if (strncasecmp(url, "unix:", strlen("unix:")) != 0 || !strchr(url, '|')) {
        return url;
    }
    url += strlen("unix:");
    url += text_starts_with(url, "///") ? 2 : 0;
    snprintf(address->socket, sizeof address->socket, "%.*s", (int)strcspn(url, "|"), url);
    return strchr(url, '|') + 1;
}

static void drop_brackets(char *host)
{
    if (*host == '[') {
        memmove(host, host + 1, strlen(host));
        host[strcspn(host, "]")] = '\0';
    }
}

address_t address_of(const char *url)
{
    address_t address = {0};
    url = take_socket(&address, url);
    char *whole = text_format("%s%s", strstr(url, "://") ? "" : "none://", url);
    CURLU *parts = must(curl_url());
    if (curl_url_set(parts, CURLUPART_URL, whole, CURLU_NON_SUPPORT_SCHEME | CURLU_PATH_AS_IS) ==
        CURLUE_OK) {
        COPY_PART(parts, SCHEME, address.scheme);
        COPY_PART(parts, HOST, address.host);
        COPY_PART(parts, PORT, address.port);
        COPY_PART(parts, PATH, address.path);
    }
    curl_url_cleanup(parts);
    free(whole);

    drop_brackets(address.host);
    if (!*address.port && !*address.socket && ballast_usual_port(address.scheme)) {
        snprintf(address.port, sizeof address.port, "%d", ballast_usual_port(address.scheme));
    }
    for (size_t end = strlen(address.path); end && address.path[end - 1] == '/'; end--) {
        address.path[end - 1] = '\0';
    }
    return address;
}

static bool same_host(const char *one, const char *other)
{
    struct in6_addr bytes[2];
    bool ipv6 =
        inet_pton(AF_INET6, one, &bytes[0]) == 1 && inet_pton(AF_INET6, other, &bytes[1]) == 1;
    return ipv6 ? IN6_ARE_ADDR_EQUAL(&bytes[0], &bytes[1]) : *one && strcasecmp(one, other) == 0;
}

bool address_same(const char *one_url, const char *other_url)
{
    address_t one = address_of(one_url);
    address_t other = address_of(other_url);
    return strcmp(one.socket, other.socket) == 0 && strcmp(one.scheme, other.scheme) == 0 &&
           same_host(one.host, other.host) && strcmp(one.port, other.port) == 0 &&
           strcmp(one.path, other.path) == 0;
}
