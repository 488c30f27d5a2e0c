/* What is wrong with a balancer, in words. The API, ballastctl, the dashboard and the metrics all
 * show these. */
#ifndef BALLAST_FINDINGS_H
#define BALLAST_FINDINGS_H

#include "core/roster.h"

#include <apr_tables.h>

typedef struct {
    const char *name;
    const char *severity; /* "critical", "warning" or "notice" */
} ballast_kind_found_t;

extern const ballast_kind_found_t ballast_kinds_found[BALLAST_KINDS_FOUND];

/* Some kinds of findings, one bit for each. */
typedef apr_uint32_t ballast_found_set_t;

typedef struct {
    ballast_found_t kind;
    const char *member; /* its URL, or NULL */
    apr_time_t since;   /* calendar time */
    const char *detail;
} ballast_finding_t;

/* All three need the balancer's lock. */
ballast_found_set_t ballast_member_findings(const ballast_member_t *member, apr_time_t now);

ballast_finding_t ballast_member_finding(apr_pool_t *pool, const ballast_roster_t *roster,
                                         const ballast_member_t *member, ballast_found_t kind);

/* Adds those that are about no one member to an array of ballast_finding_t. Also needs the edit
 * lock. */
void ballast_own_findings(const ballast_roster_t *roster, apr_array_header_t *findings);

#endif
