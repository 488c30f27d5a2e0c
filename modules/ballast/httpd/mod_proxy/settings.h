/* Reading what mod_proxy has parsed, and defining balancers and workers as its directives do. */
#ifndef BALLAST_MOD_PROXY_SETTINGS_H
#define BALLAST_MOD_PROXY_SETTINGS_H

#include "core/fields.h"
#include "httpd/mod_proxy/base.h"

proxy_server_conf *ballast_proxy_conf(const server_rec *server);

/* Gives a virtual host its own copies of the balancers, as any directive of mod_proxy's would. */
void ballast_proxy_conf_make(apr_pool_t *pool, server_rec *server);

/* Copy the settings that mod_proxy parsed. The first returns false if one does not fit. */
bool ballast_read_balancer(apr_pool_t *pool, const proxy_balancer *from,
                           ballast_balancer_settings_t *to);
void ballast_read_worker(const proxy_worker_shared *from, ballast_member_settings_t *to);

/* The nonce that `nonce=` gives, which is empty for None; NULL if there is no such parameter. */
const char *ballast_configured_nonce(const proxy_balancer *balancer);

/* Makes a worker from a URL, as BalancerMember would, or says what is wrong with the URL. */
const char *ballast_worker_define(apr_pool_t *pool, const char *url, const proxy_server_conf *conf,
                                  proxy_worker **worker);

/* Fills in mod_proxy's defaults without making a connection pool. */
void ballast_worker_complete(apr_pool_t *pool, proxy_worker_shared *shared, server_rec *server);

/* The module that must be loaded for a scheme, or NULL if httpd ships none for it. */
const char *ballast_scheme_module(const char *scheme);

/* Defines the balancer as a BalancerMember line would, unless the server has it. Returns an error
 * or NULL. */
const char *ballast_balancer_define(apr_pool_t *pool, server_rec *server, const char *name);

#endif
