#include "httpd/peers.h"

#include "core/lease.h"
#include "core/text.h"

typedef struct {
    apr_uint32_t generation; /* of the member that it mirrors */
    apr_uint64_t revision;   /* of the settings that it shows */
    unsigned told;           /* the status as we last wrote it */
    proxy_worker_shared shared;
    ballast_addresses_t addresses;
} annex_t;

struct ballast_peer {
    ballast_ref_t ref;
    proxy_worker *worker;
    proxy_worker_shared *own_pattern; /* for a member that this configuration does not have */
    proxy_worker *stand_in;           /* made when a foreign method first needs it */
    ballast_lanes_t lanes;
    bool seen; /* in the roster that is being followed */
};

typedef struct {
    apr_uint32_t generation;
    ballast_peer_t *peer; /* dangling unless the generation is the member's */
} slot_t;

static slot_t *slots;

/* Other modules walk a balancer's workers with no lock, so an entry is never freed or moved. A
 * member that leaves is replaced by this, which none of them checks, counts or matches.
 * mod_proxy_hcheck may be halfway into a check, and crashes unless the name is a valid URL. */
static proxy_worker_shared tombstone_shared = {
    .name = "removed://invalid",
    .name_ex = "removed://invalid",
    .status = PROXY_WORKER_STOPPED | PROXY_WORKER_DISABLED | PROXY_WORKER_HOT_SPARE,
};
static proxy_worker tombstone = {.s = &tombstone_shared};

/* Workers of members that left, linked through `context`. */
static proxy_worker *spare_workers;
static pthread_mutex_t spare_workers_mutex = PTHREAD_MUTEX_INITIALIZER;

apr_uint32_t ballast_annex_size(void)
{
    return sizeof(annex_t);
}

static annex_t *annex_at(apr_uint32_t slot)
{
    return ballast_member_annex(ballast.board, slot);
}

static ballast_peer_t *peer_of(const ballast_member_t *member)
{
    const slot_t *slot = &slots[ballast_member_slot(ballast.board, member)];
    return slot->generation == member->generation ? slot->peer : NULL;
}

ballast_lanes_t *ballast_peer_lanes(const ballast_member_t *member)
{
    ballast_peer_t *peer = peer_of(member);
    return peer ? &peer->lanes : NULL;
}

ballast_addresses_t *ballast_peer_addresses(apr_uint32_t slot)
{
    return &annex_at(slot)->addresses;
}

static proxy_worker *new_worker(void)
{
    pthread_mutex_lock(&spare_workers_mutex);
    proxy_worker *worker = spare_workers;
    spare_workers = worker ? worker->context : NULL;
    pthread_mutex_unlock(&spare_workers_mutex);
    return worker ? worker : ap_calloc(1, sizeof *worker);
}

/* mod_proxy_hcheck caches by a worker's address, which it must therefore never see again. */
static void retire_worker(proxy_worker *worker)
{
    worker->s = &tombstone_shared;
    if (!ballast.has_hcheck) {
        pthread_mutex_lock(&spare_workers_mutex);
        worker->context = spare_workers;
        spare_workers = worker;
        pthread_mutex_unlock(&spare_workers_mutex);
    }
}

static void start_mirror(annex_t *annex, apr_uint32_t generation,
                         const proxy_worker_shared *pattern)
{
    *annex = (annex_t){.generation = generation, .shared = *pattern};
    annex->shared.status = annex->told = PROXY_WORKER_INITIALIZED;
    annex->shared.updated = apr_time_now();
}

static void list_peer(ballast_local_t *local, ballast_peer_t *peer, int index)
{
    apr_array_header_t *workers = local->workers;
    slots[peer->ref.slot] = (slot_t){peer->ref.generation, peer};
    local->peers[index] = peer;
    __atomic_store_n(&APR_ARRAY_IDX(workers, index, proxy_worker *), peer->worker,
                     __ATOMIC_RELEASE);
    if (index >= workers->nelts) {
        __atomic_store_n(&workers->nelts, index + 1, __ATOMIC_RELEASE);
    }
}

