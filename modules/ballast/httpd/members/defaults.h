/* What a member without a BalancerMember line is configured with. Each of these goes on top of the
 * one before:
 *   1. BallastSet;
 *   2. BallastMemberDefaults, or without it what the configured members of its scheme agree on;
 *   3. its BallastDiscover line.
 */
#ifndef BALLAST_MEMBERS_DEFAULTS_H
#define BALLAST_MEMBERS_DEFAULTS_H

#include "httpd/runtime.h"

typedef struct ballast_defaults {
    ballast_field_set_t given; /* the ones of `settings` that count */
    ballast_member_settings_t settings;
    ballast_connection_t connection;
} ballast_defaults_t;

typedef struct {
    ballast_discovery_plan_t plan; /* first, so that a plan leads back here */
    ballast_local_balancer_t *local;
    int index;         /* among its balancer's */
    const char *label; /* "dns http://app.example:8080" */

    const char *scheme;
    const char *host, *port, *path; /* of a DNS target; `port` is empty, or begins with a colon */
    apr_int64_t refresh, hold, linger, emptyhold; /* the first may be BALLAST_AUTO */
    ballast_defaults_t defaults;
} ballast_discover_line_t;

void ballast_defaults_overlay(ballast_defaults_t *base, const ballast_defaults_t *top);

/* Works out `inherited`, and completes the plan. Call it once `defaults` is set. */
void ballast_defaults_settle(ballast_local_balancer_t *local);

/* Of any member: as its line has it, or as the layers above give it. */
ballast_connection_t ballast_connection_of(const ballast_local_balancer_t *local, const char *url,
                                           ballast_source_t source, const ballast_origin_t *origin);

#endif
