#include "httpd/probe/prober.h"

#include "core/health.h"
#include "core/lease.h"
#include "httpd/members/lanes.h"
#include "httpd/members/members.h"
#include "httpd/probe/probe.h"

#include <sys/resource.h>

/* Members that hang hold their threads for the whole timeout. So a quarter of the threads is kept
 * for members that passed their last probe, and for balancers with fewer than FAIR_SHARE running.
 * A balancer can always run LEAST_SHARE. */
#define MOST_RUNNING 1024
#define FAIR_SHARE 16
#define LEAST_SHARE 2

#define STACK_SIZE ((size_t)512 * 1024)
#define PROBER_SILENT_FOR apr_time_from_sec(5)
#define LONGEST_FIRST_DELAY apr_time_from_sec(2)

/* A child that leaves stays for a member that is down only if its last verdict is this old. */
#define FAILURE_IS_CURRENT_FOR apr_time_from_sec(10)

typedef struct job {
    ballast_probe_t probe;
    apr_time_t due, began;
    bool is_dispensable; /* a child that is leaving need not stay for its verdict */
    pthread_t thread;
    atomic_bool judged, finished;
    struct job *next;
} job_t;

/* Only the tick thread touches these. */
static job_t *running;
static int running_count;

/* Whichever comes first gives the verdict: the probe's own end, or its deadline. */
static void judge(job_t *job, const char *failure)
{
    ballast_roster_t *roster = job->probe.local->roster;
    ballast_member_t *member = &ballast.board->members[job->probe.ref.slot];
    if (atomic_exchange(&job->judged, true)) {
        return;
    }
    apr_time_t now = ballast_now();
    ballast_roster_lock(roster, now);
    if (member->generation == job->probe.ref.generation &&
        strcmp(member->live.probe, job->probe.target) == 0) {
        apr_time_t next = job->due + member->live.probeinterval;
        member->health.next_probe = next > now ? next : now;
        ballast_health_note_probe(roster, member, job->began, failure);
        ballast_queue_serve(roster, now);
    }
    ballast_roster_unlock(roster);
}

static const char no_answer[] = "it did not answer in time";

static void *run(void *data)
{
    job_t *job = data;
    const char *failure = ballast_probe_run(&job->probe);
    if (failure && job->probe.inconclusive) {
        job->judged = true;
    }
    judge(job, failure && ballast_now() >= job->probe.deadline ? no_answer : failure);
    ballast_probe_refresh_addresses(&job->probe, failure != NULL);
    job->finished = true;
    return NULL;
}

static void discard(job_t *job)
{
    running_count--;
    job->probe.local->probes_running--;
    pthread_mutex_destroy(&job->probe.mutex);
    apr_pool_destroy(job->probe.pool);
}

static job_t *prepare(ballast_local_balancer_t *local, ballast_member_t *member,
                      const ballast_lanes_t *lanes, apr_time_t now)
{
    apr_pool_t *pool = ballast_pool_create();
    job_t *job = apr_pcalloc(pool, sizeof *job);
    job->probe.pool = pool;
    job->probe.local = local;
    job->probe.member = *lanes->pattern;
    job->probe.target = apr_pstrdup(pool, member->live.probe);
    job->probe.deadline = now + member->live.probetimeout;
    pthread_mutex_init(&job->probe.mutex, NULL);
    job->began = now;
    job->is_dispensable =
        member->health.probe_failed && now - member->health.last_probe < FAILURE_IS_CURRENT_FOR;
    job->probe.ref =
        (ballast_ref_t){ballast_member_slot(ballast.board, member), member->generation};
    job->due = now - member->health.next_probe < member->live.probeinterval
                   ? member->health.next_probe
                   : now;

    running_count++;
    local->probes_running++;

    /* In case this child dies before the verdict sets the real time. */
    member->health.next_probe = job->probe.deadline + 10 * BALLAST_PROBER_EVERY;
    return job;
}

