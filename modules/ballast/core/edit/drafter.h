/* Whoever is writing drafts under the edit lock: an edit, or a reload. */
#ifndef BALLAST_DRAFTER_H
#define BALLAST_DRAFTER_H

#include "core/edit/notes.h"
#include "core/edit/records.h"
#include "core/events.h"
#include "core/problem.h"

/* Judges what only the host can, such as whether a method exists. */
typedef ballast_problem_t *ballast_validate_fn(apr_pool_t *pool, void *context,
                                               ballast_ref_t balancer, const ballast_field_t *field,
                                               const char *value);

typedef struct {
    ballast_board_t *board;
    apr_pool_t *pool;
    const char *who, *why;
    ballast_validate_fn *validate; /* may be NULL */
    void *context;                 /* for `validate` and `on_kept` */

    /* Is told of each earlier edit that stays in force; may be NULL. */
    void (*on_kept)(void *context, apr_uint32_t balancer, const char *member, const char *what);
    bool drops_edits; /* none may stay */

    apr_time_t when; /* for the notes of overrides; with 0 they get none */

    ballast_scribe_t *scribe;
    ballast_index_t *index;
    apr_array_header_t *events; /* of ballast_event_text_t */
} ballast_drafter_t;

/* Takes the edit lock, and fills in the last three fields. */
void ballast_drafter_begin(ballast_drafter_t *drafter);

/* Notes an event for the commit. It gets the drafter's `who`, and its `why` if it has none. */
void ballast_drafter_tell(const ballast_drafter_t *drafter, ballast_event_text_t event);

/* The number of the note for an override that it makes. */
apr_uint16_t ballast_drafter_note(const ballast_drafter_t *drafter);

void ballast_drafter_keep(const ballast_drafter_t *drafter, apr_uint32_t balancer,
                          const char *member, const char *what);

/* Has the commit close the member's requests in flight, within `span`. */
void ballast_drafter_close(const ballast_drafter_t *drafter, ballast_member_t *member,
                           apr_interval_time_t span);

/* Why the field cannot have this value on this balancer, or NULL. */
ballast_problem_t *ballast_drafter_validate(const ballast_drafter_t *drafter,
                                            const ballast_balancer_t *balancer,
                                            const ballast_field_t *field, const char *value);

/* Makes the drafts live, and records the events. The caller still has to unlock. */
void ballast_drafter_commit(const ballast_drafter_t *drafter);

#endif
