#include "httpd/members/members.h"

#include "core/queue.h"
#include "core/ruling.h"
#include "core/text.h"
#include "httpd/members/defaults.h"
#include "httpd/members/extension.h"
#include "httpd/mod_proxy/mirror.h"
#include "httpd/mod_proxy/parameters.h"
#include "httpd/mod_proxy/settings.h"

/* Making a local member takes microseconds under the balancer's lock. So a large change is adopted
 * a few at a time, and a member that a request needs sooner is adopted then. */
#define ADOPTED_AT_ONCE 8
#define PAUSE_BETWEEN_BATCHES 400 /* microseconds */

/* For a member that this configuration does not have. Requests may still use a former one. */
typedef struct own_pattern {
    apr_uint64_t origin; /* from digest_of() */
    struct own_pattern *former;
    proxy_worker_shared shared;
} own_pattern_t;

struct ballast_local_member {
    ballast_ref_t ref;
    proxy_worker *worker;
    own_pattern_t *own_pattern; /* or NULL */
    proxy_worker *stand_in;     /* made when a foreign method first needs it */
    ballast_lanes_t lanes;
    bool was_checked; /* by mod_proxy_hcheck, perhaps */
    bool seen;        /* in the roster that is being followed */
};

typedef struct {
    ballast_word_t generation;   /* set last, as a lease's holder reads it with no lock */
    ballast_local_member_t *own; /* dangling unless the generation is the member's */
} slot_t;

static slot_t *slots;

/* Other modules walk a balancer's workers with no lock, so an entry is never freed or moved. A
 * member that leaves is replaced by this, which none of them checks, counts or matches.
 * mod_proxy_hcheck may be halfway into a check, and crashes unless the name is a valid URL. */
static proxy_worker *tombstone;

/* Workers of members that left, linked through `context`. */
static proxy_worker *spare_workers;
static pthread_mutex_t spare_workers_mutex = PTHREAD_MUTEX_INITIALIZER;

static ballast_local_member_t *local_member_of(const ballast_member_t *member)
{
    const slot_t *slot = &slots[ballast_member_slot(ballast.board, member)];
    return slot->generation == member->generation ? slot->own : NULL;
}

static proxy_worker *new_worker(void)
{
    pthread_mutex_lock(&spare_workers_mutex);
    proxy_worker *worker = spare_workers;
    spare_workers = worker ? worker->context : NULL;
    pthread_mutex_unlock(&spare_workers_mutex);
    return worker ? worker : ap_malloc(ballast_proxy_sizes.worker);
}

/* mod_proxy_hcheck caches by a worker's address, which it must therefore never see again. */
static void retire_worker(proxy_worker *worker, bool was_checked)
{
    worker->s = tombstone->s;
    if (!was_checked) {
        pthread_mutex_lock(&spare_workers_mutex);
        worker->context = spare_workers;
        spare_workers = worker;
        pthread_mutex_unlock(&spare_workers_mutex);
    }
}

static void list_worker(ballast_local_balancer_t *local, ballast_local_member_t *own, int index)
{
    apr_array_header_t *workers = local->workers;
    slots[own->ref.slot].own = own;
    slots[own->ref.slot].generation = own->ref.generation;
    local->members[index] = own;
    __atomic_store_n(&APR_ARRAY_IDX(workers, index, proxy_worker *), own->worker, __ATOMIC_RELEASE);
    if (index >= workers->nelts) {
        __atomic_store_n(&workers->nelts, index + 1, __ATOMIC_RELEASE);
    }
}

static apr_status_t free_lists(void *data)
{
    ballast_local_balancer_t *local = data;
    free(local->workers->elts);
    free(local->members);
    return APR_SUCCESS;
}

/* The lists cannot move once other threads walk them. Unused room is never touched. */
static void reserve_lists(ballast_local_balancer_t *local)
{
    apr_array_header_t *workers = local->workers;
    workers->nalloc = workers->nelts + 2 * BALLAST_MAX_ADDED;
    workers->nelts = 0;
    workers->elts = ap_malloc((apr_size_t)workers->nalloc * sizeof(void *));
    local->members = ap_malloc((apr_size_t)workers->nalloc * sizeof(void *));
    apr_pool_cleanup_register(ballast.pool, local, free_lists, apr_pool_cleanup_null);
}

