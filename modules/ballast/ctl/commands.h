/* The commands. Each gets the words after its name, ended by NULL and as many as main.c allows.
 * Those that take a target are run for one server after another. main.c's table says what has been
 * found by then. */
#ifndef BALLAST_CTL_COMMANDS_H
#define BALLAST_CTL_COMMANDS_H

#include "site.h"

/* look.c */
outcome_t command_status(site_t *site, char **words);
outcome_t command_events(site_t *site, char **words);
outcome_t command_requests(site_t *site, char **words);
outcome_t command_diff(site_t *site, char **words);
outcome_t command_export(site_t *site, char **words);
outcome_t command_fleet(site_t *site, char **words);

/* edit.c */
outcome_t command_drain(site_t *site, char **words);
outcome_t command_disable(site_t *site, char **words);
outcome_t command_enable(target_t *target, char **words);
outcome_t command_add(target_t *target, char **words);
outcome_t command_remove(target_t *target, char **words);
outcome_t command_restore(target_t *target, char **words);
outcome_t command_set(target_t *target, char **words);
outcome_t command_reset(target_t *target, char **words);
outcome_t command_forget(site_t *site, char **words);

/* Whether the word after the balancer in `set` or `reset`, which may be NULL, is a member. */
bool names_member(const target_t *target, const char *word);

/* restart.c */
outcome_t command_restart(target_t *target, char **words);

/* rollout.c */
outcome_t command_rollout(site_t *site, char **words);

/* sync.c */
outcome_t command_sync(target_t *target, char **words);

/* roll.c */
outcome_t command_roll(site_t *site, char **words);

#endif
