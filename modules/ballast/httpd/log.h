/* Logging that may be done under a lock. The error log can stall, as when its pipe is full, so a
 * line waits in this process until the thread holds no lock and the log has room for it. */
#ifndef BALLAST_LOG_H
#define BALLAST_LOG_H

#include "core/event_ring.h"
#include "httpd/mod_proxy/base.h"

void ballast_log(const server_rec *server, int level, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* Core's on_event and on_stall. They write to the error log of the balancer's server. */
void ballast_log_event(const ballast_event_t *event);
void ballast_log_stall(apr_uint32_t balancer, pid_t holder);

/* Core's on_unlocked: writes the lines that wait. */
void ballast_log_flush(void);

#endif
