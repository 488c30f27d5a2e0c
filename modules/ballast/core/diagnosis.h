/* Judging a balancer's health from its recent traffic. docs/monitoring.md states the rules. Every
 * function needs the balancer's lock. */
#ifndef BALLAST_DIAGNOSIS_H
#define BALLAST_DIAGNOSIS_H

#include "core/outcome.h"
#include "core/roster.h"

/* Once for each attempt: at its first byte, or at its end if there was none. */
void ballast_note_symptoms(ballast_balancer_t *balancer, ballast_member_t *member,
                           const ballast_outcome_t *outcome, apr_time_t now);

/* For an answer that was noted as good, and has then been cut short. */
void ballast_note_cut_answer(ballast_member_t *member, apr_time_t now);

/* The sum of the member's slices, which reach back for 10 to 12 seconds. Its `number` is that of
 * the first with an error. */
ballast_slice_t ballast_recent_attempts(const ballast_member_t *member, apr_time_t now);

/* How far that is. */
apr_interval_time_t ballast_recent_span(apr_time_t now);

/* Whether no member is fit to take a new request. */
bool ballast_is_unavailable(const ballast_roster_t *roster);

/* Raises and drops the findings that take time to show. It does its work twice a second. */
void ballast_diagnose(ballast_roster_t *roster, apr_time_t now);

/* For a first attempt that has lost to its hedge. Hedges leave no request open on a member that
 * hangs, so a long run of those is the only sign. */
void ballast_note_outrun(ballast_member_t *member, apr_time_t now);
bool ballast_is_always_outrun(const ballast_member_t *member, apr_time_t now);

#endif
