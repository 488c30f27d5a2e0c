/* How events lie in the scoreboard. */
#ifndef BALLAST_EVENT_RING_H
#define BALLAST_EVENT_RING_H

#include "core/fields.h"

#include <apr_time.h>
#include <stdatomic.h>

#define BALLAST_EVENTS_KEPT 512 /* of each kind */

typedef struct {
    apr_uint64_t id; /* counts up from 1 */
    apr_time_t when;
    apr_uint32_t balancer, balancer_generation;
    apr_uint64_t is_automatic;
    char who[128];
    char member[BALLAST_URL_SIZE]; /* its URL; empty for an event of the balancer itself */
    char what[24];                 /* a setting's name, or a word such as "state" or "added" */
    char old[128], new[128];
    char why[256];
} ballast_event_t;

#define BALLAST_EVENT_WORDS (sizeof(ballast_event_t) / sizeof(apr_uint64_t))

/* An entry may be read while it is written, so it is copied in atomic words. */
typedef struct {
    _Atomic apr_uint64_t written;
    _Atomic apr_uint64_t ids[BALLAST_EVENTS_KEPT]; /* 0 while the entry is being written */
    _Atomic apr_uint64_t entries[BALLAST_EVENTS_KEPT][BALLAST_EVENT_WORDS];
} ballast_event_ring_t;

/* People's edits are kept apart, so that a flapping member cannot push them out. */
typedef struct {
    _Atomic apr_uint64_t last_id;
    ballast_event_ring_t edits, automatic;
} ballast_events_t;

#endif
