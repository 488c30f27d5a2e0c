/* The probes that this process has under way. Most are driven by the tick thread, through epoll;
 * those that block get a thread from the pool. Only the tick thread may call these. */
#ifndef BALLAST_JOBS_H
#define BALLAST_JOBS_H

#include "httpd/runtime.h"

typedef struct ballast_job ballast_job_t;

/* Readies a probe of the member, and puts it before `others`. Needs the roster's lock. */
ballast_job_t *ballast_job_prepare(ballast_local_balancer_t *local, ballast_member_t *member,
                                   const proxy_worker_shared *pattern, ballast_job_t *others);

/* Starts such a list. Hold no lock, here and below. */
void ballast_jobs_start(ballast_job_t *jobs);

/* How many are prepared or under way. */
int ballast_jobs_count(void);

/* Drives them for this long, and gives each verdict as it comes. */
void ballast_jobs_drive(apr_interval_time_t span);

/* Ends them all without a verdict, and makes their members due again. */
void ballast_jobs_abort(void);

#endif