/* Members' first probes are spread out, and keep that spacing. */
static bool is_due(ballast_member_t *member, int index, int count, apr_time_t now)
{
    const ballast_member_settings_t *live = &member->live;
    if (!*live->probe || live->stopped || member->presence != BALLAST_PRESENT) {
        return false;
    }
    if (!member->health.next_probe) {
        apr_interval_time_t span =
            live->probeinterval < LONGEST_FIRST_DELAY ? live->probeinterval : LONGEST_FIRST_DELAY;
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

static bool has_thread_for(const ballast_local_balancer_t *local, const ballast_member_t *member)
{
    const ballast_health_t *health = &member->health;
    bool passes = member->counters.probespassed && !health->probe_failed && !health->probe_dissent;
    int eighths = passes ? 7 : 6;
    eighths = local->probes_running < FAIR_SHARE ? 8 : eighths;
    return running_count < most_running() * eighths / 8 || local->probes_running < LEAST_SHARE;
}

/* Each round begins with the first member that the last one had no thread for. */
static job_t *collect_due(ballast_local_balancer_t *local, apr_time_t now)
{
    ballast_roster_t *roster = local->roster;
    job_t *due = NULL;
    bool passed_over = false;
    ballast_roster_lock(roster, now);
    apr_uint32_t first = roster->balancer->next_to_probe;
    for (int step = 0; step < roster->count; step++) {
        int i = (int)((first + (apr_uint32_t)step) % (apr_uint32_t)roster->count);
        ballast_member_t *member = roster->members[i];
        const ballast_lanes_t *lanes;
        if (!is_due(member, i, roster->count, now) || !(lanes = ballast_member_lanes(member))) {
            continue;
        }
        if (has_thread_for(local, member)) {
            job_t *job = prepare(local, member, lanes, now);
            job->next = due;
            due = job;
        } else if (!passed_over) {
            passed_over = true;
            roster->balancer->next_to_probe = (apr_uint32_t)i;
        }
    }
    ballast_roster_unlock(roster);
    return due;
}

/* A probe that cannot start says nothing about its member, and is tried again later. */
static void launch(job_t *jobs)
{
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_SIZE);
    for (job_t *job = jobs; job; job = jobs) {
        jobs = job->next;
        if (pthread_create(&job->thread, &attributes, run, job) != 0) {
            discard(job);
            continue;
        }
        job->next = running;
        running = job;
    }
    pthread_attr_destroy(&attributes);
}

static void reap(apr_time_t now)
{
    for (job_t **link = &running, *job; (job = *link);) {
        if (job->finished) {
            *link = job->next;
            pthread_join(job->thread, NULL);
            discard(job);
            continue;
        }
        if (now >= job->probe.deadline && !job->judged) {
            judge(job, no_answer);
            ballast_probe_interrupt(&job->probe);
        }
        link = &job->next;
    }
}

static bool is_prober(apr_time_t now)
{
    ballast_header_t *header = ballast.board->header;
    apr_uint32_t self = (apr_uint32_t)ballast.board->pid;
    apr_uint32_t holder = header->prober;
    if (header->configuration != ballast.board->configuration || header->superseded) {
        return false;
    }
    if (holder != self && ((holder && now - header->prober_seen < PROBER_SILENT_FOR) ||
                           !atomic_compare_exchange_strong(&header->prober, &holder, self))) {
        return false;
    }
    header->prober_seen = now;
    return true;
}

static void resign(void)
{
    apr_uint32_t self = (apr_uint32_t)ballast.board->pid;
    if (ballast.board->header->prober == self) {
        atomic_compare_exchange_strong(&ballast.board->header->prober, &self, 0);
    }
}

static bool awaits_verdicts(void)
{
    const job_t *job = running;
    while (job && (job->judged || job->is_dispensable)) {
        job = job->next;
    }
    return job != NULL;
}

bool ballast_prober_step(bool may_start)
{
    static unsigned round;
    apr_time_t now = ballast_now();
    int count = ballast.locals->nelts;
    bool needed = false;
    for (int i = 0; i < count; i++) {
        needed |= APR_ARRAY_IDX(ballast.locals, i, ballast_local_balancer_t *)->has_probes;
    }
    reap(now);
    if (!may_start || !needed || !is_prober(now)) {
        resign();
        return awaits_verdicts();
    }

    /* The balancers take turns to be first in line for threads. */
    round++;
    for (int i = 0; i < count; i++) {
        int turn = (int)((round + (unsigned)i) % (unsigned)count);
        ballast_local_balancer_t *local =
            APR_ARRAY_IDX(ballast.locals, turn, ballast_local_balancer_t *);
        if (local->has_probes) {
            launch(collect_due(local, now));
        }
    }
    return true;
}

/* A probe that is resolving a name cannot be interrupted, and is left behind. */
void ballast_prober_abort(void)
{
    resign();
    for (job_t *job = running; job; job = job->next) {
        job->judged = true;
        ballast_probe_interrupt(&job->probe);
    }
    for (int patience = 50; running && patience; patience--) {
        apr_sleep(apr_time_from_msec(10));
        reap(0);
    }
}
