/* Work in a process of its own, which httpd neither waits for nor counts as a child. */
#ifndef BALLAST_DETACH_H
#define BALLAST_DETACH_H

#include "httpd/mod_proxy/base.h"

/* Runs `work` in a copy of this process, which must have only one thread and hold no lock. The copy
 * shows as `name`, has no listening socket, and ends on SIGTERM. Waits for its end, but for at most
 * `patience`. Returns false if it cannot be started. */
bool ballast_detach(const char *name, void (*work)(void), apr_interval_time_t patience);

/* The parent and mpm-itk's children are root. A copy that talks to other servers calls this first,
 * and becomes httpd's User with no capabilities. */
bool ballast_drop_rights(void);

#endif
