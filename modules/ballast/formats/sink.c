#include "formats/sink.h"

#include <apr_lib.h>
#include <apr_strings.h>
#include <string.h>

void ballast_put(const ballast_sink_t *sink, const char *text)
{
    sink->write(sink->context, text, strlen(text));
}

typedef struct {
    apr_vformatter_buff_t cursor; /* first, so that APR's callback leads back here */
    const ballast_sink_t *sink;
    char bytes[512];
} printer_t;

static int flush(apr_vformatter_buff_t *cursor)
{
    printer_t *printer = (printer_t *)cursor;
    printer->sink->write(printer->sink->context, printer->bytes,
                         (apr_size_t)(cursor->curpos - printer->bytes));
    cursor->curpos = printer->bytes;
    return 0;
}

void ballast_putf(const ballast_sink_t *sink, const char *format, ...)
{
    printer_t printer;
    printer.sink = sink;
    printer.cursor.curpos = printer.bytes;
    printer.cursor.endpos = printer.bytes + sizeof printer.bytes;

    va_list arguments;
    va_start(arguments, format);
    apr_vformatter(flush, &printer.cursor, format, arguments);
    va_end(arguments);
    flush(&printer.cursor);
}

static void append(void *context, const char *bytes, apr_size_t length)
{
    ballast_buffer_t *buffer = context;
    if (buffer->length + length >= buffer->room) {
        buffer->room = 2 * (buffer->length + length) + 1;
        buffer->text = memcpy(apr_palloc(buffer->pool, buffer->room), buffer->text, buffer->length);
    }
    memcpy(buffer->text + buffer->length, bytes, length);
    buffer->length += length;
    buffer->text[buffer->length] = '\0';
}

ballast_sink_t ballast_sink_to_buffer(apr_pool_t *pool, ballast_buffer_t *buffer)
{
    *buffer = (ballast_buffer_t){pool, apr_pstrdup(pool, ""), 0, 1};
    return (ballast_sink_t){pool, append, buffer};
}

const char *ballast_timestamp(apr_pool_t *pool, apr_time_t when)
{
    apr_time_exp_t parts = {0};
    apr_time_exp_gmt(&parts, when);
    return apr_psprintf(pool, "%04d-%02d-%02dT%02d:%02d:%02dZ", parts.tm_year + 1900,
                        parts.tm_mon + 1, parts.tm_mday, parts.tm_hour, parts.tm_min, parts.tm_sec);
}
