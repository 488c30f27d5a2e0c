#include "spawn/yard.h"

#include "spawn/listener.h"

#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#define LOOK_EVERY apr_time_from_msec(5)

ballast_yard_t *ballast_yard_create(void)
{
    ballast_yard_t *yard =
        mmap(NULL, sizeof *yard, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (yard == MAP_FAILED || madvise(yard, sizeof *yard, MADV_DONTFORK) < 0) {
        return NULL;
    }
    return yard;
}

pid_t ballast_yard_fork(ballast_yard_t *yard)
{
    pid_t pid = madvise(yard, sizeof *yard, MADV_DOFORK) < 0 ? -1 : fork();
    if (pid != 0) {
        madvise(yard, sizeof *yard, MADV_DONTFORK);
    }
    return pid;
}

ballast_place_t *ballast_yard_claim(ballast_yard_t *yard)
{
    apr_uint32_t index = 0;
    while (index < yard->used && yard->places[index].phase != BALLAST_VACANT) {
        index++;
    }
    if (index == BALLAST_PLACES) {
        return NULL;
    }
    yard->used += index == yard->used;
    return memset(&yard->places[index], 0, sizeof *yard->places);
}

/* A keeper is no child of a later supervisor, so its id could have passed to another process. That
 * would ignore this signal. */
void ballast_place_dismiss(ballast_place_t *place)
{
    if (!atomic_exchange(&place->dismissed, true) && place->keeper > 0) {
        kill(place->keeper, SIGURG);
    }
}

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

void ballast_ring(int notes)
{
    send(notes, "", 1, MSG_DONTWAIT | MSG_NOSIGNAL);
}
