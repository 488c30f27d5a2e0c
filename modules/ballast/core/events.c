#include "core/events.h"

#include "core/text.h"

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
    ballast_event_ring_t *ring = &board->header->events;
    const ballast_balancer_t *balancer = ballast_balancer_at(board, text.balancer);
    ballast_event_t event = {
        .id = atomic_fetch_add(&ring->last_id, 1) + 1,
        .when = board->host.calendar(),
        .balancer = text.balancer,
        .balancer_generation = balancer ? balancer->generation : 0,
    };
    BALLAST_COPY(event.who, text.who ? text.who : "mod_ballast");
    BALLAST_COPY(event.member, or_empty(text.member));
    BALLAST_COPY(event.what, or_empty(text.what));
    BALLAST_COPY(event.old, or_empty(text.old));
    BALLAST_COPY(event.new, or_empty(text.new));
    BALLAST_COPY(event.why, or_empty(text.why));

    apr_size_t index = event.id % BALLAST_EVENTS_KEPT;
    atomic_store(&ring->ids[index], 0);
    entry_t entry = {event};
    for (apr_size_t i = 0; i < BALLAST_EVENT_WORDS; i++) {
        atomic_store_explicit(&ring->entries[index][i], entry.words[i], memory_order_release);
    }
    atomic_store(&ring->ids[index], event.id);

    board->host.on_event(&event);
    ballast_board_settle(board);
}

apr_array_header_t *ballast_events_since(apr_pool_t *pool, const ballast_board_t *board,
                                         apr_uint64_t after)
{
    ballast_event_ring_t *ring = &board->header->events;
    apr_array_header_t *events = apr_array_make(pool, 16, sizeof(ballast_event_t));
    apr_uint64_t last = ring->last_id;
    apr_uint64_t lost = last > BALLAST_EVENTS_KEPT ? last - BALLAST_EVENTS_KEPT : 0;

    for (apr_uint64_t done = after > lost ? after : lost; done < last; done++) {
        apr_uint64_t id = done + 1;
        apr_size_t index = id % BALLAST_EVENTS_KEPT;
        if (ring->ids[index] != id) {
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
    return events;
}
