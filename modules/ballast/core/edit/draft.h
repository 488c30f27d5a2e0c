/* Drafts make an edit atomic even if its process is killed halfway.
 *
 * An edit is first written to the `draft` part of each record that it touches, which requests never
 * read. Setting the header's `committing` word is the point of no return: from then on the drafts
 * are copied to the live records, by this process or by the next that takes the edit lock.
 */
#ifndef BALLAST_DRAFT_H
#define BALLAST_DRAFT_H

#include "core/scoreboard.h"

void ballast_edit_lock(ballast_board_t *board);
void ballast_edit_unlock(ballast_board_t *board);

/* The rest need the edit lock. Opening an open draft does nothing; a member's draft counts only
 * if its balancer's is open too. */
void ballast_draft_open_balancer(ballast_balancer_t *balancer);
void ballast_draft_open_member(ballast_member_t *member);

/* What these will be once the drafts are committed. */
ballast_presence_t ballast_draft_presence(const ballast_member_t *member);
ballast_source_t ballast_draft_source(const ballast_member_t *member);
const ballast_origin_t *ballast_draft_origin(const ballast_member_t *member);

/* Whether `probefirst` will keep it out, if it is to be present. Needs its balancer's lock too. */
bool ballast_will_be_untested(const ballast_member_t *member);

void ballast_drafts_commit(ballast_board_t *board, const char *who);
void ballast_drafts_discard(ballast_board_t *board);

#endif
