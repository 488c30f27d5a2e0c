/* The edits that start a rollout, move it on and end it. Each changes `split` and the record
 * together. */
#ifndef BALLAST_STEERING_H
#define BALLAST_STEERING_H

#include "core/edit/edit.h"
#include "core/roster.h"

/* A balancer and its rollout, as they were at one moment. */
typedef struct {
    ballast_balancer_name_t name;
    apr_uint64_t revision;
    ballast_balancer_settings_t settings, configured;
    ballast_field_set_t local; /* those of the settings that are this server's alone */
    ballast_rollout_t rollout;
    ballast_canary_t canary;
    apr_interval_time_t elapsed; /* in the present step */
    bool is_comparable;          /* both the group and the rest are taking requests */
    bool fails_its_checks;       /* each of its members has done so for a while, unlike the rest */
} ballast_situation_t;

/* Takes the balancer's lock. */
ballast_situation_t *ballast_situation(apr_pool_t *pool, ballast_roster_t *roster);

/* `rollout` needs its group, steps, interval, start and leader. */
ballast_problem_t *ballast_rollout_begin(ballast_edit_t *edit,
                                         const ballast_balancer_snapshot_t *balancer,
                                         ballast_rollout_t rollout);

/* Gives the group's share back to the rest, and closes it. */
void ballast_rollout_take_back(ballast_edit_t *edit, const ballast_situation_t *situation,
                               ballast_rollout_state_t state, ballast_standing_t standing);

/* An operator's own `split` wins. If the edit sets another, this adds the change that ends a
 * running rollout, or opens a group that was taken back. */
void ballast_rollout_yield(ballast_edit_t *edit, const ballast_situation_t *situation);

/* The three below are for a running rollout. What they push is refused as STALE if the balancer has
 * been edited since `situation`. */

/* Pushes what is due, if anything is, and returns how the step stands. */
ballast_standing_t ballast_rollout_judge(ballast_edit_t *edit, const ballast_situation_t *situation,
                                         const ballast_comparison_t *figures);

/* Takes it back if this server's brake has been pulled, and returns whether that is so. */
bool ballast_rollout_heed_brake(ballast_edit_t *edit, const ballast_situation_t *situation);

/* Begins the step again under another leader. */
void ballast_rollout_take_over(ballast_edit_t *edit, const ballast_situation_t *situation,
                               const char *leader);

#endif
