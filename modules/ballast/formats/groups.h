/* A balancer's groups and its rollout, as the API and the metrics show them. */
#ifndef BALLAST_FORMATS_GROUPS_H
#define BALLAST_FORMATS_GROUPS_H

#include "core/snapshot.h"

#include <jansson.h>

typedef struct {
    const char *name; /* empty for the members that have none */
    int members, usable;
    apr_uint32_t busy;
    double share; /* of the new requests, at present */
    bool is_closed;
} ballast_group_figures_t;

/* Of ballast_group_figures_t *, in the order of their first members. Empty if no member has a
 * group.
 */
apr_array_header_t *ballast_group_figures(apr_pool_t *pool,
                                          const ballast_balancer_snapshot_t *balancer);

/* New references. The second is NULL if the balancer has had no rollout. */
json_t *ballast_json_groups(apr_pool_t *pool, const ballast_balancer_snapshot_t *balancer);
json_t *ballast_json_rollout(apr_pool_t *pool, const ballast_balancer_snapshot_t *balancer);

#endif
