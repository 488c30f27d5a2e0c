/* The API's documents; docs/openapi.json is their schema. Each function returns a new reference. */
#ifndef BALLAST_JSON_H
#define BALLAST_JSON_H

#include "core/problem.h"
#include "core/snapshot.h"
#include "formats/sink.h"

#include <jansson.h>

/* A string, with U+FFFD for whatever is not printable UTF-8. */
json_t *ballast_json_text(apr_pool_t *pool, const char *text);

json_t *ballast_json_member(apr_pool_t *pool, const ballast_member_snapshot_t *member);
json_t *ballast_json_members(apr_pool_t *pool, const ballast_balancer_snapshot_t *balancer);
json_t *ballast_json_balancer(apr_pool_t *pool, const ballast_balancer_snapshot_t *balancer);
json_t *ballast_json_event(apr_pool_t *pool, const ballast_event_t *event, const char *vhost,
                           const char *balancer);

/* Each member after the first has only the settings in which it differs from the first. */
json_t *ballast_json_brief_balancer(apr_pool_t *pool, const ballast_balancer_snapshot_t *balancer);

/* The fields' types, bounds, defaults and help. */
json_t *ballast_json_fields(apr_pool_t *pool, const ballast_fields_t *table);

/* RFC 9457. */
json_t *ballast_json_problem(apr_pool_t *pool, const ballast_problem_t *problem, const char *title);

/* Writes the document and releases it. */
void ballast_json_write(const ballast_sink_t *sink, json_t *document);

/* One array for each figure, oldest second first. `last` is the calendar time of the newest. */
json_t *ballast_json_history(const ballast_sample_t *samples, int count, apr_time_t last);

#endif
