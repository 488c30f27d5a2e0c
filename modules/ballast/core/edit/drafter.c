#include "core/edit/drafter.h"

#include "core/edit/draft.h"
#include "core/text.h"

#include <string.h>

void ballast_drafter_begin(ballast_drafter_t *drafter)
{
    ballast_edit_lock(drafter->board);
    ballast_records_sweep(drafter->board);
    drafter->scribe = ballast_scribe_create(drafter->pool, drafter->board);
    drafter->index = ballast_index_create(drafter->pool, drafter->board);
    drafter->events = apr_array_make(drafter->pool, 8, sizeof(ballast_event_text_t));
}

static void put_rollout_in_words(apr_pool_t *pool, ballast_event_text_t *event)
{
    ballast_rollout_t old = ballast_rollout_read(pool, event->old);
    ballast_rollout_t new = ballast_rollout_read(pool, event->new);
    event->old = ballast_rollout_title(pool, &old);
    event->new = ballast_rollout_title(pool, &new);
    event->why = event->why ? event->why : ballast_rollout_account(pool, &new);
}

void ballast_drafter_tell(const ballast_drafter_t *drafter, ballast_event_text_t event)
{
    if (strcmp(event.what, "rollout") == 0) {
        put_rollout_in_words(drafter->pool, &event);
    }
    event.who = drafter->who;
    event.why = event.why ? event.why : drafter->why;
    APR_ARRAY_PUSH(drafter->events, ballast_event_text_t) = event;
}

apr_uint16_t ballast_drafter_note(const ballast_drafter_t *drafter)
{
    return ballast_note_write(drafter->scribe, drafter->when, drafter->who, drafter->why);
}

void ballast_drafter_keep(const ballast_drafter_t *drafter, apr_uint32_t balancer,
                          const char *member, const char *what)
{
    if (drafter->on_kept) {
        drafter->on_kept(drafter->context, balancer, member, what);
    }
}

void ballast_drafter_close(const ballast_drafter_t *drafter, ballast_member_t *member,
                           apr_interval_time_t span)
{
    ballast_draft_open_member(member);
    member->draft.closes = true;
    member->draft.close_over = span;
    ballast_drafter_tell(drafter, (ballast_event_text_t){member->balancer,
                                                         BALLAST_DUP(drafter->pool, member->url),
                                                         .what = "closed"});
}

ballast_problem_t *ballast_drafter_validate(const ballast_drafter_t *drafter,
                                            const ballast_balancer_t *balancer,
                                            const ballast_field_t *field, const char *value)
{
    if (field->internal && *value && !ballast_rollout_read(drafter->pool, value).state) {
        return ballast_problem(drafter->pool, BALLAST_INVALID, field->name,
                               "\"%.100s\" is no record of a rollout.", value);
    }
    ballast_ref_t ref = {ballast_balancer_slot(drafter->board, balancer), balancer->generation};
    return drafter->validate ? drafter->validate(drafter->pool, drafter->context, ref, field, value)
                             : NULL;
}

void ballast_drafter_commit(const ballast_drafter_t *drafter)
{
    ballast_drafts_commit(drafter->board, drafter->who);
    for (int i = 0; i < drafter->events->nelts; i++) {
        ballast_event_record(drafter->board,
                             APR_ARRAY_IDX(drafter->events, i, ballast_event_text_t));
    }
}