static void prepare_member(apr_pool_t *scratch, ballast_local_balancer_t *local,
                           const ballast_member_plan_t *plan)
{
    ballast_parsed_t *parsed = apr_hash_get(local->configured, plan->url, APR_HASH_KEY_STRING);
    proxy_worker_shared *pattern = parsed->worker->s;
    ballast_worker_complete(scratch, pattern, local->server);

    ballast_extension_t *extension = ballast_extension_at(plan->ref.slot);
    ballast_balancer_lock(ballast.board, local->roster->balancer);
    if (extension->generation == plan->ref.generation) {
        ballast_extension_renew(extension, pattern);
    } else {
        ballast_extension_start(extension, plan->ref.generation, pattern);
    }
    ballast_roster_unlock(local->roster);
}

void ballast_members_prepare(apr_pool_t *scratch)
{
    tombstone =
        ballast_dummy_worker(ballast.pool, "removed://invalid",
                             PROXY_WORKER_STOPPED | PROXY_WORKER_DISABLED | PROXY_WORKER_HOT_SPARE);
    slots = apr_pcalloc(ballast.pool, ballast.board->capacity.members * sizeof *slots);
    for (int i = 0; i < ballast.locals->nelts; i++) {
        ballast_local_balancer_t *local =
            APR_ARRAY_IDX(ballast.locals, i, ballast_local_balancer_t *);
        for (int j = 0; j < local->plan.member_count; j++) {
            prepare_member(scratch, local, &local->plan.members[j]);
        }
        reserve_lists(local);
    }
    ballast_extensions_forget_checks();
}

/* Of all that a member's connections depend on and that can change without a reload. */
static apr_uint64_t digest_of(const ballast_member_t *member)
{
    char name[BALLAST_HOST_SIZE];
    BALLAST_COPY(name, member->origin.name);
    return ballast_hash(name) + member->origin.discovery + member->origin.untrusted;
}

/* Under an MPM without threads mod_proxy has zeroed `hmax`, and max= means nothing. */
static int most_lanes(const proxy_worker_shared *pattern, const ballast_connection_t *connection)
{
    return pattern->hmax && connection->max > 0 ? (int)connection->max : 0;
}

/* A member that a newer configuration brought is known to this older child only through its mirror.
 */
static own_pattern_t *make_pattern(const ballast_local_balancer_t *local,
                                   const ballast_member_t *member,
                                   const ballast_extension_t *extension,
                                   const ballast_connection_t *connection)
{
    own_pattern_t *pattern = ap_calloc(1, BALLAST_SIZE_WITH_SHARED(own_pattern_t));
    pattern->origin = digest_of(member);
    if (extension->generation == member->generation &&
        extension->configuration > ballast.board->configuration) {
        ballast_copy_shared(&pattern->shared, &extension->shared);
        return pattern;
    }
    apr_pool_t *pool = ballast_pool_create();
    proxy_worker *worker;
    if (ballast_worker_define(pool, member->url, ballast_proxy_conf(local->server), &worker)) {
        free(pattern);
        pattern = NULL;
    } else {
        /* mod_proxy must not log, as the balancer's lock is held. */
        server_rec quiet = *local->server;
        quiet.log = (struct ap_logconf){.level = APLOG_EMERG};
        ballast_copy_shared(&pattern->shared, worker->s);
        ballast_write_connection(connection, &pattern->shared);
        ballast_worker_complete(pool, &pattern->shared, &quiet);
    }
    apr_pool_destroy(pool);
    return pattern;
}

static ballast_local_member_t *adopt(const ballast_local_balancer_t *local,
                                     const ballast_member_t *member)
{
    ballast_ref_t ref = {ballast_member_slot(ballast.board, member), member->generation};
    ballast_extension_t *extension = ballast_extension_at(ref.slot);
    proxy_balancer *balancer = local->own_view->balancer;
    const ballast_parsed_t *parsed =
        apr_hash_get(local->configured, member->url, APR_HASH_KEY_STRING);
    ballast_connection_t connection =
        ballast_connection_of(local, member->url, member->source, &member->origin);
    own_pattern_t *made = parsed ? NULL : make_pattern(local, member, extension, &connection);
    ap_conf_vector_t *section = parsed ? parsed->worker->section_config : balancer->section_config;
    if (!parsed && !made) {
        return NULL;
    }
    const proxy_worker_shared *pattern = parsed ? parsed->worker->s : &made->shared;
    if (extension->generation != ref.generation) {
        ballast_extension_start(extension, ref.generation, pattern);
    } else if (extension->configuration < ballast.board->configuration) {
        ballast_extension_renew(extension, pattern);
    }
    ballast_local_member_t *own = ap_calloc(1, sizeof *own);
    own->ref = ref;
    own->own_pattern = made;
    own->worker = new_worker();
    *own->worker = (proxy_worker){.hash = pattern->hash,
                                  .s = &extension->shared,
                                  .balancer = balancer,
                                  .section_config = section};
    memset(own->worker + 1, 0, ballast_proxy_sizes.worker - sizeof *own->worker);
    ballast_lanes_init(&own->lanes, pattern, section, most_lanes(pattern, &connection));
    return own;
}

