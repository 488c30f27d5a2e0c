/* Sending balancers with their members. A large pool is copied and written a few members at a time,
 * so an answer takes little memory however long it is. */
#ifndef BALLAST_MANAGER_LISTING_H
#define BALLAST_MANAGER_LISTING_H

#include "httpd/manager/context.h"

#include <jansson.h>

typedef struct {
    enum { BALLAST_AS_BALANCERS, BALLAST_AS_BALANCER, BALLAST_AS_MEMBERS } shape;
    const ballast_balancer_snapshot_t *balancers; /* NULL while there is nothing to send */
    int count;
    int watch; /* seconds of history; if not 0, members are brief */
    enum { BALLAST_WITH_MEMBERS, BALLAST_WITH_FIGURES, BALLAST_WITHOUT_MEMBERS } content;
    const char *ids; /* of the only members that are wanted, or NULL */
} ballast_listing_t;

void ballast_send_listing(const ballast_manager_t *manager, const ballast_sink_t *sink,
                          const ballast_listing_t *listing);

/* A new document with that many seconds of the balancer's history. */
json_t *ballast_history_of(const ballast_view_t *view, int seconds);

#endif
