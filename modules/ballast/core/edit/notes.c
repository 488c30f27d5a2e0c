#include "core/edit/notes.h"

#include "core/text.h"

#include <apr_hash.h>

struct ballast_scribe {
    apr_pool_t *pool;
    ballast_board_t *board;
    apr_hash_t *written; /* numbers by note */
    bool *is_taken;      /* NULL until a note is needed */
    apr_uint16_t last;
};

ballast_scribe_t *ballast_scribe_create(apr_pool_t *pool, ballast_board_t *board)
{
    ballast_scribe_t *scribe = apr_palloc(pool, sizeof *scribe);
    *scribe = (ballast_scribe_t){pool, board, .written = apr_hash_make(pool)};
    return scribe;
}

static void mark(bool *is_taken, const ballast_notes_t *notes, ballast_field_set_t overridden)
{
    for (; overridden; overridden &= overridden - 1) {
        is_taken[notes->of[__builtin_ctzll(overridden)] % BALLAST_NOTES] = true;
    }
}

/* A draft has only notes that are live, or that this scribe has written. */
static void find_taken(ballast_scribe_t *scribe)
{
    const ballast_board_t *board = scribe->board;
    scribe->is_taken = apr_pcalloc(scribe->pool, BALLAST_NOTES * sizeof(bool));
    for (apr_uint32_t slot = 0; slot < ballast_balancer_slots(board); slot++) {
        mark(scribe->is_taken, &board->balancers[slot].notes, board->balancers[slot].overridden);
    }
    for (apr_uint32_t slot = 0; slot < ballast_member_slots(board); slot++) {
        const ballast_member_t *member = &board->members[slot];
        mark(scribe->is_taken, &member->notes,
             member->presence == BALLAST_FREE ? 0 : member->overridden);
    }
}

apr_uint16_t ballast_note_write(ballast_scribe_t *scribe, apr_time_t when, const char *who,
                                const char *why)
{
    ballast_edit_note_t note = {.when = when};
    BALLAST_COPY(note.who, who ? who : "");
    BALLAST_COPY(note.why, why ? why : "");
    const apr_uint16_t *known = apr_hash_get(scribe->written, &note, sizeof note);
    if (known || !when) {
        return known ? *known : 0;
    }
    if (!scribe->is_taken) {
        find_taken(scribe);
    }
    do {
        scribe->last += scribe->last < BALLAST_NOTES;
    } while (scribe->last < BALLAST_NOTES && scribe->is_taken[scribe->last]);
    if (scribe->last == BALLAST_NOTES) {
        return 0;
    }
    scribe->board->header->notes[scribe->last] = note;
    apr_hash_set(scribe->written, apr_pmemdup(scribe->pool, &note, sizeof note), sizeof note,
                 apr_pmemdup(scribe->pool, &scribe->last, sizeof scribe->last));
    return scribe->last;
}

const ballast_edit_note_t **ballast_notes_copy(apr_pool_t *pool, const ballast_board_t *board,
                                               const ballast_notes_t *notes,
                                               ballast_field_set_t overridden)
{
    const ballast_edit_note_t **copies =
        overridden ? apr_pcalloc(pool, BALLAST_MAX_FIELDS * sizeof(void *)) : NULL;
    for (; overridden; overridden &= overridden - 1) {
        int field = __builtin_ctzll(overridden);
        apr_uint16_t number = notes->of[field] % BALLAST_NOTES;
        if (number) {
            ballast_edit_note_t *note =
                apr_pmemdup(pool, &board->header->notes[number], sizeof *note);
            note->who[sizeof note->who - 1] = note->why[sizeof note->why - 1] = '\0';
            copies[field] = note;
        }
    }
    return copies;
}
