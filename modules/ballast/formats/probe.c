#include "formats/probe.h"

#include "core/text.h"

#include <apr_cstr.h>
#include <apr_lib.h>
#include <string.h>

#define AGENT "mod_ballast-probe"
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
    ballast_putf(
        sink, "GET %s HTTP/1.1\r\nHost: %s\r\nUser-Agent: " AGENT "\r\nConnection: close\r\n\r\n",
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
        {"HTTP_USER_AGENT", AGENT},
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

static int read_fcgi(bytes_t bytes, apr_size_t length)
{
    unsigned char head[4096];
    apr_size_t filled = 0;
    int status = BALLAST_PROBE_NEEDS_MORE;
    for (apr_size_t at = 0; !status && at + FCGI_HEAD_SIZE <= length;) {
        bytes_t record = bytes + at;
        apr_size_t size = (apr_size_t)(record[4] << 8 | record[5]);
        if (record[0] != 1 || record[1] == FCGI_END || filled == sizeof head) {
            return BALLAST_PROBE_NONSENSE;
        }
        at += FCGI_HEAD_SIZE;
        if (record[1] == FCGI_STDOUT) {
            apr_size_t taken = size < length - at ? size : length - at;
            taken = taken < sizeof head - filled ? taken : sizeof head - filled;
            memcpy(head + filled, bytes + at, taken);
            filled += taken;
            status = read_cgi(head, filled);
        }
        at += size + record[6];
    }
    return status;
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

/* ---- HTTP/2. On a new connection, :status is the first field and needs no decoder's state. ----
 */

enum { H2_HEADERS = 1, H2_RESET = 3, H2_SETTINGS = 4 };
enum { H2_END_STREAM = 1, H2_END_HEADERS = 4, H2_PADDED = 8, H2_PRIORITY = 32 };
#define H2_HEAD(length, type, flags, stream)                                                       \
    0, HIGH(length), LOW(length), (type), (flags), 0, 0, 0, (stream)
#define H2_HEAD_SIZE 9

static void put_h2_field(const ballast_sink_t *sink, int name_index, const char *value)
{
    apr_size_t length = strlen(value);
    if (length < 127) {
        PUT_BYTES(sink, LOW(name_index), LOW(length));
    } else {
        PUT_BYTES(sink, LOW(name_index), 127, LOW((length - 127) | 0x80), LOW((length - 127) >> 7));
    }
    ballast_put(sink, value);
}

static void ask_h2(const ballast_sink_t *sink, const ballast_probe_question_t *question)
{
    ballast_buffer_t block;
    ballast_sink_t fields = ballast_sink_to_buffer(sink->pool, &block);
    put_h2_field(&fields, 2, "GET");
    put_h2_field(&fields, 6, strcmp(question->scheme, "h2") == 0 ? "https" : "http");
    put_h2_field(&fields, 1, question->authority);
    put_h2_field(&fields, 4, question->target);
    ballast_put(sink, "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n");
    PUT_BYTES(sink, H2_HEAD(0, H2_SETTINGS, 0, 0),
              H2_HEAD(block.length, H2_HEADERS, H2_END_STREAM | H2_END_HEADERS, 1));
    put_buffer(sink, &block);
}

/* In HPACK's Huffman code, 0 to 2 are the five-bit codes 0 to 2, and 3 to 9 six bits from 25 on. */
static int huffman_status(bytes_t bytes, apr_size_t length)
{
    apr_uint32_t bits = (apr_uint32_t)(bytes[0] << 16 | bytes[1] << 8 | (length > 2 ? bytes[2] : 0))
                        << 8;
    unsigned char digits[3];
    for (int i = 0; i < 3; i++) {
        bool is_short = bits >> 27 <= 2;
        digits[i] = LOW(is_short           ? '0' + (bits >> 27)
                        : bits >> 26 >= 25 ? '3' + (bits >> 26) - 25
                                           : 0);
        bits <<= is_short ? 5 : 6;
    }
    return three_digits(digits);
}

static int read_h2_status(bytes_t at, bytes_t end)
{
    static const int indexed[] = {200, 204, 206, 304, 400, 404, 500};
    while (at < end && (*at & 0xe0) == 0x20) { /* an update of the table's size */
        for (bool more = (*at++ & 0x1f) == 0x1f; more && at < end; more = *at++ & 0x80) {
        }
    }
    if (at < end && *at >= 0x88 && *at <= 0x8e) {
        return indexed[*at - 0x88];
    }
    apr_size_t length = end - at >= 2 && *at < 0x80 ? at[1] & 0x7f : 0;
    int name = length ? *at & (*at & 0x40 ? 0x3f : 0x0f) : 0;
    if (name < 8 || name > 14 || length < 2 || length > 3 || (apr_size_t)(end - at) < 2 + length) {
        return BALLAST_PROBE_NONSENSE;
    }
    if (at[1] & 0x80) {
        return huffman_status(at + 2, length);
    }
    return length == 3 ? three_digits(at + 2) : BALLAST_PROBE_NONSENSE;
}

static int read_h2(bytes_t bytes, apr_size_t length)
{
    for (apr_size_t at = 0; at + H2_HEAD_SIZE <= length;) {
        bytes_t frame = bytes + at;
        apr_size_t size = (apr_size_t)(frame[0] << 16 | frame[1] << 8 | frame[2]);
        if (at ? frame[3] == H2_RESET : frame[3] != H2_SETTINGS) {
            return BALLAST_PROBE_NONSENSE;
        }
        at += H2_HEAD_SIZE + size;
        apr_size_t skipped = (frame[4] & H2_PADDED ? 1 : 0) + (frame[4] & H2_PRIORITY ? 5 : 0);
        if (frame[3] == H2_HEADERS && at <= length) {
            int status = skipped < size ? read_h2_status(frame + H2_HEAD_SIZE + skipped, bytes + at)
                                        : BALLAST_PROBE_NONSENSE;
            if (status / 100 != 1) {
                return status;
            }
        }
    }
    return BALLAST_PROBE_NEEDS_MORE;
}

const ballast_probe_protocol_t *ballast_probe_protocol(const char *scheme)
{
    static const struct {
        const char *scheme;
        ballast_probe_protocol_t protocol;
    } known[] = {
        {"http", {ask_http, read_http}}, {"https", {ask_http, read_http}},
        {"ws", {ask_http, read_http}},   {"wss", {ask_http, read_http}},
        {"h2c", {ask_h2, read_h2}},      {"h2", {ask_h2, read_h2}},
        {"fcgi", {ask_fcgi, read_fcgi}}, {"ajp", {ask_ajp, read_ajp}},
        {"scgi", {ask_scgi, read_cgi}},  {"uwsgi", {ask_uwsgi, read_cgi}},
    };
    for (int i = 0; i < BALLAST_COUNT_OF(known); i++) {
        if (strcmp(known[i].scheme, scheme) == 0) {
            return &known[i].protocol;
        }
    }
    return NULL;
}
