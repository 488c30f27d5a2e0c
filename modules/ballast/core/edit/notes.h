/* Who made each override, when and why. One edit's overrides share a note, in a table that the edit
 * lock guards. */
#ifndef BALLAST_NOTES_H
#define BALLAST_NOTES_H

#include "core/scoreboard.h"

/* The notes that one drafting has written. */
typedef struct ballast_scribe ballast_scribe_t;

ballast_scribe_t *ballast_scribe_create(apr_pool_t *pool, ballast_board_t *board);

/* The number of a note with these contents, or 0 if the table is full. */
apr_uint16_t ballast_note_write(ballast_scribe_t *scribe, apr_time_t when, const char *who,
                                const char *why);

/* For each field of the table, a copy of its override's note, or NULL. All is NULL if there is no
 * override. */
const ballast_edit_note_t **ballast_notes_copy(apr_pool_t *pool, const ballast_board_t *board,
                                               const ballast_notes_t *notes,
                                               ballast_field_set_t overridden);

#endif
