#include "spawn/vacate.h"

#include "spawn/listener.h"

#include <signal.h>

#define LOOK_EVERY apr_time_from_msec(5)

bool ballast_place_vacate(ballast_place_t *place)
{
    if (place->phase == BALLAST_VACANT) {
        return true;
    }
    if (place->phase != BALLAST_ENDED && !ballast_has_exited(place->keeper)) {
        return false;
    }
    if (place->phase != BALLAST_ENDED) {
        pid_t group = place->process;
        if (group > 1) {
            kill(-group, SIGKILL);
        }
        ballast_listener_remove(place);
    }
    place->phase = BALLAST_VACANT;
    return true;
}

void ballast_yard_close(ballast_yard_t *yard, apr_interval_time_t patience)
{
    yard->closed = true;
    for (apr_uint32_t i = 0; i < yard->used; i++) {
        if (!ballast_place_vacate(&yard->places[i])) {
            ballast_place_dismiss(&yard->places[i]);
        }
    }
    for (apr_uint32_t i = 0; i < yard->used; i++) {
        for (; !ballast_place_vacate(&yard->places[i]) && patience > 0; patience -= LOOK_EVERY) {
            apr_sleep(LOOK_EVERY);
        }
    }
}
