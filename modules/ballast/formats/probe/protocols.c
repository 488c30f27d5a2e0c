#include "formats/probe/protocols.h"

#include "core/text.h"

#include <apr_cstr.h>
#include <apr_lib.h>
#include <stdlib.h>
#include <string.h>

#define PASSED 200

typedef const unsigned char *bytes_t;

#define PUT_BYTES(sink, ...)                                                                       \
    (sink)->write((sink)->context, (const char *)(const unsigned char[]){__VA_ARGS__},             \
                  sizeof((const unsigned char[]){__VA_ARGS__}))
#define LOW(number) ((unsigned char)(number))
#define HIGH(number) ((unsigned char)((number) >> 8))

static void put_buffer(const ballast_sink_t *sink, const ballast_buffer_t *buffer)
{
    sink->write(sink->context, buffer->text, buffer->length);
}

static int three_digits(bytes_t at)
{
    bool valid = at[0] >= '1' && at[0] <= '5' && apr_isdigit(at[1]) && apr_isdigit(at[2]);
    return valid ? (at[0] - '0') * 100 + (at[1] - '0') * 10 + at[2] - '0' : BALLAST_PROBE_NONSENSE;
}

/* ---- HTTP/1.1, and the CGI-style head that FastCGI, SCGI and uWSGI answer with ---- */

static void ask_http(const ballast_sink_t *sink, const ballast_probe_question_t *question)
{
    ballast_putf(sink,
                 "GET %s HTTP/1.1\r\nHost: %s\r\nUser-Agent: " BALLAST_PROBE_AGENT
                 "\r\nConnection: close\r\n\r\n",
                 question->target, question->authority);
}

static int read_http(bytes_t bytes, apr_size_t length)
{
    static const apr_size_t status_at = sizeof "HTTP/1.1 " - 1;
    for (bytes_t end = bytes + length; (apr_size_t)(end - bytes) >= status_at + 3;) {
        int status = memcmp(bytes, "HTTP/1.", 7) == 0 ? three_digits(bytes + status_at)
                                                      : BALLAST_PROBE_NONSENSE;
        if (status / 100 != 1) {
            return status;
        }
        bytes_t blank = memmem(bytes, (size_t)(end - bytes), "\r\n\r\n", 4);
        bytes = blank ? blank + 4 : end;
    }
    return BALLAST_PROBE_NEEDS_MORE;
}

static int read_cgi(bytes_t bytes, apr_size_t length)
{
    if (length >= 5 && memcmp(bytes, "HTTP/", 5) == 0) {
        return read_http(bytes, length);
    }
    bytes_t end = bytes + length;
    for (bytes_t stop; (stop = memchr(bytes, '\n', (size_t)(end - bytes))); bytes = stop + 1) {
        if (stop == bytes || (stop == bytes + 1 && *bytes == '\r')) {
            return PASSED;
        }
        if (!memchr(bytes, ':', (size_t)(stop - bytes))) {
            return BALLAST_PROBE_NONSENSE;
        }
        if (stop - bytes >= 10 && apr_cstr_casecmpn((const char *)bytes, "Status:", 7) == 0) {
            for (bytes += 7; *bytes == ' '; bytes++) {
            }
            return stop - bytes >= 3 ? three_digits(bytes) : BALLAST_PROBE_NONSENSE;
        }
    }
    return BALLAST_PROBE_NEEDS_MORE;
}

/* A field's value, if the line is that field. */
static bytes_t value_of(bytes_t line, bytes_t stop, const char *name)
{
    apr_size_t length = strlen(name);
    return (apr_size_t)(stop - line) > length &&
                   apr_cstr_casecmpn((const char *)line, name, length) == 0
               ? line + length
               : NULL;
}

/* Each number is followed by the line feed of its line, which ends it. */
static apr_size_t number_at(bytes_t at, int base)
{
    at += strspn((const char *)at, " \t");
    return apr_isxdigit(*at) ? (apr_size_t)strtoull((const char *)at, NULL, base) : 0;
}

static void take_chunks(bytes_t at, bytes_t end, ballast_probe_body_t *body)
{
    for (bytes_t stop; !body->ended && (stop = memchr(at, '\n', (size_t)(end - at)));) {
        bool is_size = apr_isxdigit(*at);
        apr_size_t size = number_at(at, 16);
        at = stop + 1;
        body->ended = is_size && !size;
        size = size < (apr_size_t)(end - at) ? size : (apr_size_t)(end - at);
        ballast_probe_body_add(body, at, size);
        at += size;
    }
}

