#include "core/sticky.h"

#include "core/text.h"

#include <apr_lib.h>
#include <string.h>

/* A header can repeat a name thousands of times; each repetition costs a copy of its value. */
#define MAX_PLACES 32

typedef struct {
    apr_pool_t *pool;
    ballast_session_t session;
    const char *cookie, *parameter;
    char separator;       /* 0 when the whole value is the route */
    const char *url_ends; /* what ends a parameter for mod_proxy_balancer */
    int places;
} reader_t;

static void claim(reader_t *reader, ballast_claim_t wanted)
{
    ballast_session_t *session = &reader->session;
    if (session->count == BALLAST_MAX_CLAIMS) {
        return;
    }
    if (!session->claims) {
        session->claims = apr_palloc(reader->pool, BALLAST_MAX_CLAIMS * sizeof wanted);
    }
    session->claims[session->count++] = wanted;
}

/* Claims what follows the first separator, and returns the id. */
static const char *claim_stated(reader_t *reader, const char *name, const char *value)
{
    const char *mark = reader->separator ? strchr(value, reader->separator) : NULL;
    const char *id = mark ? apr_pstrmemdup(reader->pool, value, (apr_size_t)(mark - value)) : "";
    if (mark || !reader->separator) {
        claim(reader, (ballast_claim_t){mark ? mark + 1 : value, name, id, true});
    }
    return id;
}

/* An id may itself contain the separator, and some applications send the bare route. */
static void claim_every_ending(reader_t *reader, const char *name, const char *value)
{
    const char *id = claim_stated(reader, name, value);
    if (!reader->separator) {
        return;
    }
    const char *end = value + strlen(value);
    const char *mark = strchr(value, reader->separator);
    while (mark && (mark = strchr(mark + 1, reader->separator))) {
        if (end - mark <= BALLAST_ROUTE_SIZE) {
            claim(reader, (ballast_claim_t){mark + 1, name, id, false});
        }
    }
    claim(reader, (ballast_claim_t){value, name, "", false});
}

static const char *unwrap(apr_pool_t *pool, const char *value, apr_size_t length)
{
    while (length && apr_isspace(*value)) {
        value++;
        length--;
    }
    while (length && apr_isspace(value[length - 1])) {
        length--;
    }
    if (length >= 2 && value[0] == '"' && value[length - 1] == '"') {
        value++;
        length -= 2;
    }
    return ballast_percent_decode(pool, value, length);
}

/* `raw_length` is the value as mod_proxy_balancer delimits it, `length` as its syntax does. */
static void read_value(reader_t *reader, const char *name, const char *value, apr_size_t raw_length,
                       apr_size_t length)
{
    const char *raw = apr_pstrmemdup(reader->pool, value, raw_length);
    const char *clean = unwrap(reader->pool, value, length);
    if (*raw && (!clean || strcmp(raw, clean) != 0)) {
        claim_stated(reader, name, raw);
    }
    if (clean && *clean) {
        claim_every_ending(reader, name, clean);
    }
    reader->places++;
}

static void read_url(reader_t *reader, const char *url, bool proper)
{
    const char *name = reader->parameter;
    const char *query = url + strcspn(url, "?");
    for (const char *at = url; reader->places < MAX_PLACES && (at = strstr(at, name)); at++) {
        const char *value = at + strlen(name);
        int before = at > url ? at[-1] : 0;
        bool in_path = at < query;
        bool in_place = in_path ? before == ';' : at == query + 1 || before == '&';
        if (*value++ == '=' && in_place == proper) {
            apr_size_t raw_length = strcspn(value, reader->url_ends);
            read_value(reader, name, value, raw_length,
                       in_path ? strcspn(value, ";/?") : raw_length);
        }
    }
}

/* httpd joins repeated Cookie headers with a comma, but values contain commas too. */
static apr_size_t cookie_length(const char *value)
{
    const char *end = value + strcspn(value, ";,");
    while (*end == ',') {
        const char *next = end + 1 + strcspn(end + 1, ";,=");
        if (*next == '=') {
            break;
        }
        end = next;
    }
    return (apr_size_t)(end - value);
}

static void read_cookies(reader_t *reader, const char *header, bool proper)
{
    const char *name = reader->cookie;
    for (const char *at = header; reader->places < MAX_PLACES && (at = strstr(at, name)); at++) {
        const char *start = at;
        while (start > header && apr_isspace(start[-1])) {
            start--;
        }
        bool in_place = start == header || start[-1] == ';' || start[-1] == ',';
        const char *value = at + strlen(name);
        value += strspn(value, " \t");
        if (*value++ == '=' && (proper ? in_place : !in_place && start != at)) {
            read_value(reader, name, value, strcspn(value, ";,"), cookie_length(value));
        }
    }
}

ballast_session_t ballast_session_parse(apr_pool_t *pool,
                                        const ballast_balancer_settings_t *settings,
                                        const char *path, const char *query, const char *cookies)
{
    const char *names = settings->stickysession;
    apr_size_t bar = strcspn(names, "|");
    reader_t reader = {.pool = pool, .url_ends = settings->scolonpathdelim ? ";?&" : "?&"};
    if (!bar) {
        return reader.session;
    }
    reader.cookie = apr_pstrmemdup(pool, names, bar);
    reader.parameter = names[bar] ? apr_pstrdup(pool, names + bar + 1) : reader.cookie;
    if (!settings->stickysessionsep[1]) {
        reader.separator = settings->stickysessionsep[0];
    }

    const char *url = query ? apr_pstrcat(pool, path, "?", query, NULL) : path;
    for (int pass = 0; pass < 2; pass++) {
        if (*reader.parameter) {
            read_url(&reader, url, pass == 0);
        }
        if (cookies) {
            read_cookies(&reader, cookies, pass == 0);
        }
    }
    return reader.session;
}
