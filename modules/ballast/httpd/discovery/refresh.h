/* One refresh of one BallastDiscover line: look at the source, and follow what it lists.
 *
 * All that must outlast this process is in the scoreboard, so another can take over at any moment.
 */
#ifndef BALLAST_DISCOVERY_REFRESH_H
#define BALLAST_DISCOVERY_REFRESH_H

#include "httpd/discovery/resolver.h"
#include "httpd/members/defaults.h"

/* What a process remembers of a line, only to save work. It starts as zeroes, but for `line`. */
typedef struct {
    const ballast_discover_line_t *line;
    ballast_resolver_memory_t resolver;
    apr_uint64_t settled; /* the digest of a list that needs nothing more done, or 0 */
    apr_uint32_t epoch;   /* the balancer's members_epoch at that time */
} ballast_follower_t;

/* Blocks. Returns when the next refresh is due. */
apr_time_t ballast_refresh(ballast_follower_t *follower);

#endif
