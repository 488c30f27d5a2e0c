/* A child's threads for async balancers, their limits, and their end. */
#ifndef BALLAST_ASYNC_ENGINE_H
#define BALLAST_ASYNC_ENGINE_H

#include "httpd/mod_proxy/base.h"

void ballast_engine_register(void);

/* Starts the threads at the first call, which must come from one of the MPM's. False if they cannot
 * be had; that has been logged. */
bool ballast_engine_start(void);

/* Whether the child has been told to stop. All strands are woken when a graceful stop begins. */
bool ballast_engine_is_stopping(void);

/* Counts connections that are taken over or closed, to warn when the MPM will accept no more. */
void ballast_engine_count(int change);

/* Whether a new descriptor with this number leaves enough for clients, who are then told 503. It
 * may be -1 if none could be had. Logs the limit if not. */
bool ballast_engine_can_spare(int fd, request_rec *r);

void ballast_engine_report_no_stack(request_rec *r);

/* The calling thread, if it is one of the engine's. */
apr_thread_t *ballast_engine_thread(void);

#endif
