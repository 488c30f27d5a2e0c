/* The thread, one for the whole server, that watches etcd and applies the fleet's edits. It also
 * writes a document back when etcd has lost it or gone back in time. */
#ifndef BALLAST_FLEET_FOLLOWER_H
#define BALLAST_FLEET_FOLLOWER_H

#include <stdbool.h>

/* Starts or stops the thread as this process gains or loses the role. `insists` is as for
 * ballast_role_hold(). */
void ballast_follower_step(bool insists);

/* Stops it, and waits a moment for that. */
void ballast_follower_resign(void);

#endif