/* An older child may be checking the member at this moment, and keeps its place in that. */
static void renew_mirror(annex_t *annex, const proxy_worker_shared *pattern)
{
    proxy_worker_shared next = *pattern;
    next.status = annex->shared.status;
    next.updated = annex->shared.updated;
    next.pcount = annex->shared.pcount;
    next.fcount = annex->shared.fcount;
    annex->shared = next;
    annex->revision = 0;
    annex->addresses.pause = 0;
}

static apr_status_t free_lists(void *data)
{
    ballast_local_t *local = data;
    free(local->workers->elts);
    free(local->peers);
    return APR_SUCCESS;
}

/* The lists cannot move once other threads walk them. Unused room is never touched. */
static void reserve_lists(ballast_local_t *local)
{
    apr_array_header_t *workers = local->workers;
    workers->nalloc = workers->nelts + 2 * BALLAST_MAX_ADDED;
    workers->nelts = 0;
    workers->elts = ap_malloc((apr_size_t)workers->nalloc * sizeof(void *));
    local->peers = ap_malloc((apr_size_t)workers->nalloc * sizeof(void *));
    apr_pool_cleanup_register(ballast.pool, local, free_lists, apr_pool_cleanup_null);
}

static void prepare_member(apr_pool_t *scratch, ballast_local_t *local,
                           const ballast_member_plan_t *plan)
{
    ballast_parsed_t *parsed = apr_hash_get(local->configured, plan->url, APR_HASH_KEY_STRING);
    proxy_worker_shared *pattern = parsed->worker->s;
    int given = pattern->hmax;
    ballast_worker_complete(scratch, pattern, local->server);
    parsed->connection_limit = pattern->hmax ? given : 0;

    annex_t *annex = annex_at(plan->ref.slot);
    ballast_balancer_lock(ballast.board, local->roster->balancer);
    if (annex->generation == plan->ref.generation) {
        renew_mirror(annex, pattern);
    } else {
        start_mirror(annex, plan->ref.generation, pattern);
    }
    ballast_roster_unlock(local->roster);
}

/* mod_proxy_hcheck zeroes `updated` during a check and starts no other until that ends. Its older
 * releases leave it to us to undo that when the check's child has been stopped. */
static void forget_unfinished_checks(void)
{
    for (apr_uint32_t slot = 0; slot < ballast_member_slots(ballast.board); slot++) {
        proxy_worker_shared *shared = &annex_at(slot)->shared;
        if (!shared->updated) {
            shared->updated = apr_time_now();
        }
    }
}

void ballast_peers_prepare(apr_pool_t *scratch)
{
    slots = apr_pcalloc(ballast.pool, ballast.board->capacity.members * sizeof *slots);
    for (int i = 0; i < ballast.locals->nelts; i++) {
        ballast_local_t *local = APR_ARRAY_IDX(ballast.locals, i, ballast_local_t *);
        for (int j = 0; j < local->plan.member_count; j++) {
            prepare_member(scratch, local, &local->plan.members[j]);
        }
        reserve_lists(local);
    }
    forget_unfinished_checks();
}

/* An added member is made from its URL alone. One that a newer configuration brought is known to
 * this older child only through its mirror. */
static proxy_worker_shared *make_pattern(const ballast_local_t *local,
                                         const ballast_member_t *member, const annex_t *annex)
{
    proxy_worker_shared *pattern = ap_malloc(sizeof *pattern);
    if (!member->added && annex->generation == member->generation) {
        *pattern = annex->shared;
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
        *pattern = *worker->s;
        ballast_worker_complete(pool, pattern, &quiet);
    }
    apr_pool_destroy(pool);
    return pattern;
}

