/* What one look at a source has shown. */
#ifndef BALLAST_DISCOVERY_LOOKUP_H
#define BALLAST_DISCOVERY_LOOKUP_H

#include "formats/member_list.h"
#include "httpd/members/defaults.h"

typedef struct {
    /* The caller sets these and zeroes the rest. */
    apr_pool_t *pool;
    const ballast_discover_line_t *line;
    apr_uint64_t known; /* a digest for which `listed` need not be made, or 0 */

    bool succeeded;
    const char *error;          /* why not; or what is amiss although it did */
    apr_uint64_t digest;        /* of what it lists */
    apr_array_header_t *listed; /* of ballast_listed_t */
    const char *text;           /* of a file */
    apr_interval_time_t ttl;

    /* The members that it can say nothing about: "NAME 4" or "NAME 6" to the reason. */
    apr_hash_t *doubts;
} ballast_lookup_t;

#endif
