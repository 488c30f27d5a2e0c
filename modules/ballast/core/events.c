#include "core/events.h"

#include "core/text.h"

#include <stdlib.h>
#include <string.h>

typedef union {
    ballast_event_t event;
    apr_uint64_t words[BALLAST_EVENT_WORDS];
} entry_t;

_Static_assert(sizeof(ballast_event_t) % sizeof(apr_uint64_t) == 0, "an event is whole words");

static const char *or_empty(const char *text)
{
    return text ? text : "";
}

void ballast_event_record(ballast_board_t *board, ballast_event_text_t text)
{
    ballast_events_t *events = &board->header->events;
    bool is_routine = !text.who || strcmp(text.who, BALLAST_BY_DISCOVERY) == 0 ||
                      strcmp(text.who, BALLAST_BY_SUPERVISOR) == 0 ||
                      strcmp(text.who, BALLAST_BY_HCHECK) == 0;
    ballast_event_ring_t *ring = is_routine ? &events->automatic : &events->edits;
    const ballast_balancer_t *balancer = ballast_balancer_at(board, text.balancer);
    ballast_event_t event = {
        .id = atomic_fetch_add(&events->last_id, 1) + 1,
        .when = board->host.calendar(),
        .balancer = text.balancer,
        .balancer_generation = balancer ? balancer->generation : 0,
        .is_automatic =
            is_routine || strncmp(text.who, BALLAST_BY_ROLLOUT, strlen(BALLAST_BY_ROLLOUT)) == 0,
    };
    BALLAST_COPY(event.who, text.who ? text.who : "mod_ballast");
    BALLAST_COPY(event.member, or_empty(text.member));
    BALLAST_COPY(event.what, or_empty(text.what));
    BALLAST_COPY(event.old, or_empty(text.old));
    BALLAST_COPY(event.new, or_empty(text.new));
    BALLAST_COPY(event.why, or_empty(text.why));

    apr_size_t index = atomic_fetch_add(&ring->written, 1) % BALLAST_EVENTS_KEPT;
    atomic_store(&ring->ids[index], 0);
    entry_t entry = {event};
    for (apr_size_t i = 0; i < BALLAST_EVENT_WORDS; i++) {
        atomic_store_explicit(&ring->entries[index][i], entry.words[i], memory_order_release);
    }
    atomic_store(&ring->ids[index], event.id);

    board->host.on_event(&event);
    ballast_board_settle(board);
}

static void collect(ballast_event_ring_t *ring, apr_uint64_t after, apr_array_header_t *events)
{
    for (apr_size_t index = 0; index < BALLAST_EVENTS_KEPT; index++) {
        apr_uint64_t id = ring->ids[index];
        if (id <= after) {
            continue;
        }
        entry_t entry;
        for (apr_size_t i = 0; i < BALLAST_EVENT_WORDS; i++) {
            entry.words[i] = ring->entries[index][i];
        }
        if (ring->ids[index] == id) {
            APR_ARRAY_PUSH(events, ballast_event_t) = entry.event;
        }
    }
}

static int older_first(const void *one, const void *other)
{
    const ballast_event_t *first = one;
    const ballast_event_t *second = other;
    return (first->id > second->id) - (first->id < second->id);
}

/* One that came while the rings were read is left for the next call, or an earlier one that this
 * call has missed would never be asked for. */
apr_array_header_t *ballast_events_since(apr_pool_t *pool, const ballast_board_t *board,
                                         apr_uint64_t after)
{
    apr_array_header_t *events = apr_array_make(pool, 4, sizeof(ballast_event_t));
    apr_uint64_t last = board->header->events.last_id;
    collect(&board->header->events.edits, after, events);
    collect(&board->header->events.automatic, after, events);
    qsort(events->elts, (size_t)events->nelts, sizeof(ballast_event_t), older_first);
    while (events->nelts && APR_ARRAY_IDX(events, events->nelts - 1, ballast_event_t).id > last) {
        events->nelts--;
    }
    return events;
}

bool ballast_events_are_gone(const ballast_board_t *board, bool automatic)
{
    const ballast_events_t *events = &board->header->events;
    return (automatic ? events->automatic.written : events->edits.written) > BALLAST_EVENTS_KEPT;
}
