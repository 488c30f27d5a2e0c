/* All the servers that a command is for: one for each --url. */
#ifndef BALLAST_CTL_SITE_H
#define BALLAST_CTL_SITE_H

#include "target.h"

typedef struct {
    const options_t *options;
    target_t *servers;
    api_t *apis;
    int count;
} site_t;

#define EACH_SERVER(target, site)                                                                  \
    for (target_t * (target) = (site)->servers; (target) < (site)->servers + (site)->count;        \
         (target)++)

site_t site_create(const options_t *options);
void site_release(site_t *site);

/* Returns `outcome`. With several servers, a failure's sentence then says which one it was. */
outcome_t site_blame(const site_t *site, const target_t *target, outcome_t outcome);

/* As the target's functions, on every server, until one fails. */
outcome_t site_find_balancer(site_t *site, const char *name);
outcome_t site_find_member(site_t *site, const char *name);
outcome_t site_refresh(site_t *site);

/* Leaves out each server whose fleet an earlier one stands for, and makes it that one's fellow. */
outcome_t site_merge_fleets(site_t *site);

/* Makes a change on one server after another. The first failure ends that, and its sentence says
 * which servers were changed. */
outcome_t site_change(site_t *site, outcome_t (*change)(target_t *target, void *context),
                      void *context);
outcome_t site_set_flags(site_t *site, bool value, const char *const *names);

/* Calls made after this are not tried again beyond the deadline. */
void site_limit(site_t *site, double deadline);

/* The sum of one of the member's counters. */
double site_counter(const site_t *site, const char *name);

/* After `outcome` has cut work short, adds to its sentence how the member is left. */
outcome_t site_left(const site_t *site, outcome_t outcome);

#endif
