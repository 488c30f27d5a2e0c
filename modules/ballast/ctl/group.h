/* What the commands do with --group in place of a member. */
#ifndef BALLAST_CTL_GROUP_H
#define BALLAST_CTL_GROUP_H

#include "drain.h"

/* A new array of those members that have the group. */
json_t *group_members(const json_t *members, const char *group);

/* Fails unless every server has a member of it. */
outcome_t group_find(const site_t *site);

/* Changes all its members in one edit, and says how they are left. */
outcome_t group_patch(target_t *target, const json_t *settings);

/* Sets the flag on all, and if `drain` is not NULL waits for each. */
outcome_t group_take_out(site_t *site, const char *flag, const drain_t *drain);

#endif
