/* Giving a record new configured settings, and deciding which of its overrides stay on top. */
#ifndef BALLAST_REBASE_H
#define BALLAST_REBASE_H

#include "core/edit/drafter.h"

/* The why of events in which an edit is undone. */
#define BALLAST_CONFIGURATION_WINS "the configured value changed, so the override is dropped"
#define BALLAST_PERSIST_OFF "BalancerPersist is Off"

typedef struct {
    const char *member; /* its URL, or NULL for the balancer's own settings */
    const ballast_fields_t *table;
    void *live, *configured;
    const void *planned;
    ballast_field_set_t *overridden;
    ballast_field_set_t moved_variants; /* fields that a virtual host now configures otherwise */
    bool overrides_win;                 /* even over a value that has changed */
} ballast_rebase_t;

/* An override is dropped, with an event, if the value that it overrode has changed, if it is no
 * longer valid, or if the drafter drops all edits. The first does not hold in a fleet, whose
 * servers reload one by one and must stay alike. */
void ballast_rebase(ballast_drafter_t *drafter, const ballast_balancer_t *balancer,
                    const ballast_rebase_t *settings);

#endif