static void take_body(bytes_t at, apr_size_t length, ballast_probe_body_t *body)
{
    bytes_t end = at + length;
    apr_size_t promised = APR_SIZE_MAX;
    bool chunked = false;
    int status = 0;
    for (bytes_t stop, value; (stop = memchr(at, '\n', (size_t)(end - at))); at = stop + 1) {
        if ((value = value_of(at, stop, "HTTP/1.")) && stop - value > 4) {
            status = three_digits(value + 2);
            promised = status == 204 || status == 304 ? 0 : APR_SIZE_MAX;
        } else if ((value = value_of(at, stop, "Content-Length:"))) {
            promised = number_at(value, 10);
        } else if (value_of(at, stop, "Transfer-Encoding:")) {
            chunked = true;
        } else if (stop - at <= 1 && status / 100 != 1 && chunked) {
            take_chunks(stop + 1, end, body);
            return;
        } else if (stop - at <= 1 && status / 100 != 1) {
            apr_size_t come = (apr_size_t)(end - stop - 1);
            ballast_probe_body_add(body, stop + 1, come < promised ? come : promised);
            body->ended = come >= promised;
            return;
        }
    }
}

typedef void pair_fn(const ballast_sink_t *sink, const char *name, const char *value);

/* SCGI wants CONTENT_LENGTH first. */
static ballast_buffer_t environment(apr_pool_t *pool, const ballast_probe_question_t *question,
                                    pair_fn *put)
{
    const char *path = apr_pstrndup(pool, question->target, strcspn(question->target, "?"));
    const char *query = strchr(question->target, '?');
    const char *const pairs[][2] = {
        {"CONTENT_LENGTH", "0"},
        {"SCGI", "1"},
        {"GATEWAY_INTERFACE", "CGI/1.1"},
        {"SERVER_PROTOCOL", "HTTP/1.1"},
        {"SERVER_NAME", "localhost"},
        {"SERVER_PORT", "80"},
        {"REMOTE_ADDR", "127.0.0.1"},
        {"REDIRECT_STATUS", "200"},
        {"REQUEST_METHOD", "GET"},
        {"REQUEST_URI", question->target},
        {"QUERY_STRING", query ? query + 1 : ""},
        {strcmp(question->scheme, "fcgi") == 0 ? "SCRIPT_NAME" : "PATH_INFO", path},
        {"SCRIPT_FILENAME", apr_pstrcat(pool, question->root, path, NULL)},
        {"HTTP_HOST", question->authority},
        {"HTTP_USER_AGENT", BALLAST_PROBE_AGENT},
    };
    ballast_buffer_t buffer;
    ballast_sink_t sink = ballast_sink_to_buffer(pool, &buffer);
    for (int i = 0; i < BALLAST_COUNT_OF(pairs); i++) {
        put(&sink, pairs[i][0], pairs[i][1]);
    }
    return buffer;
}

static void put_scgi_pair(const ballast_sink_t *sink, const char *name, const char *value)
{
    sink->write(sink->context, name, strlen(name) + 1);
    sink->write(sink->context, value, strlen(value) + 1);
}

static void ask_scgi(const ballast_sink_t *sink, const ballast_probe_question_t *question)
{
    ballast_buffer_t pairs = environment(sink->pool, question, put_scgi_pair);
    ballast_putf(sink, "%d:", (int)pairs.length);
    put_buffer(sink, &pairs);
    ballast_put(sink, ",");
}

static void put_uwsgi_pair(const ballast_sink_t *sink, const char *name, const char *value)
{
    PUT_BYTES(sink, LOW(strlen(name)), HIGH(strlen(name)));
    ballast_put(sink, name);
    PUT_BYTES(sink, LOW(strlen(value)), HIGH(strlen(value)));
    ballast_put(sink, value);
}

static void ask_uwsgi(const ballast_sink_t *sink, const ballast_probe_question_t *question)
{
    ballast_buffer_t pairs = environment(sink->pool, question, put_uwsgi_pair);
    PUT_BYTES(sink, 0, LOW(pairs.length), HIGH(pairs.length), 0);
    put_buffer(sink, &pairs);
}

/* ---- FastCGI ---- */

