/* Showing our records in mod_proxy's structures, where other modules look, and reading those. */
#ifndef BALLAST_MOD_PROXY_MIRROR_H
#define BALLAST_MOD_PROXY_MIRROR_H

#include "core/snapshot.h"
#include "httpd/mod_proxy/base.h"

/* mod_status prints these structures unescaped, so markup in a text is replaced. */
void ballast_show_balancer(const ballast_balancer_settings_t *from, proxy_balancer_shared *to);
void ballast_show_member(const ballast_member_settings_t *from, proxy_worker_shared *to);
void ballast_show_counters(const ballast_member_t *member, proxy_worker_shared *shared);
unsigned ballast_status_bits(const ballast_member_t *member);

void ballast_describe_connection(apr_pool_t *pool, const proxy_worker_shared *from,
                                 ballast_connection_params_t *to);

#endif
