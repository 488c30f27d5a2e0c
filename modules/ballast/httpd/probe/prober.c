#include "httpd/probe/prober.h"

#include "httpd/members/members.h"
#include "httpd/probe/jobs.h"
#include "httpd/role.h"

#include <sys/resource.h>

/* Members that hang hold their sockets for the whole timeout. So a quarter of the sockets is kept
 * for members that passed their last probe, and for balancers with fewer than FAIR_SHARE running.
 * A balancer can always run LEAST_SHARE. */
#define MOST_RUNNING 1024
#define FAIR_SHARE 16
#define LEAST_SHARE 2

#define STEP apr_time_from_msec(20)

/* Looking through a large pool costs as much as the probes. So a balancer is looked at only this
 * many times in its shortest interval, but at least every LONGEST_PAUSE. */
#define LOOKS_PER_INTERVAL 20
#define LONGEST_PAUSE apr_time_from_msec(100)

#define LONGEST_FIRST_DELAY apr_time_from_sec(2)

/* Members' first probes are spread out, and keep that spacing. One that waits for its first pass
 * has it sooner. */
static bool is_due(ballast_member_t *member, int index, int count, apr_time_t now)
{
    const ballast_member_settings_t *live = &member->live;
    if (!*live->probe || live->stopped || member->presence != BALLAST_PRESENT) {
        return false;
    }
    if (!member->health.next_probe) {
        apr_interval_time_t span =
            live->probeinterval < LONGEST_FIRST_DELAY ? live->probeinterval : LONGEST_FIRST_DELAY;
        span /= member->health.untested ? 10 : 1;
        member->health.next_probe = now + span * index / (count > 100 ? count : 100);
    }
    return now >= member->health.next_probe;
}

/* Each probe needs a descriptor, and requests must have theirs. */
static int most_running(void)
{
    static int most;
    struct rlimit files;
    if (!most) {
        bool few = getrlimit(RLIMIT_NOFILE, &files) == 0 && files.rlim_cur / 2 < MOST_RUNNING;
        most = few ? (int)files.rlim_cur / 2 : MOST_RUNNING;
    }
    return most;
}

static bool has_room_for(const ballast_local_balancer_t *local, const ballast_member_t *member)
{
    const ballast_health_t *health = &member->health;
    bool passes = member->counters.probespassed && !health->probe_failed && !health->probe_dissent;
    int eighths = passes ? 7 : 6;
    eighths = local->probes_running < FAIR_SHARE ? 8 : eighths;
    return ballast_jobs_count() < most_running() * eighths / 8 ||
           local->probes_running < LEAST_SHARE;
}

/* Each round begins with the first member that the last one had no room for. */
static ballast_job_t *collect_due(ballast_local_balancer_t *local, apr_time_t now)
{
    ballast_roster_t *roster = local->roster;
    ballast_job_t *due = NULL;
    bool passed_over = false;
    apr_interval_time_t pause = LONGEST_PAUSE;
    ballast_roster_lock(roster, now);
    apr_uint32_t first = roster->balancer->next_to_probe;
    for (int step = 0; step < roster->count; step++) {
        int i = (int)((first + (apr_uint32_t)step) % (apr_uint32_t)roster->count);
        ballast_member_t *member = roster->members[i];
        apr_interval_time_t own_pause = member->live.probeinterval / LOOKS_PER_INTERVAL;
        pause = own_pause < pause ? own_pause : pause;
        const proxy_worker_shared *pattern;
        if (!is_due(member, i, roster->count, now) || !(pattern = ballast_member_pattern(member))) {
            continue;
        }
        if (has_room_for(local, member)) {
            due = ballast_job_prepare(local, member, pattern, due);
        } else if (!passed_over) {
            passed_over = true;
            roster->balancer->next_to_probe = (apr_uint32_t)i;
        }
    }
    ballast_roster_unlock(roster);
    local->next_probe_look = now + pause;
    return due;
}

bool ballast_has_probes(void)
{
    bool found = false;
    for (int i = 0; !found && i < ballast.locals->nelts; i++) {
        found = APR_ARRAY_IDX(ballast.locals, i, ballast_local_balancer_t *)->has_probes;
    }
    return found;
}

/* The balancers take turns to be first in line. */
static void start_due_probes(apr_time_t now)
{
    static int first;
    int count = ballast.locals->nelts;
    first = (first + 1) % count;
    for (int i = 0; i < count; i++) {
        ballast_local_balancer_t *local =
            APR_ARRAY_IDX(ballast.locals, (first + i) % count, ballast_local_balancer_t *);
        if (local->has_probes && now >= local->next_probe_look) {
            ballast_jobs_start(collect_due(local, now));
        }
    }
}

bool ballast_prober_step(bool insists)
{
    apr_time_t now = ballast_now();
    bool in_role = ballast_has_probes() && ballast_role_hold(BALLAST_PROBER, insists);
    if (in_role) {
        start_due_probes(now);
    } else {
        ballast_role_give_up(BALLAST_PROBER);
    }
    if (!in_role && !ballast_jobs_count()) {
        return false;
    }
    ballast_jobs_drive(STEP);
    return true;
}

void ballast_prober_resign(void)
{
    ballast_jobs_abort();
    ballast_role_give_up(BALLAST_PROBER);
}
