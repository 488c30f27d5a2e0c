/* Keeps the event MPM of httpd 2.4.52 accepting connections.
 *
 * Once all its threads have been busy, its listener accepts again only if something wakes it while
 * two of them are idle. A connection that we have taken over never does. */
#ifndef BALLAST_ASYNC_LISTENER_H
#define BALLAST_ASYNC_LISTENER_H

/* For one of the MPM's threads that is about to be idle. It does nothing on later releases. */
void ballast_listener_wake_soon(void);

#endif
