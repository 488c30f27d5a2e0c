/* The list of recent edits and changes of state. Each is also handed to the host, once, by the
 * process in which it happened. The ring takes no lock, so any lock may be held. */
#ifndef BALLAST_EVENTS_H
#define BALLAST_EVENTS_H

#include "core/fields.h"

#include <apr_tables.h>
#include <apr_time.h>
#include <stdatomic.h>

#define BALLAST_EVENTS_KEPT 512

typedef struct {
    apr_uint64_t id; /* counts up from 1 */
    apr_time_t when;
    apr_uint32_t balancer, balancer_generation;
    char who[128];
    char member[BALLAST_URL_SIZE]; /* its URL; empty for an event of the balancer itself */
    char what[24];                 /* a setting's name, "state", "added", "removed" or "restart" */
    char old[128], new[128];
    char why[160];
} ballast_event_t;

#define BALLAST_EVENT_WORDS (sizeof(ballast_event_t) / sizeof(apr_uint64_t))

/* An entry may be read while it is written, so it is copied in atomic words. */
typedef struct {
    _Atomic apr_uint64_t last_id;
    _Atomic apr_uint64_t ids[BALLAST_EVENTS_KEPT]; /* 0 while the entry is being written */
    _Atomic apr_uint64_t entries[BALLAST_EVENTS_KEPT][BALLAST_EVENT_WORDS];
} ballast_event_ring_t;

/* What an event says. Any text may be NULL; `who` then is the balancer itself. */
typedef struct {
    apr_uint32_t balancer;
    const char *member, *who, *what, *old, *new, *why;
} ballast_event_text_t;

struct ballast_board;

void ballast_event_record(struct ballast_board *board, ballast_event_text_t text);

/* Copies of the events that are still kept and have an id above `after`, oldest first. */
apr_array_header_t *ballast_events_since(apr_pool_t *pool, const struct ballast_board *board,
                                         apr_uint64_t after);

#endif
