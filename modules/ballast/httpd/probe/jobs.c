#include "httpd/probe/jobs.h"

#include "core/health.h"
#include "core/queue.h"
#include "core/state.h"
#include "core/text.h"
#include "httpd/members/addresses.h"
#include "httpd/probe/probe.h"
#include "httpd/threads.h"

#include <errno.h>
#include <sys/epoll.h>

/* Waking for each reply would cost more than the probe. */
#define GATHER_FOR apr_time_from_msec(2)
#define EVENTS_AT_ONCE 256

/* A thread knows best why its probe is late, and has this long to say so. */
#define THREAD_GRACE apr_time_from_msec(100)

/* If this process dies, another probes the member this long after the deadline. */
#define ABANDONED_AFTER apr_time_from_msec(300)

struct ballast_job {
    ballast_task_t task; /* first, so that a task leads back here */
    ballast_probe_t probe;
    apr_time_t due, began;
    bool has_thread;
    atomic_bool judged, finished;
    ballast_job_t *next;
};

static ballast_job_t *running;
static int count;
static int poller = -1;

int ballast_jobs_count(void)
{
    return count;
}

/* Locks the roster. NULL if the member has gone, or is to be asked something else by now. */
static ballast_member_t *lock_member(const ballast_job_t *job, apr_time_t now)
{
    const ballast_probe_t *probe = &job->probe;
    ballast_member_t *member = &ballast.board->members[probe->ref.slot];
    ballast_roster_lock(probe->local->roster, now);
    return member->generation == probe->ref.generation &&
                   ballast_same_probe(&member->live, &probe->settings)
               ? member
               : NULL;
}

/* Whichever comes first gives the verdict: the probe's own end, or its deadline. */
static void judge(ballast_job_t *job, ballast_probe_result_t result, const char *why)
{
    if (atomic_exchange(&job->judged, true)) {
        return;
    }
    ballast_roster_t *roster = job->probe.local->roster;
    apr_time_t now = ballast_now();
    ballast_member_t *member = lock_member(job, now);
    if (member) {
        apr_time_t next = job->due + member->live.probeinterval;
        member->health.next_probe = next > now ? next : now;
        ballast_health_note_probe(roster, member, job->began, result, why);
        ballast_queue_serve(roster, now);
    }
    ballast_roster_unlock(roster);
}

static void judge_as_ended(ballast_job_t *job)
{
    const ballast_probe_t *probe = &job->probe;
    if (probe->result == BALLAST_PROBE_FAILED && probe->inconclusive) {
        job->judged = true;
    }
    judge(job, probe->result, probe->why);
}

/* This may take long, so it comes after the verdict. A member that fails may have moved. */
static void refresh_addresses(ballast_task_t *task)
{
    ballast_job_t *job = (ballast_job_t *)task;
    ballast_name_t name = ballast_probe_name(&job->probe);
    if (ballast_has_name(&job->probe.member) && job->probe.result == BALLAST_PROBE_FAILED) {
        ballast_addresses_doubt(&name);
    } else if (ballast_has_name(&job->probe.member)) {
        ballast_addresses_version(&name, true);
    }
    job->finished = true;
}

static void run_in_thread(ballast_task_t *task)
{
    ballast_job_t *job = (ballast_job_t *)task;
    ballast_probe_run(&job->probe);
    judge_as_ended(job);
    refresh_addresses(task);
}

/* Without a thread the job says nothing about its member, and is tried again later. */
static void hand_to_thread(ballast_job_t *job, void (*run)(ballast_task_t *task))
{
    job->has_thread = true;
    job->task.run = run;
    if (!ballast_task_start(&job->task)) {
        job->finished = true;
    }
}

static void end_polled(ballast_job_t *job)
{
    const ballast_probe_t *probe = &job->probe;
    ballast_name_t name = ballast_probe_name(probe);
    judge_as_ended(job);
    if (probe->socket >= 0) {
        epoll_ctl(poller, EPOLL_CTL_DEL, probe->socket, NULL);
    }
    if (ballast_has_name(&probe->member) &&
        (probe->result == BALLAST_PROBE_FAILED || ballast_lookup_is_due(&name))) {
        hand_to_thread(job, refresh_addresses);
    } else {
        job->finished = true;
    }
}

