/* The API's request bodies: from JSON to a list of changes. */
#ifndef BALLAST_PATCH_H
#define BALLAST_PATCH_H

#include "core/edit/edit.h"
#include "core/snapshot.h"

#include <jansson.h>

/* Parses an object or an array, which then lives as long as the pool. Its keys are put in
 * lower case. */
ballast_problem_t *ballast_patch_parse(apr_pool_t *pool, const char *bytes, apr_size_t length,
                                       json_t **document);

/* Pushes one change for each key of a flat object of settings, except the key `skip`, which may be
 * NULL. `target` names the balancer, and the member if these are a member's settings. */
ballast_problem_t *ballast_patch_changes(json_t *settings, const char *skip,
                                         ballast_change_t target, ballast_edit_t *edit);

/* Sets `*text` to a setting's value as text, or to NULL for null. */
ballast_problem_t *ballast_patch_value(apr_pool_t *pool, const ballast_field_t *field,
                                       const json_t *value, const char **text);

ballast_problem_t *ballast_no_such_setting(apr_pool_t *pool, const char *key, bool of_member);

/* Finds a member by its id, or by a URL, route or host:port that names just one. */
ballast_problem_t *ballast_patch_member(apr_pool_t *pool,
                                        const ballast_balancer_snapshot_t *balancer,
                                        const char *name, const ballast_member_snapshot_t **member);

#endif
