#include "formats/json_values.h"

#include "core/text.h"

#include <string.h>

json_t *ballast_json_text(apr_pool_t *pool, const char *text)
{
    return json_string_nocheck(ballast_text_printable(pool, text));
}

json_t *ballast_json_fraction(apr_int64_t value, apr_int64_t scale)
{
    return value % scale ? json_real((double)value / (double)scale) : json_integer(value / scale);
}

json_t *ballast_json_seconds(apr_interval_time_t span)
{
    return ballast_json_fraction(span, APR_USEC_PER_SEC);
}

json_t *ballast_json_time(apr_pool_t *pool, apr_time_t when)
{
    return json_string_nocheck(ballast_timestamp(pool, when));
}

/* Jansson hands over a token at a time, which is too little for a sink that goes to a client. */
typedef struct {
    const ballast_sink_t *sink;
    apr_size_t length;
    char bytes[8000];
} batch_t;

static int pass_on(const char *bytes, size_t length, void *context)
{
    batch_t *batch = context;
    if (length <= sizeof batch->bytes - batch->length) {
        memcpy(batch->bytes + batch->length, bytes, length);
        batch->length += length;
    } else {
        batch->sink->write(batch->sink->context, batch->bytes, batch->length);
        batch->sink->write(batch->sink->context, bytes, length);
        batch->length = 0;
    }
    return 0;
}

static void dump(const ballast_sink_t *sink, json_t *document, size_t flags)
{
    batch_t batch = {.sink = sink};
    json_dump_callback(document, pass_on, &batch, flags | JSON_COMPACT | JSON_REAL_PRECISION(12));
    sink->write(sink->context, batch.bytes, batch.length);
    json_decref(document);
}

void ballast_json_write(const ballast_sink_t *sink, json_t *document)
{
    dump(sink, document, 0);
    ballast_put(sink, "\n");
}

void ballast_json_write_inside(const ballast_sink_t *sink, json_t *document)
{
    dump(sink, document, JSON_EMBED);
}

const char *ballast_text_at(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}
