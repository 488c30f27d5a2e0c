#include "httpd/prober.h"

#include "core/lease.h"
#include "httpd/peers.h"
#include "httpd/probe.h"

#define MOST_RUNNING 1024
#define STACK_SIZE ((size_t)512 * 1024)
#define PROBER_SILENT_FOR apr_time_from_sec(5)
#define LONGEST_FIRST_DELAY apr_time_from_sec(2)

typedef struct job {
    ballast_probe_t probe;
    ballast_ref_t member;
    apr_time_t due;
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
    ballast_member_t *member = &ballast.board->members[job->member.slot];
    if (atomic_exchange(&job->judged, true)) {
        return;
    }
    apr_time_t now = ballast_now();
    ballast_roster_lock(roster, now);
    if (member->generation == job->member.generation &&
        strcmp(member->live.probe, job->probe.target) == 0) {
        apr_time_t next = job->due + member->live.probeinterval;
        member->health.next_probe = next > now ? next : now;
        ballast_health_note_probe(ballast.board, member, failure);
        ballast_queue_serve(roster, now);
    }
    ballast_roster_unlock(roster);
}

static const char no_answer[] = "it did not answer in time";

static void *run(void *data)
{
    job_t *job = data;
    const char *failure = ballast_probe_run(&job->probe);
    judge(job, failure && ballast_now() >= job->probe.deadline ? no_answer : failure);
    job->finished = true;
    return NULL;
}

static void discard(job_t *job)
{
    pthread_mutex_destroy(&job->probe.mutex);
    apr_pool_destroy(job->probe.pool);
}

static job_t *prepare(ballast_local_t *local, ballast_member_t *member,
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
    job->member = (ballast_ref_t){ballast_member_slot(ballast.board, member), member->generation};
    job->due = now - member->health.next_probe < member->live.probeinterval
                   ? member->health.next_probe
                   : now;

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

static job_t *collect_due(ballast_local_t *local, apr_time_t now)
{
    ballast_roster_t *roster = local->roster;
    job_t *due = NULL;
    int room = MOST_RUNNING - running_count;
    ballast_roster_lock(roster, now);
    for (int i = 0; room && i < roster->count; i++) {
        ballast_member_t *member = roster->members[i];
        const ballast_lanes_t *lanes;
        if (is_due(member, i, roster->count, now) && (lanes = ballast_peer_lanes(member))) {
            job_t *job = prepare(local, member, lanes, now);
            job->next = due;
            due = job;
            room--;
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
        running_count++;
    }
    pthread_attr_destroy(&attributes);
}

static void reap(apr_time_t now)
{
    for (job_t **link = &running, *job; (job = *link);) {
        if (job->finished) {
            *link = job->next;
            running_count--;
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

bool ballast_prober_step(void)
{
    apr_time_t now = ballast_now();
    bool needed = false;
    for (int i = 0; i < ballast.locals->nelts; i++) {
        needed |= APR_ARRAY_IDX(ballast.locals, i, ballast_local_t *)->has_probes;
    }
    if (!needed || !is_prober(now)) {
        ballast_prober_resign();
        return false;
    }
    reap(now);
    for (int i = 0; i < ballast.locals->nelts; i++) {
        ballast_local_t *local = APR_ARRAY_IDX(ballast.locals, i, ballast_local_t *);
        if (local->has_probes) {
            launch(collect_due(local, now));
        }
    }
    return true;
}

/* A probe that is resolving a name cannot be interrupted. It is reaped by a later call. */
void ballast_prober_resign(void)
{
    apr_uint32_t self = (apr_uint32_t)ballast.board->pid;
    if (ballast.board->header->prober == self) {
        atomic_compare_exchange_strong(&ballast.board->header->prober, &self, 0);
    }
    for (job_t *job = running; job; job = job->next) {
        job->judged = true;
        ballast_probe_interrupt(&job->probe);
    }
    for (int patience = 50; running && patience; patience--) {
        apr_sleep(apr_time_from_msec(10));
        reap(0);
    }
}
