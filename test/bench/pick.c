/* The cost of one pick and its release, for each built-in method, in a small and in a large pool.
 * Prints "METHOD sticky|plain|split MEMBERS NANOSECONDS". */
#include "../unit/rig.h"

#include "core/text.h"

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#define IN_FLIGHT 8
#define PICKS 300000

static double nanoseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec * 1e9 + (double)now.tv_nsec;
}

/* Keys and routes are drawn at random, so that the large pool gets no help from the cache. */
static void run(ballast_claim_t *claims, int members, int picks)
{
    static apr_uint64_t draws;
    ballast_reservation_t reservations[IN_FLIGHT] = {{0}};
    for (int i = 0; i < picks + IN_FLIGHT; i++) {
        ballast_reservation_t *reservation = &reservations[i % IN_FLIGHT];
        if (reservation->lease) {
            rig_release(reservation, BALLAST_ANSWERED);
        }
        atomic_store_explicit(&rig.now, rig.now + 50, memory_order_relaxed);
        *reservation = rig_reservation(NULL);
        reservation->criteria.key = ballast_mix(++draws);
        if (claims) {
            reservation->criteria.session =
                (ballast_session_t){&claims[reservation->criteria.key % (apr_uint64_t)members], 1};
        }
        if (i < picks && ballast_acquire(reservation) != BALLAST_GRANTED) {
            abort();
        }
    }
}

typedef enum { PLAIN, STICKY, SPLIT, KINDS } kind_t;

static void measure(const ballast_lbmethod_t *method, kind_t kind, int members)
{
    static const char *const names[KINDS] = {"plain", "sticky", "split"};
    bool sticky = kind == STICKY;
    rig_start(members, method);
    ballast_claim_t *claims = apr_palloc(rig.pool, (apr_size_t)members * sizeof *claims);
    for (int i = 0; i < members; i++) {
        rig.plan.members[i].settings.loadfactor = 100 + i % 3 * 100;
        BALLAST_COPY(rig.plan.members[i].settings.group,
                     kind == SPLIT && i % 4 == 0 ? "canary" : "");
        claims[i] = (ballast_claim_t){rig.plan.members[i].url, "ID", "", true};
    }
    BALLAST_COPY(rig.plan.settings.split, kind == SPLIT ? "*:95,canary:5" : "");
    rig_reload();
    run(sticky ? claims : NULL, members, PICKS / 10);
    double start = nanoseconds();
    run(sticky ? claims : NULL, members, PICKS);
    printf("%s %s %d %.1f\n", method->name, names[kind], members, (nanoseconds() - start) / PICKS);
}

int main(void)
{
    const ballast_lbmethod_t *methods[] = {&ballast_byrequests, &ballast_bytraffic,
                                           &ballast_bybusyness, &ballast_least_load,
                                           &ballast_byhash};
    for (int i = 0; i < BALLAST_COUNT_OF(methods); i++) {
        for (kind_t kind = PLAIN; kind < KINDS; kind++) {
            measure(methods[i], kind, 16);
            measure(methods[i], kind, 4096);
        }
    }
    return 0;
}
