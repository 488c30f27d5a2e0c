/* The fleet's servers, as their keys in etcd show them. */
#ifndef BALLAST_FLEET_SERVERS_H
#define BALLAST_FLEET_SERVERS_H

#include "httpd/fleet/etcd.h"
#include "httpd/runtime.h"

/* Whether the client may know of this balancer. */
typedef bool ballast_sees_fn(const void *context, const char *vhost, const char *balancer);

/* The API's document. It has an error in place of the servers if etcd fails. */
json_t *ballast_servers_describe(apr_pool_t *pool, ballast_sees_fn *sees, const void *context);

/* Takes a silent server off the list. */
ballast_problem_t *ballast_servers_forget(apr_pool_t *pool, const char *name);

/* A new object for ballast_servers_say(); NULL if etcd fails. */
json_t *ballast_servers_agreed(apr_pool_t *pool, ballast_etcd_t *etcd);

/* Whether every server has said that the member is "unknown" to it, or "configured". */
bool ballast_servers_say(apr_pool_t *pool, const json_t *agreed, const char *word,
                         const ballast_balancer_plan_t *balancer, const char *url);

/* A refusal with this cause, or with the follower's if that is NULL. */
ballast_problem_t *ballast_etcd_problem(apr_pool_t *pool, const char *cause);

/* Whether etcd has failed the follower for longer than an election takes. Then no request should
 * wait for it. */
bool ballast_etcd_is_away(void);

#endif
