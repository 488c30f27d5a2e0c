#include "formats/probe.h"

#include "core/text.h"
#include "formats/probe_h2.h"

#include <apr_cstr.h>
#include <apr_lib.h>
#include <string.h>

#define LONGEST_REPLY 16384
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

/* ---- The dialog ---- */

typedef struct {
    const char *scheme;
    void (*ask)(const ballast_sink_t *sink, const ballast_probe_question_t *question);
    int (*read)(bytes_t bytes, apr_size_t length); /* given all that has arrived so far */
} protocol_t;

static const protocol_t protocols[] = {
    {"http", ask_http, read_http}, {"https", ask_http, read_http}, {"ws", ask_http, read_http},
    {"wss", ask_http, read_http},  {"fcgi", ask_fcgi, read_fcgi},  {"ajp", ask_ajp, read_ajp},
    {"scgi", ask_scgi, read_cgi},  {"uwsgi", ask_uwsgi, read_cgi},
};

struct ballast_dialog {
    const protocol_t *protocol; /* NULL for HTTP/2 */
    ballast_h2_probe_t *h2;
    ballast_buffer_t output, reply;
    ballast_sink_t into_reply;
};

ballast_dialog_t *ballast_dialog_create(apr_pool_t *pool, const ballast_probe_question_t *question)
{
    ballast_dialog_t *dialog = apr_pcalloc(pool, sizeof *dialog);
    ballast_sink_t sink = ballast_sink_to_buffer(pool, &dialog->output);
    dialog->into_reply = ballast_sink_to_buffer(pool, &dialog->reply);
    if (strcmp(question->scheme, "h2") == 0 || strcmp(question->scheme, "h2c") == 0) {
        dialog->h2 = ballast_h2_probe_ask(&sink, question);
        return dialog;
    }
    for (int i = 0; i < BALLAST_COUNT_OF(protocols); i++) {
        if (strcmp(protocols[i].scheme, question->scheme) == 0) {
            dialog->protocol = &protocols[i];
            dialog->protocol->ask(&sink, question);
            return dialog;
        }
    }
    return NULL;
}

ballast_buffer_t *ballast_dialog_output(ballast_dialog_t *dialog)
{
    return &dialog->output;
}

int ballast_dialog_read(ballast_dialog_t *dialog, const char *bytes, apr_size_t length)
{
    apr_size_t room = LONGEST_REPLY - dialog->reply.length;
    length = length < room ? length : room;
    dialog->into_reply.write(dialog->into_reply.context, bytes, length);
    int verdict = dialog->h2
                      ? ballast_h2_probe_read(dialog->h2, bytes, length)
                      : dialog->protocol->read((bytes_t)dialog->reply.text, dialog->reply.length);
    return verdict == BALLAST_PROBE_NEEDS_MORE && length == room ? BALLAST_PROBE_NONSENSE : verdict;
}
