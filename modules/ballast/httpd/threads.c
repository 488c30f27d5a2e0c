#include "httpd/threads.h"

#include <pthread.h>

#define STACK_SIZE ((size_t)512 * 1024)
#define IDLE_SECONDS 10

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t wanted = PTHREAD_COND_INITIALIZER;
static ballast_task_t *handed; /* each is promised to a thread that was idle */
static int idle;               /* and not promised one */

/* NULL when it is time to end. */
static ballast_task_t *await_task(void)
{
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += IDLE_SECONDS;
    pthread_mutex_lock(&mutex);
    idle++;
    while (!handed && pthread_cond_timedwait(&wanted, &mutex, &deadline) == 0) {
    }
    ballast_task_t *task = handed;
    handed = task ? task->next : NULL;
    idle -= !task;
    pthread_mutex_unlock(&mutex);
    return task;
}

static void *work(void *first)
{
    for (ballast_task_t *task = first; task; task = await_task()) {
        task->run(task);
    }
    return NULL;
}

static bool hand_to_idle_thread(ballast_task_t *task)
{
    pthread_mutex_lock(&mutex);
    bool found = idle > 0;
    if (found) {
        idle--;
        task->next = handed;
        handed = task;
        pthread_cond_signal(&wanted);
    }
    pthread_mutex_unlock(&mutex);
    return found;
}

bool ballast_task_start(ballast_task_t *task)
{
    if (hand_to_idle_thread(task)) {
        return true;
    }
    pthread_t thread;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_SIZE);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    bool started = pthread_create(&thread, &attributes, work, task) == 0;
    pthread_attr_destroy(&attributes);
    return started;
}
