/* Fibers: functions with a stack of their own, which can be paused and resumed on any thread.
 *
 * Code that pauses must keep nothing per thread across the pause. That includes the address of
 * errno, which compilers keep within a function. Use ballast_fiber_local() instead. */
#ifndef BALLAST_ASYNC_FIBER_H
#define BALLAST_ASYNC_FIBER_H

#include <stdbool.h>
#include <stddef.h>

typedef struct ballast_fiber ballast_fiber_t;

/* Inlined, a function could leave its caller with the address of another thread's variable. */
#define BALLAST_PER_THREAD __attribute__((noinline))

/* Before the first fiber is made. Only the part of a stack that is touched takes memory. */
void ballast_fiber_set_stack_size(size_t size);

/* It begins at the first ballast_fiber_resume(). NULL if no stack can be had. */
ballast_fiber_t *ballast_fiber_create(void (*run)(void *context), void *context);

/* Runs it until it pauses or ends. Returns true if it has ended, and then it is gone. */
bool ballast_fiber_resume(ballast_fiber_t *fiber);

/* These two are for the fiber itself. The second gives back the stack that it has ceased to use. */
BALLAST_PER_THREAD void ballast_fiber_pause(void);
BALLAST_PER_THREAD void ballast_fiber_trim(void);

typedef enum {
    BALLAST_FIBER_ERRAND,
    BALLAST_FIBER_SENDING,
    BALLAST_FIBER_NAMING,
    BALLAST_FIBER_LANE,
    BALLAST_FIBER_LOCALS,
} ballast_fiber_local_t;

/* A variable of the running fiber, or of the thread if it runs none. It starts as NULL. */
BALLAST_PER_THREAD void **ballast_fiber_local(ballast_fiber_local_t which);

#endif
