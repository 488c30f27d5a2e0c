/* A place's address: a unix socket in a private directory of its own, or a loopback port.
 * Functions that can fail return -1 or false, with errno set.
 *
 * Whoever can write the runtime directory can put anything under a place's name at any moment. So
 * root opens the name once, checks what it has got, and works on the descriptor alone. */
#ifndef BALLAST_LISTENER_H
#define BALLAST_LISTENER_H

#include "spawn/program.h"

/* What ballast_listener_name() adds to its prefix, in bytes. */
#define BALLAST_SOCKET_SUFFIX (8 + sizeof BALLAST_SOCKET_NAME - 1)

/* Gives the place a socket or port that no other in the yard has, and its URL as a member. */
bool ballast_listener_name(ballast_yard_t *yard, ballast_place_t *place,
                           const ballast_program_t *program, const char *prefix);

/* Makes the directory anew. Sets `*listener` to the listening socket, unless the program binds.
 * Fails with EADDRINUSE if someone else has taken the address. */
bool ballast_listener_open(const ballast_place_t *place, const ballast_program_t *program,
                           int *listener);

/* Connects and sends nothing. The connection turns readable once a process has accepted and closed
 * it, which a server of any protocol does. */
int ballast_listener_knock(const ballast_place_t *place, const ballast_program_t *program);

/* Removes the socket and its directory. */
void ballast_listener_remove(const ballast_place_t *place);

#endif
