#include "spawn/yard.h"

#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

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

void ballast_ring(int notes)
{
    send(notes, "", 1, MSG_DONTWAIT | MSG_NOSIGNAL);
}
