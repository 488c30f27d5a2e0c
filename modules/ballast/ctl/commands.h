/* The commands. Each gets the words after its name, ended by NULL and as many as main.c allows.
 * All but status and events get a target whose balancer, the first word, has been found. */
#ifndef BALLAST_CTL_COMMANDS_H
#define BALLAST_CTL_COMMANDS_H

#include "target.h"

/* look.c */
outcome_t command_status(target_t *target, char **words);
outcome_t command_events(target_t *target, char **words);

/* edit.c */
outcome_t command_drain(target_t *target, char **words);
outcome_t command_disable(target_t *target, char **words);
outcome_t command_enable(target_t *target, char **words);
outcome_t command_add(target_t *target, char **words);
outcome_t command_remove(target_t *target, char **words);
outcome_t command_set(target_t *target, char **words);
outcome_t command_reset(target_t *target, char **words);

/* restart.c */
outcome_t command_restart(target_t *target, char **words);

/* sync.c */
outcome_t command_sync(target_t *target, char **words);

/* roll.c */
outcome_t command_roll(target_t *target, char **words);

#endif