/* A probe that moves on to another address has a new socket. */
static void advance(ballast_job_t *job)
{
    ballast_probe_t *probe = &job->probe;
    struct epoll_event event = {(uint32_t)ballast_probe_advance(probe), {.ptr = job}};
    if (!event.events) {
        end_polled(job);
        return;
    }
    event.events |= EPOLLONESHOT;
    if (epoll_ctl(poller, EPOLL_CTL_MOD, probe->socket, &event) < 0 &&
        epoll_ctl(poller, EPOLL_CTL_ADD, probe->socket, &event) < 0) {
        job->judged = job->finished = true;
    }
}

ballast_job_t *ballast_job_prepare(ballast_local_balancer_t *local, ballast_member_t *member,
                                   const proxy_worker_shared *pattern, ballast_job_t *others)
{
    apr_time_t now = ballast_now();
    apr_pool_t *pool = ballast_brief_pool_create();
    ballast_job_t *job = apr_pcalloc(pool, sizeof *job);
    job->probe.pool = pool;
    job->probe.local = local;
    job->probe.ref =
        (ballast_ref_t){ballast_member_slot(ballast.board, member), member->generation};
    job->probe.member = *pattern;
    job->probe.settings = member->live;
    job->probe.name = BALLAST_DUP(pool, member->origin.name);
    job->probe.deadline = now + member->live.probetimeout;
    job->began = now;
    job->due = now - member->health.next_probe < member->live.probeinterval
                   ? member->health.next_probe
                   : now;
    job->next = others;
    member->health.next_probe = job->probe.deadline + ABANDONED_AFTER;
    count++;
    local->probes_running++;
    return job;
}

void ballast_jobs_start(ballast_job_t *jobs)
{
    poller = poller < 0 ? epoll_create1(EPOLL_CLOEXEC) : poller;
    for (ballast_job_t *job = jobs; job; job = jobs) {
        jobs = job->next;
        job->next = running;
        running = job;
        ballast_probe_init(&job->probe);
        if (ballast_probe_blocks(&job->probe)) {
            hand_to_thread(job, run_in_thread);
        } else {
            advance(job);
        }
    }
}

static void expire(ballast_job_t *job)
{
    if (job->has_thread) {
        judge(job, BALLAST_PROBE_FAILED, "it did not answer in time");
        ballast_probe_interrupt(&job->probe);
    } else {
        job->probe.result = BALLAST_PROBE_FAILED;
        job->probe.why = ballast_probe_lateness(&job->probe);
        end_polled(job);
    }
}

/* Frees the jobs that have finished, and ends those whose deadline came before `now`. */
static void reap(apr_time_t now)
{
    for (ballast_job_t **link = &running, *job; (job = *link);) {
        if (!job->finished && !job->judged &&
            now >= job->probe.deadline + (job->has_thread ? THREAD_GRACE : 0)) {
            expire(job);
        }
        if (!job->finished) {
            link = &job->next;
            continue;
        }
        *link = job->next;
        count--;
        job->probe.local->probes_running--;
        ballast_probe_destroy(&job->probe);
        apr_pool_destroy(job->probe.pool);
    }
}

/* Returns how many sockets were ready. */
static int advance_ready(apr_interval_time_t patience)
{
    struct epoll_event events[EVENTS_AT_ONCE];
    int ready = epoll_wait(poller, events, EVENTS_AT_ONCE, (int)apr_time_as_msec(patience + 999));
    if (ready < 0) {
        apr_sleep(patience);
    }
    for (int i = 0; i < ready; i++) {
        advance(events[i].data.ptr);
    }
    return ready;
}

void ballast_jobs_drive(apr_interval_time_t span)
{
    apr_time_t now = ballast_now();
    for (apr_time_t end = now + span; now < end; now = ballast_now()) {
        int ready = advance_ready(end - now);
        if (ready > 0 && ready < EVENTS_AT_ONCE) {
            apr_sleep(GATHER_FOR);
        }
    }

    /* A reply that has come counts, however late this thread is to look. */
    while (advance_ready(0) == EVENTS_AT_ONCE) {
    }
    reap(now);
}

/* A job that is looking up a name cannot be interrupted, and is left behind. */
void ballast_jobs_abort(void)
{
    for (ballast_job_t *job = running; job; job = job->next) {
        if (!atomic_exchange(&job->judged, true)) {
            ballast_member_t *member = lock_member(job, ballast_now());
            if (member) {
                member->health.next_probe = job->due;
            }
            ballast_roster_unlock(job->probe.local->roster);
        }
        ballast_probe_interrupt(&job->probe);
        if (!job->has_thread) {
            job->finished = true;
        }
    }
    reap(0);
    for (int patience = 50; running && patience; patience--) {
        apr_sleep(apr_time_from_msec(10));
        reap(0);
    }
}