enum { FCGI_BEGIN = 1, FCGI_END = 3, FCGI_PARAMS = 4, FCGI_STDIN = 5, FCGI_STDOUT = 6 };
#define FCGI_HEAD(type, length) 1, (type), 0, 1, HIGH(length), LOW(length), 0, 0
#define FCGI_HEAD_SIZE 8

static void put_fcgi_pair(const ballast_sink_t *sink, const char *name, const char *value)
{
    PUT_BYTES(sink, LOW(strlen(name)), 0x80, 0, HIGH(strlen(value)), LOW(strlen(value)));
    ballast_put(sink, name);
    ballast_put(sink, value);
}

static void ask_fcgi(const ballast_sink_t *sink, const ballast_probe_question_t *question)
{
    ballast_buffer_t pairs = environment(sink->pool, question, put_fcgi_pair);
    PUT_BYTES(sink, FCGI_HEAD(FCGI_BEGIN, 8), 0, 1 /* responder */, 0, 0, 0, 0, 0, 0,
              FCGI_HEAD(FCGI_PARAMS, pairs.length));
    put_buffer(sink, &pairs);
    PUT_BYTES(sink, FCGI_HEAD(FCGI_PARAMS, 0), FCGI_HEAD(FCGI_STDIN, 0));
}

/* Gathers the output so far, as far as it fits. Returns whether it can have no more. */
static bool gather_fcgi(bytes_t bytes, apr_size_t length, unsigned char *output, apr_size_t *filled)
{
    apr_size_t room = *filled;
    *filled = 0;
    for (apr_size_t at = 0; at + FCGI_HEAD_SIZE <= length;) {
        bytes_t record = bytes + at;
        apr_size_t size = (apr_size_t)(record[4] << 8 | record[5]);
        if (record[0] != 1 || record[1] == FCGI_END) {
            return true;
        }
        at += FCGI_HEAD_SIZE;
        if (record[1] == FCGI_STDOUT) {
            apr_size_t taken = size < length - at ? size : length - at;
            taken = taken < room - *filled ? taken : room - *filled;
            memcpy(output + *filled, bytes + at, taken);
            *filled += taken;
        }
        at += size + record[6];
    }
    return *filled == room;
}

static int read_fcgi(bytes_t bytes, apr_size_t length)
{
    unsigned char head[BALLAST_PROBE_HEAD_SIZE];
    apr_size_t filled = sizeof head;
    bool ended = gather_fcgi(bytes, length, head, &filled);
    int status = read_cgi(head, filled);
    return status == BALLAST_PROBE_NEEDS_MORE && ended ? BALLAST_PROBE_NONSENSE : status;
}

static void take_fcgi_body(bytes_t bytes, apr_size_t length, ballast_probe_body_t *body)
{
    unsigned char output[BALLAST_PROBE_HEAD_SIZE + BALLAST_PROBE_BODY_SIZE] = {0};
    apr_size_t filled = sizeof output;
    bool ended = gather_fcgi(bytes, length, output, &filled);
    take_body(output, filled, body);
    body->ended |= ended;
}

/* ---- AJP, which has a ping of its own and so needs no path ---- */

static void ask_ajp(const ballast_sink_t *sink, const ballast_probe_question_t *question)
{
    (void)question;
    PUT_BYTES(sink, 0x12, 0x34, 0, 1, 10);
}

static int read_ajp(bytes_t bytes, apr_size_t length)
{
    static const unsigned char pong[] = {'A', 'B', 0, 1, 9};
    if (length < sizeof pong) {
        return BALLAST_PROBE_NEEDS_MORE;
    }
    return memcmp(bytes, pong, sizeof pong) == 0 ? PASSED : BALLAST_PROBE_NONSENSE;
}

static const ballast_protocol_t protocols[] = {
    {"http", ask_http, read_http, take_body},      {"https", ask_http, read_http, take_body},
    {"ws", ask_http, read_http, take_body},        {"wss", ask_http, read_http, take_body},
    {"scgi", ask_scgi, read_cgi, take_body},       {"uwsgi", ask_uwsgi, read_cgi, take_body},
    {"fcgi", ask_fcgi, read_fcgi, take_fcgi_body}, {"ajp", ask_ajp, read_ajp, NULL},
};

const ballast_protocol_t *ballast_protocol_of(const char *scheme)
{
    for (int i = 0; i < BALLAST_COUNT_OF(protocols); i++) {
        if (strcmp(protocols[i].scheme, scheme) == 0) {
            return &protocols[i];
        }
    }
    return NULL;
}
