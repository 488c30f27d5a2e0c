/* Values as mod_proxy_balancer shows them, for its page, its XML and its form. */
#ifndef BALLAST_CLASSIC_H
#define BALLAST_CLASSIC_H

#include "core/snapshot.h"

/* "Init Drn Ok " */
const char *ballast_status_words(apr_pool_t *pool, const ballast_member_snapshot_t *member);

/* `maxattempts`, with "auto" worked out. */
apr_int64_t ballast_classic_attempts(const ballast_balancer_snapshot_t *balancer);

/* The member's name in links and forms. */
const char *ballast_classic_name(const ballast_member_snapshot_t *member);

#endif
