/* The last good addresses of a member that is named by host. All processes, lanes and probes share
 * them, so a failing resolver stops nothing, and probes go where requests go.
 *
 * A name is looked up when mod_proxy would: by each new child, after `addressttl`, and after a
 * failed connect. One thread does that at a time, while the others use what there is.
 */
#ifndef BALLAST_ADDRESSES_H
#define BALLAST_ADDRESSES_H

#include "httpd/runtime.h"

typedef struct {
    const ballast_local_balancer_t *local;
    ballast_ref_t member;
    const proxy_worker_shared *pattern;
} ballast_name_t;

/* False for an IP address, a unix socket, and a transport that makes connections in its own way. */
bool ballast_has_name(const proxy_worker_shared *pattern);

bool ballast_has_addresses(const ballast_name_t *name);
bool ballast_lookup_is_due(const ballast_name_t *name);

/* The version of the member's addresses, or 0 if it has none. Looks the name up if it has none; and
 * with `refresh`, also if a lookup is due. Hold no lock, here and below. */
apr_uint32_t ballast_addresses_version(const ballast_name_t *name, bool refresh);

/* Looks the name up although that is not due, since the member may have moved. */
void ballast_addresses_doubt(const ballast_name_t *name);

/* The addresses, as strings. Empty if there are none, or the member has gone. */
apr_array_header_t *ballast_addresses(apr_pool_t *pool, const ballast_name_t *name);

/* Shares the result of a lookup. */
void ballast_addresses_publish(const ballast_name_t *name, apr_sockaddr_t *found);

#endif