/* Another source brings other parameters, and another name needs other TLS connections. */
static void follow_origin(const ballast_local_balancer_t *local, const ballast_member_t *member,
                          ballast_local_member_t *own)
{
    if (!own->own_pattern || member->presence != BALLAST_PRESENT ||
        own->own_pattern->origin == digest_of(member)) {
        return;
    }
    ballast_connection_t connection =
        ballast_connection_of(local, member->url, member->source, &member->origin);
    own_pattern_t *made =
        make_pattern(local, member, ballast_extension_at(own->ref.slot), &connection);
    if (made) {
        made->former = own->own_pattern;
        own->own_pattern = made;
        ballast_lanes_renew(&own->lanes, &made->shared, most_lanes(&made->shared, &connection));
    }
}

static void free_patterns(own_pattern_t *pattern)
{
    for (own_pattern_t *former; pattern; pattern = former) {
        former = pattern->former;
        free(pattern);
    }
}

static void drop_unseen(ballast_local_balancer_t *local)
{
    apr_array_header_t *workers = local->workers;
    int count = 0;
    for (int i = 0; i < workers->nelts; i++) {
        ballast_local_member_t *own = local->members[i];
        if (own && own->seen) {
            own->seen = false;
            count = i + 1;
        } else if (own) {
            __atomic_store_n(&APR_ARRAY_IDX(workers, i, proxy_worker *), tombstone,
                             __ATOMIC_RELEASE);
            local->members[i] = NULL;
            retire_worker(own->worker, own->was_checked || own->worker->s->method != NONE);
            ballast_lanes_destroy(&own->lanes);
            free_patterns(own->own_pattern);
            free(own->stand_in);
            free(own);
        }
    }

    /* A walker that is already past the new end meets only tombstones there. */
    __atomic_store_n(&workers->nelts, count, __ATOMIC_RELEASE);
}

static void update_mirror(ballast_member_t *member, ballast_local_member_t *own)
{
    ballast_extension_t *extension = ballast_extension_at(own->ref.slot);
    if (extension->revision != member->revision) {
        extension->revision = member->revision;
        ballast_show_member(&member->live, &extension->shared);
        ballast_extension_exchange(member, extension);
    }
    own->was_checked |= extension->shared.method != NONE;
}

/* Adopts the member if need be. Needs the roster's lock. NULL if it cannot be adopted. */
static ballast_local_member_t *require(ballast_local_balancer_t *local, ballast_member_t *member)
{
    ballast_local_member_t *own = local_member_of(member);
    if (own) {
        return own;
    }
    while (local->vacant < local->workers->nelts && local->members[local->vacant]) {
        local->vacant++;
    }
    if (local->vacant < local->workers->nalloc && (own = adopt(local, member))) {
        update_mirror(member, own);
        list_worker(local, own, local->vacant);
        local->has_ttl |= own->lanes.pattern->ttl != 0;
    }
    return own;
}

/* Returns whether all have been adopted. A configured member is ready made, and does not count. */
static bool adopt_some(ballast_local_balancer_t *local)
{
    const ballast_roster_t *roster = local->roster;
    for (int made = 0; local->adopted < roster->count && made < ADOPTED_AT_ONCE; local->adopted++) {
        ballast_member_t *member = roster->members[local->adopted];
        made += !local_member_of(member) && member->source != BALLAST_SOURCE_CONFIG;
        require(local, member);
    }
    if (local->adopted < roster->count) {
        return false;
    }
    local->followed = roster->members_epoch;
    return true;
}

static ballast_local_balancer_t *local_of(const ballast_balancer_t *balancer)
{
    return ballast_local_at(
        (ballast_ref_t){ballast_balancer_slot(ballast.board, balancer), balancer->generation});
}

void ballast_members_follow(ballast_roster_t *roster)
{
    ballast_local_balancer_t *local = local_of(roster->balancer);
    if (!local) {
        return;
    }
    bool has_checks = false;
    bool has_probes = false;
    bool has_ttl = local->is_async;
    for (int i = 0; i < roster->count; i++) {
        ballast_member_t *member = roster->members[i];
        ballast_local_member_t *own = local_member_of(member);
        if (own) {
            own->seen = true;
            follow_origin(local, member, own);
            update_mirror(member, own);
            has_ttl |= own->lanes.pattern->ttl != 0;
        }
        has_checks |= strcmp(member->live.hcmethod, "NONE") != 0;
        has_probes |= *member->live.probe != '\0';
    }
    local->has_checks = has_checks;
    local->has_probes = has_probes;
    local->has_ttl = has_ttl;
    drop_unseen(local);
    local->vacant = local->adopted = 0;
    adopt_some(local);
}

