#include "spawn/policy.h"

#define STEADY_AFTER apr_time_from_sec(5)
#define FREE_STRIKES 2
#define FIRST_PAUSE apr_time_from_msec(100)
#define LONGEST_PAUSE apr_time_from_sec(30)

typedef struct {
    int all, ready, starting, failing, outdated, reliefs;
} census_t;

static census_t take_census(const ballast_process_t *processes, int count)
{
    census_t census = {0};
    for (const ballast_process_t *process = processes; process < processes + count; process++) {
        if (!process->retire) {
            census.all++;
            census.ready += process->phase == BALLAST_READY;
            census.starting += process->phase == BALLAST_STARTING;
            census.failing += process->phase == BALLAST_FAILING;
            census.outdated += process->outdated;
            census.reliefs += process->relieves;
        }
    }
    return census;
}

static void retire_one_outdated(ballast_process_t *processes, int count)
{
    for (int i = 0; i < count; i++) {
        if (processes[i].outdated && !processes[i].retire) {
            processes[i].retire = true;
            return;
        }
    }
}

static void roll(ballast_process_t *processes, int count)
{
    for (int i = 0; i < count; i++) {
        processes[i].retire = processes[i].outdated && processes[i].phase != BALLAST_READY;
        processes[i].relieves &= !processes[i].outdated;
    }
    for (int i = 0; i < count; i++) {
        if (processes[i].relieves && processes[i].phase == BALLAST_READY) {
            processes[i].relieves = false;
            retire_one_outdated(processes, count);
        }
    }
}

/* Those that do not serve go first, then the outdated, then the one that has idled longest. */
static bool goes_before(const ballast_process_t *one, const ballast_process_t *other)
{
    if ((one->phase == BALLAST_READY) != (other->phase == BALLAST_READY)) {
        return other->phase == BALLAST_READY;
    }
    return one->outdated != other->outdated ? one->outdated : one->last_used < other->last_used;
}

/* Returns whether there was one that had been unused since `moment`. */
static bool retire_one(ballast_process_t *processes, int count, apr_time_t moment, bool starting)
{
    ballast_process_t *first = NULL;
    for (ballast_process_t *process = processes; process < processes + count; process++) {
        if (!process->retire && !process->relieves && process->last_used <= moment &&
            (starting || process->phase != BALLAST_STARTING) &&
            (!first || goes_before(process, first))) {
            first = process;
        }
    }
    if (first) {
        first->retire = true;
    }
    return first != NULL;
}

static void shrink(const ballast_bounds_t *bounds, const ballast_demand_t *demand,
                   ballast_process_t *processes, int count)
{
    census_t census = take_census(processes, count);
    int size = census.all - census.reliefs;
    while (size > bounds->maxprocs && retire_one(processes, count, demand->now, true)) {
        size--;
    }
    size -= census.starting;
    while (size > bounds->minprocs && !demand->waiting &&
           retire_one(processes, count, demand->now - bounds->idle, false)) {
        size--;
    }
}

static apr_int64_t processes_for(const ballast_demand_t *demand)
{
    return demand->maxbusy > 0 ? (demand->waiting + demand->maxbusy - 1) / demand->maxbusy
                               : demand->waiting > 0;
}

ballast_orders_t ballast_decide(const ballast_bounds_t *bounds, const ballast_demand_t *demand,
                                ballast_process_t *processes, int count)
{
    roll(processes, count);
    if (!take_census(processes, count).outdated) {
        for (int i = 0; i < count; i++) {
            processes[i].relieves = false;
        }
    }
    shrink(bounds, demand, processes, count);

    census_t census = take_census(processes, count);
    apr_int64_t vacancies = 2 * bounds->maxprocs + 1 - count - demand->leaving;
    if (census.failing || vacancies <= 0) {
        return (ballast_orders_t){0};
    }
    int size = census.all - census.reliefs;
    apr_int64_t more = processes_for(demand) - (census.starting - census.reliefs);
    more = more > bounds->minprocs - size ? more : bounds->minprocs - size;
    more = more < bounds->maxprocs - size ? more : bounds->maxprocs - size;
    more = more < vacancies ? more : vacancies;
    more = more > 0 ? more : 0;
    return (ballast_orders_t){(int)more, census.outdated && !census.reliefs && more < vacancies,
                              size + more < bounds->maxprocs};
}

apr_interval_time_t ballast_pause_after(const ballast_run_t *run, int *strikes)
{
    bool good = run->proven && (run->clean || run->lifetime >= STEADY_AFTER);
    *strikes = good ? 0 : *strikes + 1;
    if (good || (run->was_serving && *strikes <= FREE_STRIKES)) {
        return 0;
    }
    apr_interval_time_t pause = FIRST_PAUSE << (*strikes < 16 ? *strikes - 1 : 15);
    return pause < LONGEST_PAUSE ? pause : LONGEST_PAUSE;
}