static ballast_peer_t *adopt(const ballast_local_t *local, const ballast_member_t *member)
{
    ballast_ref_t ref = {ballast_member_slot(ballast.board, member), member->generation};
    annex_t *annex = annex_at(ref.slot);
    proxy_balancer *balancer = local->own_view->balancer;
    const ballast_parsed_t *parsed =
        apr_hash_get(local->configured, member->url, APR_HASH_KEY_STRING);
    proxy_worker_shared *pattern = parsed ? parsed->worker->s : make_pattern(local, member, annex);
    ap_conf_vector_t *section = parsed ? parsed->worker->section_config : balancer->section_config;
    if (!pattern) {
        return NULL;
    }
    if (annex->generation != ref.generation) {
        start_mirror(annex, ref.generation, pattern);
    }
    ballast_peer_t *peer = ap_calloc(1, sizeof *peer);
    peer->ref = ref;
    peer->own_pattern = parsed ? NULL : pattern;
    peer->worker = new_worker();
    *peer->worker = (proxy_worker){.hash = pattern->hash,
                                   .s = &annex->shared,
                                   .balancer = balancer,
                                   .section_config = section};
    ballast_lanes_init(&peer->lanes, pattern, section, parsed ? parsed->connection_limit : 0);
    return peer;
}

static void drop_unseen(ballast_local_t *local)
{
    apr_array_header_t *workers = local->workers;
    int count = 0;
    for (int i = 0; i < workers->nelts; i++) {
        ballast_peer_t *peer = local->peers[i];
        if (peer && peer->seen) {
            peer->seen = false;
            count = i + 1;
        } else if (peer) {
            __atomic_store_n(&APR_ARRAY_IDX(workers, i, proxy_worker *), &tombstone,
                             __ATOMIC_RELEASE);
            local->peers[i] = NULL;
            retire_worker(peer->worker);
            ballast_lanes_destroy(&peer->lanes);
            free(peer->own_pattern);
            free(peer->stand_in);
            free(peer);
        }
    }

    /* A walker that is already past the new end meets only tombstones there. */
    __atomic_store_n(&workers->nelts, count, __ATOMIC_RELEASE);
}

static void adopt_new(ballast_local_t *local, const ballast_roster_t *roster)
{
    const apr_array_header_t *workers = local->workers;
    int vacant = 0;
    for (int i = 0; i < roster->count; i++) {
        while (vacant < workers->nelts && local->peers[vacant]) {
            vacant++;
        }
        ballast_peer_t *peer;
        if (!peer_of(roster->members[i]) && vacant < workers->nalloc &&
            (peer = adopt(local, roster->members[i]))) {
            list_peer(local, peer, vacant);
        }
    }
}

/* mod_proxy_hcheck flips two bits. Whatever differs from what we last wrote there is its news. */
static void exchange_status(ballast_member_t *member, annex_t *annex)
{
    unsigned seen = __atomic_load_n(&annex->shared.status, __ATOMIC_ACQUIRE);
    unsigned wanted;
    do {
        unsigned flipped = seen ^ annex->told;
        if (flipped & PROXY_WORKER_HC_FAIL) {
            bool failed = seen & PROXY_WORKER_HC_FAIL;
            ballast_health_set_check(ballast.board, member, failed, "mod_proxy_hcheck",
                                     failed ? "its health check failed"
                                            : "its health check passed");
        }
        if (flipped & annex->told & PROXY_WORKER_IN_ERROR) {
            ballast_health_clear_fault(ballast.board, member, "mod_proxy_hcheck",
                                       "its health check passed");
        }
        annex->told = seen;
        wanted = ballast_status_bits(member);
    } while (seen != wanted &&
             !__atomic_compare_exchange_n(&annex->shared.status, &seen, wanted, false,
                                          __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE));
    annex->told = wanted;
}

static void show_counters(const ballast_member_t *member, proxy_worker_shared *shared)
{
    shared->elected = member->counters.elected;
    shared->busy = member->candidate.busy;
    shared->transferred = (apr_off_t)member->counters.sent;
    shared->read = (apr_off_t)member->counters.received;
    shared->lbstatus = (int)member->candidate.credit;
}

