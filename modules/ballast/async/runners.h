/* The threads that run strands.
 *
 * More running threads than cores would only switch among themselves. But a step may block, since
 * it runs other people's code. So while no thread is idle, a patrol counts those that really run,
 * and starts or ends threads until `width` do. */
#ifndef BALLAST_ASYNC_RUNNERS_H
#define BALLAST_ASYNC_RUNNERS_H

#include "core/lock.h"

typedef struct {
    int width;
    int descriptors;      /* the process's limit */
    size_t stack_size;    /* 0 for the system's */
    ballast_word_t *bell; /* see alarm.h */

    /* Each thread calls these first and last. */
    void (*on_start)(void);
    void (*on_end)(void);
} ballast_runners_plan_t;

/* Sets up this whole folder, once in a process. The threads have the caller's signal mask. Returns
 * 0 or an error number. */
int ballast_runners_start(const ballast_runners_plan_t *plan);

/* Lets no further step begin. Returns whether all have ended within `patience`. */
bool ballast_runners_halt(apr_interval_time_t patience);

#endif
