/* The API's documents; docs/openapi.json is their schema. Each function returns a new reference. */
#ifndef BALLAST_JSON_H
#define BALLAST_JSON_H

#include "core/problem.h"
#include "core/snapshot.h"
#include "formats/json_values.h"

json_t *ballast_json_member(apr_pool_t *pool, const ballast_member_snapshot_t *member);
json_t *ballast_json_members(apr_pool_t *pool, const ballast_balancer_snapshot_t *balancer);

/* Leaves out the settings that `known` has too, unless that is NULL. */
json_t *ballast_json_brief_member(apr_pool_t *pool, const ballast_member_snapshot_t *member,
                                  const ballast_member_settings_t *known);

/* All but its members. */
json_t *ballast_json_balancer(apr_pool_t *pool, const ballast_balancer_snapshot_t *balancer);

/* Writes the key "figures", with one array of numbers for each member. */
void ballast_json_write_figures(const ballast_sink_t *sink,
                                const ballast_balancer_snapshot_t *balancer);

json_t *ballast_json_event(apr_pool_t *pool, const ballast_event_t *event, const char *vhost,
                           const char *balancer);

/* The fields' types, bounds, defaults and help. */
json_t *ballast_json_fields(apr_pool_t *pool, const ballast_fields_t *table);

/* RFC 9457. */
json_t *ballast_json_problem(apr_pool_t *pool, const ballast_problem_t *problem, const char *title);

/* One array for each figure, oldest second first. `last` is the calendar time of the newest, and
 * nothing is known from before `born`. */
json_t *ballast_json_history(const ballast_sample_t *samples, int count, apr_time_t last,
                             apr_time_t born);

#endif
