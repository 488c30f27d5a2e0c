/* Single values in JSON, as new references, and writing a document out. */
#ifndef BALLAST_JSON_VALUES_H
#define BALLAST_JSON_VALUES_H

#include "formats/sink.h"

#include <jansson.h>

/* A string, with U+FFFD for whatever is not printable UTF-8. */
json_t *ballast_json_text(apr_pool_t *pool, const char *text);

/* `value` divided by `scale`, as a whole number if it is one. */
json_t *ballast_json_fraction(apr_int64_t value, apr_int64_t scale);
json_t *ballast_json_seconds(apr_interval_time_t span);

json_t *ballast_json_time(apr_pool_t *pool, apr_time_t when);

/* The string under that key, or "". */
const char *ballast_text_at(const json_t *object, const char *key);

/* Both release the document. The first ends the line; the second leaves out an object's or array's
 * own brackets, so that more can be written into it. */
void ballast_json_write(const ballast_sink_t *sink, json_t *document);
void ballast_json_write_inside(const ballast_sink_t *sink, json_t *document);

#endif
