/* The list of recent edits and changes of state. Each is also handed to the host, once, by the
 * process in which it happened. The ring takes no lock, so any lock may be held. */
#ifndef BALLAST_EVENTS_H
#define BALLAST_EVENTS_H

#include "core/scoreboard.h"

#include <apr_tables.h>

/* The `who` of automatic edits. Those of a rollout are few, and are kept with people's. */
#define BALLAST_BY_DISCOVERY "discovery"
#define BALLAST_BY_SUPERVISOR "supervisor"
#define BALLAST_BY_HCHECK "mod_proxy_hcheck"
#define BALLAST_BY_ROLLOUT "the rollout"

/* What an event says. Any text may be NULL; `who` then is the balancer itself. */
typedef struct {
    apr_uint32_t balancer;
    const char *member, *who, *what, *old, *new, *why;
} ballast_event_text_t;

void ballast_event_record(ballast_board_t *board, ballast_event_text_t text);

/* Copies of the events that are still kept and have an id above `after`, oldest first. */
apr_array_header_t *ballast_events_since(apr_pool_t *pool, const ballast_board_t *board,
                                         apr_uint64_t after);

/* Whether older ones of that kind have been dropped. */
bool ballast_events_are_gone(const ballast_board_t *board, bool automatic);

#endif