void ballast_peers_follow(ballast_roster_t *roster)
{
    ballast_local_t *local = ballast_local_at((ballast_ref_t){
        ballast_balancer_slot(ballast.board, roster->balancer), roster->balancer->generation});
    if (!local) {
        return;
    }
    for (int i = 0; i < roster->count; i++) {
        ballast_peer_t *peer = peer_of(roster->members[i]);
        if (peer) {
            peer->seen = true;
        }
    }
    drop_unseen(local);
    adopt_new(local, roster);

    bool has_checks = false;
    bool has_probes = false;
    bool has_ttl = false;
    for (int i = 0; i < roster->count; i++) {
        ballast_member_t *member = roster->members[i];
        const ballast_peer_t *peer = peer_of(member);
        if (!peer) {
            continue;
        }
        annex_t *annex = annex_at(peer->ref.slot);
        if (annex->revision != member->revision) {
            annex->revision = member->revision;
            ballast_show_member(&member->live, &annex->shared);
            exchange_status(member, annex);
        }
        has_checks |= annex->shared.method != NONE;
        has_probes |= *member->live.probe != '\0';
        has_ttl |= peer->lanes.pattern->ttl != 0;
    }
    local->followed = roster->members_epoch;
    local->has_checks = has_checks;
    local->has_probes = has_probes;
    local->has_ttl = has_ttl;
}

void ballast_peers_exchange(ballast_local_t *local, bool counters)
{
    ballast_roster_t *roster = local->roster;
    apr_time_t now = ballast_now();
    ballast_roster_lock(roster, now);
    for (int i = 0; i < roster->count; i++) {
        ballast_member_t *member = roster->members[i];
        const ballast_peer_t *peer = peer_of(member);
        if (peer) {
            exchange_status(member, annex_at(peer->ref.slot));
        }
        if (peer && counters) {
            show_counters(member, peer->worker->s);
        }
    }
    ballast_queue_serve(roster, now);
    ballast_roster_unlock(roster);
}

void ballast_peers_refresh(ballast_local_t *local)
{
    apr_time_t now = ballast_now();
    ballast_roster_lock(local->roster, now);
    for (int i = 0; local->has_ttl && i < local->workers->nelts; i++) {
        if (local->peers[i]) {
            ballast_lanes_expire(&local->peers[i]->lanes, now);
        }
    }
    ballast_roster_unlock(local->roster);
    if (local->has_checks) {
        ballast_peers_exchange(local, false);
    }
}

proxy_worker *ballast_peer_lend(const ballast_member_t *member)
{
    struct stand_in {
        proxy_worker worker;
        proxy_worker_shared shared;
    };
    ballast_peer_t *peer = peer_of(member);
    if (!peer) {
        return NULL;
    }
    if (!peer->stand_in) {
        struct stand_in *made = ap_malloc(sizeof *made);
        made->worker = *peer->worker;
        made->worker.s = &made->shared;
        peer->stand_in = &made->worker;
    }
    proxy_worker_shared *shared = peer->stand_in->s;
    *shared = *peer->worker->s;
    show_counters(member, shared);
    shared->status = PROXY_WORKER_INITIALIZED;
    shared->lbfactor = (int)member->candidate.weight;
    return peer->stand_in;
}

void ballast_peer_take_back(ballast_member_t *member)
{
    const ballast_peer_t *peer = peer_of(member);
    member->candidate.credit = peer->stand_in->s->lbstatus;
    peer->worker->s->context = peer->stand_in->s->context;
}

void ballast_peer_describe(apr_pool_t *pool, ballast_member_shot_t *member)
{
    const annex_t *annex = annex_at(member->ref.slot);
    bool current = annex->generation == member->ref.generation;
    ballast_describe_transport(pool, current ? &annex->shared : &tombstone_shared,
                               &member->transport);
}
