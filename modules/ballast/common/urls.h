/* What the module and ballastctl both know of members' URLs, beyond what a parser tells them. */
#ifndef BALLAST_URLS_H
#define BALLAST_URLS_H

#include <stdbool.h>
#include <string.h>
#include <strings.h>

/* mod_proxy leaves these out of a member's URL. 0 for any other scheme. */
static inline int ballast_usual_port(const char *scheme)
{
    static const struct {
        const char *scheme;
        int port;
    } usual[] = {
        {"http", 80}, {"https", 443}, {"ws", 80},     {"wss", 443},   {"h2c", 80},
        {"h2", 443},  {"ajp", 8009},  {"fcgi", 8000}, {"scgi", 4000}, {"ftp", 21},
    };
    for (size_t i = 0; i < sizeof usual / sizeof *usual; i++) {
        if (strcasecmp(scheme, usual[i].scheme) == 0) {
            return usual[i].port;
        }
    }
    return 0;
}

/* Whether a URL or host:port has an IPv6 address without its brackets. */
static inline bool ballast_lacks_brackets(const char *text)
{
    const char *host = strstr(text, "://") ? strstr(text, "://") + strlen("://") : text;
    size_t length = strcspn(host, "/");
    return *host != '[' && memchr(host, ':', length) != memrchr(host, ':', length);
}

static inline bool ballast_scheme_has_tls(const char *scheme)
{
    return strcmp(scheme, "https") == 0 || strcmp(scheme, "wss") == 0 || strcmp(scheme, "h2") == 0;
}

#endif
