/* Waking strands when their sockets are ready.
 *
 * A socket joins one epoll set once, edge-triggered, and stays until it is closed. Its events
 * gather in its port, whether or not a strand waits for them, so a wait takes no system call. */
#ifndef BALLAST_ASYNC_PORT_H
#define BALLAST_ASYNC_PORT_H

#include "async/strand.h"

#include <sys/epoll.h>

/* Once in a process, after ballast_strands_init(), for descriptors below `limit`. */
bool ballast_ports_init(int limit);

/* Forgets what the descriptor's last socket did. False, with errno set, if it cannot be watched. */
bool ballast_port_open(int fd);

/* Takes those of the `events` that have come: POLLIN, POLLOUT and POLLRDHUP, and whatever ends a
 * wait for them. If there are none, the next one wakes the strand. A hang-up or an error stays. */
int ballast_port_take(int fd, ballast_strand_t *strand, int events);

/* Waits for up to `timeout` milliseconds for events or the run queue's signal, and returns how many
 * came. The second function then wakes their strands. */
int ballast_ports_await(struct epoll_event *events, int room, int timeout);
void ballast_ports_deliver(const struct epoll_event *events, int count);

#endif
