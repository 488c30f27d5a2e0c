/* A pool of threads for work that blocks. A task never waits for another: the pool grows instead,
 * and shrinks again when it is idle. APR's pool would queue tasks behind ones that hang. */
#ifndef BALLAST_THREADS_H
#define BALLAST_THREADS_H

#include "httpd/mod_proxy/base.h"

typedef struct ballast_task {
    void (*run)(struct ballast_task *task);
    struct ballast_task *next;
} ballast_task_t;

/* False if no thread can be had. A new thread has the caller's signal mask. */
bool ballast_task_start(ballast_task_t *task);

#endif
