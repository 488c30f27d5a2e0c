#include "httpd/async/listener.h"

#include "async/alarm.h"
#include "httpd/runtime.h"

#include <ap_mpm.h>
#include <pthread.h>

/* The thread may take a while to become idle, so the listener is woken at doubling intervals. */
#define FIRST_PAUSE apr_time_from_msec(1)
#define LAST_PAUSE apr_time_from_sec(1)

static ballast_strand_t *waker;
static atomic_bool is_asked;

static void do_nothing(void *unused)
{
    (void)unused;
}

static bool step(void *unused)
{
    static apr_interval_time_t pause;
    (void)unused;

    /* Only a timer that is already due is sure to wake it. */
    ap_mpm_register_timed_callback(-LAST_PAUSE, do_nothing, NULL);
    pause = atomic_exchange(&is_asked, false) ? FIRST_PAUSE : 2 * pause;
    if (pause && pause <= LAST_PAUSE) {
        ballast_alarm_set(waker, ballast_now() + pause);
    } else {
        pause = 0;
    }
    return true;
}

static void prepare(void)
{
    ap_version_t version;
    ap_get_server_revision(&version);
    if (version.patch <= 52 && (waker = ballast_strand_create(step, NULL))) {
        ballast_strand_park(waker);
    }
}

void ballast_listener_wake_soon(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, prepare);
    if (waker) {
        is_asked = true;
        ballast_strand_wake(waker);
    }
}
