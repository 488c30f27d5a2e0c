/* What the servers of a fleet say of the members that a command is about. */
#ifndef BALLAST_CTL_PEERS_H
#define BALLAST_CTL_PEERS_H

#include "target.h"

/* Zero it before the first look. */
typedef struct {
    double revision; /* the one that every server must have applied */

    double busy, sticky; /* sums */
    char *awaited;       /* the servers that give no good account of it, and why; or NULL */
    char *busy_on;       /* those that have requests in flight, or NULL */
    char *down_on;       /* those where it fails its check, or NULL */
    bool has_silent;
} peers_t;

/* Does nothing outside a fleet. The target's members must be out of service on it. */
outcome_t peers_look(target_t *target, peers_t *peers);

void peers_release(peers_t *peers);

#endif