ballast_lanes_t *ballast_member_lanes(ballast_local_balancer_t *local, ballast_member_t *member)
{
    ballast_local_member_t *own = local_member_of(member);
    if (!own) {
        ballast_roster_lock(local->roster, ballast_now());
        own = require(local, member);
        ballast_roster_unlock(local->roster);
    }
    return own ? &own->lanes : NULL;
}

const proxy_worker_shared *ballast_member_pattern(const ballast_member_t *member)
{
    const ballast_local_member_t *own = local_member_of(member);
    return own ? own->lanes.pattern : NULL;
}

void ballast_members_exchange(ballast_local_balancer_t *local, bool counters)
{
    ballast_roster_t *roster = local->roster;
    apr_time_t now = ballast_now();
    ballast_roster_lock(roster, now);
    for (int i = 0; i < roster->count; i++) {
        ballast_member_t *member = roster->members[i];
        const ballast_local_member_t *own = local_member_of(member);
        if (own) {
            ballast_extension_exchange(member, ballast_extension_at(own->ref.slot));
        }
        if (own && counters) {
            ballast_show_counters(member, own->worker->s);
        }
    }
    ballast_queue_serve(roster, now);
    ballast_roster_unlock(roster);
}

void ballast_members_adopt_all(ballast_local_balancer_t *local)
{
    for (bool done = false; !done;) {
        ballast_roster_lock(local->roster, ballast_now());
        done = adopt_some(local);
        ballast_roster_unlock(local->roster);
        if (!done) {
            apr_sleep(PAUSE_BETWEEN_BATCHES);
        }
    }
}

void ballast_members_refresh(ballast_local_balancer_t *local)
{
    apr_time_t now = ballast_now();
    ballast_roster_lock(local->roster, now);
    adopt_some(local);
    for (int i = 0; local->has_ttl && i < local->workers->nelts; i++) {
        if (local->members[i]) {
            ballast_lanes_expire(&local->members[i]->lanes, now);
        }
    }
    ballast_roster_unlock(local->roster);
    if (local->has_checks) {
        ballast_members_exchange(local, false);
    }
}

proxy_worker *ballast_member_lend(ballast_member_t *member)
{
    ballast_local_balancer_t *local = local_of(&ballast.board->balancers[member->balancer]);
    ballast_local_member_t *own = local ? require(local, member) : NULL;
    if (!own) {
        return NULL;
    }
    if (!own->stand_in) {
        own->stand_in = ap_malloc(ballast_proxy_sizes.worker + ballast_proxy_sizes.shared);
        memcpy(own->stand_in, own->worker, ballast_proxy_sizes.worker);
        own->stand_in->s = (void *)((char *)own->stand_in + ballast_proxy_sizes.worker);
    }
    proxy_worker_shared *shared = own->stand_in->s;
    ballast_copy_shared(shared, own->worker->s);
    ballast_show_counters(member, shared);
    shared->status = PROXY_WORKER_INITIALIZED;
    shared->lbfactor = (int)member->candidate.weight;
    return own->stand_in;
}

void ballast_member_take_back(ballast_member_t *member)
{
    const ballast_local_member_t *own = local_member_of(member);
    member->candidate.credit = own->stand_in->s->lbstatus;
    own->worker->s->context = own->stand_in->s->context;
}

void ballast_member_describe(apr_pool_t *pool, ballast_member_snapshot_t *member)
{
    const ballast_extension_t *extension = ballast_extension_at(member->ref.slot);
    bool current = extension->generation == member->ref.generation;
    ballast_describe_connection(pool, current ? &extension->shared : tombstone->s,
                                &member->connection);
}

void ballast_members_show_parameters(apr_pool_t *pool, ballast_balancer_snapshot_t *balancer)
{
    const ballast_local_balancer_t *local = ballast_local_at(balancer->ref);
    for (int i = 0; local && i < balancer->count; i++) {
        ballast_member_snapshot_t *member = &balancer->members[i];
        ballast_connection_t connection =
            ballast_connection_of(local, member->url, member->source, &member->origin);
        member->parameters = apr_pmemdup(pool, &connection, sizeof connection);
    }
}
