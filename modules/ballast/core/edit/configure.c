#include "core/edit/configure.h"

#include "core/edit/draft.h"
#include "core/text.h"
#include "core/values.h"

#include <string.h>

#define SPARE_BALANCERS 256

static ballast_capacity_t demand(const ballast_plan_t *plan, const ballast_board_t *old)
{
    ballast_capacity_t need = {.balancers = (apr_uint32_t)plan->count,
                               .members = BALLAST_MAX_ADDED};
    for (int i = 0; i < plan->count; i++) {
        need.members += (apr_uint32_t)plan->balancers[i]->member_count;
    }
    for (apr_uint32_t slot = 0; old && slot < ballast_balancer_slots(old); slot++) {
        need.balancers += old->balancers[slot].presence != BALLAST_FREE;
    }
    for (apr_uint32_t slot = 0; old && slot < ballast_member_slots(old); slot++) {
        const ballast_member_t *member = &old->members[slot];
        need.members += member->presence != BALLAST_FREE &&
                        (member->source == BALLAST_SOURCE_CONFIG || member->missing);
    }
    return need;
}

void ballast_plan_capacity(const ballast_plan_t *plan, const ballast_board_t *old,
                           ballast_capacity_t *capacity)
{
    ballast_capacity_t need = demand(plan, old);
    capacity->balancers = 2 * need.balancers + SPARE_BALANCERS;
    capacity->members = 2 * need.members;
    if (old) {
        capacity->balancers += ballast_balancer_slots(old);
        capacity->members += ballast_member_slots(old);
        capacity->leases = old->capacity.leases;
    }
}

bool ballast_plan_fits(const ballast_plan_t *plan, const ballast_board_t *board)
{
    ballast_capacity_t need = demand(plan, board);
    return need.balancers <= board->capacity.balancers && need.members <= board->capacity.members;
}

static apr_uint32_t copy_slots(void *to, const void *from, apr_size_t size, apr_uint32_t count,
                               apr_uint32_t room)
{
    count = count < room ? count : room;
    memcpy(to, from, count * size);
    return count;
}

void ballast_board_move(ballast_board_t *to, ballast_board_t *from)
{
    ballast_edit_lock(from);
    ballast_header_t *header = to->header;
    memcpy(header, from->header, sizeof *header);
    header->edit_lock.word = 0;
    header->balancers_used = copy_slots(to->balancers, from->balancers, sizeof *to->balancers,
                                        ballast_balancer_slots(from), to->capacity.balancers);
    header->members_used = copy_slots(to->members, from->members, sizeof *to->members,
                                      ballast_member_slots(from), to->capacity.members);
    header->leases_used = copy_slots(to->leases, from->leases, sizeof *to->leases,
                                     ballast_lease_slots(from), to->capacity.leases);
    copy_slots(to->extensions, from->extensions, to->capacity.extension_size,
               ballast_member_slots(from), to->capacity.members);
    if (header->has_rates) {
        memcpy(to->rates, from->rates, sizeof *to->rates);
    }
    from->header->superseded = true;
    ballast_edit_unlock(from);

    /* Waiters are served from the old scoreboard. */
    for (apr_uint32_t slot = 0; slot < ballast_lease_slots(to); slot++) {
        if (to->leases[slot].state != BALLAST_LEASE_HELD) {
            memset(&to->leases[slot], 0, sizeof *to->leases);
        } else {
            to->leases[slot].carried = true;
        }
    }
    for (apr_uint32_t slot = 0; slot < ballast_balancer_slots(to); slot++) {
        to->balancers[slot].lock.word = 0;
        ballast_balancer_recount(to, &to->balancers[slot]);
    }
}

typedef struct {
    ballast_drafter_t drafter;
    ballast_board_t *board;
    const ballast_plan_t *plan;
    ballast_balancer_plan_t **plan_of; /* by balancer slot */
} work_t;

static void on_kept(void *context, apr_uint32_t balancer, const char *member, const char *what)
{
    const work_t *work = context;
    work->plan->on_kept(work->plan_of[balancer], member, what);
}

/* The host takes a context for that of a request. */
static ballast_problem_t *validate(apr_pool_t *pool, void *context, ballast_ref_t balancer,
                                   const ballast_field_t *field, const char *value)
{
    const work_t *work = context;
    return work->plan->validate ? work->plan->validate(pool, NULL, balancer, field, value) : NULL;
}

ballast_member_settings_t ballast_plan_settings(const ballast_balancer_plan_t *plan,
                                                ballast_source_t source, apr_uint64_t discovery,
                                                const char *url)
{
    ballast_member_settings_t settings = plan->member_defaults;
    if (plan->settings_for) {
        plan->settings_for(plan, source, discovery, url, &settings);
    }
    return settings;
}

/* The other sources want the members that they have, with the balancer's new defaults. */
static void keep_members_of(work_t *work, const ballast_balancer_plan_t *plan,
                            ballast_source_t source, apr_uint64_t discovery)
{
    const apr_array_header_t *members = ballast_members_of(work->drafter.index, plan->ref.slot);
    apr_pool_t *pool = work->drafter.pool;
    apr_array_header_t *wanted = apr_array_make(pool, 0, sizeof(ballast_member_plan_t));
    bool dropped = plan->is_new || (work->drafter.drops_edits && ballast_rules_of(source)->is_edit);
    for (int i = 0; !dropped && i < members->nelts; i++) {
        const ballast_member_t *member = APR_ARRAY_IDX(members, i, ballast_member_t *);
        const ballast_origin_t *origin = ballast_draft_origin(member);
        if (ballast_draft_source(member) == source && origin->discovery == discovery &&
            ballast_is_wanted(member)) {
            ballast_member_plan_t *kept = apr_array_push(wanted);
            kept->url = BALLAST_DUP(pool, member->url);
            kept->name = BALLAST_DUP(pool, origin->name);
            kept->declared = origin->declared;
            kept->settings = ballast_plan_settings(plan, source, discovery, kept->url);
            ballast_values_copy(&ballast_member_fields, kept->declared, &kept->settings,
                                &member->configured);
        }
    }
    ballast_reconcile(&work->drafter, &work->board->balancers[plan->ref.slot],
                      &(ballast_membership_t){source, BALLAST_WANT_ONLY,
                                              (ballast_member_plan_t *)wanted->elts, wanted->nelts,
                                              .why = BALLAST_PERSIST_OFF,
                                              .starts_anew = plan->is_new, .discovery = discovery});
}

static bool has_discovery(const ballast_balancer_plan_t *plan, apr_uint64_t id)
{
    bool found = false;
    for (int i = 0; i < plan->discovery_count; i++) {
        found |= plan->discoveries[i]->id == id;
    }
    return found;
}

/* A line that stays keeps its record. Returns the first line that is new, or NULL. */
static const ballast_discovery_t *list_discoveries(apr_pool_t *pool, ballast_balancer_t *balancer,
                                                   const ballast_balancer_plan_t *plan)
{
    int count = plan->is_new ? 0 : ballast_discovery_count(balancer);
    const ballast_discovery_t *old =
        apr_pmemdup(pool, balancer->discoveries, (apr_size_t)count * sizeof *old);
    const ballast_discovery_t *first_new = NULL;
    for (int i = 0; i < plan->discovery_count; i++) {
        const ballast_discovery_plan_t *line = plan->discoveries[i];
        int known = 0;
        while (known < count && old[known].id != line->id) {
            known++;
        }
        balancer->discoveries[i] =
            known < count ? old[known] : (ballast_discovery_t){.id = line->id};
        balancer->discoveries[i].source = line->source;
        BALLAST_COPY(balancer->discoveries[i].target, line->target);
        first_new = first_new || known < count ? first_new : &balancer->discoveries[i];
    }
    balancer->discovery_count = (apr_uint32_t)plan->discovery_count;
    return first_new;
}

static void let_orphan_go(const work_t *work, ballast_member_t *member)
{
    ballast_draft_open_member(member);
    if (member->presence == BALLAST_PRESENT) {
        ballast_drafter_tell(
            &work->drafter,
            (ballast_event_text_t){member->balancer, BALLAST_DUP(work->drafter.pool, member->url),
                                   .what = "removed", .why = "its BallastDiscover line has gone"});
    }
    member->draft.source = BALLAST_SOURCE_NONE;
    member->draft.presence = BALLAST_LEAVING;
    member->draft.origin = (ballast_origin_t){0};
}

/* A new BallastDiscover line has found nothing yet. So it inherits the members of lines that have
 * gone, and lets go of them by its own rules. A line that lists one already comes before this heir.
 * With neither, they leave at once. */
static void pass_on_orphans(work_t *work, const ballast_balancer_plan_t *plan,
                            const ballast_discovery_t *heir)
{
    const ballast_balancer_t *balancer = &work->board->balancers[plan->ref.slot];
    const apr_array_header_t *members = ballast_members_of(work->drafter.index, plan->ref.slot);
    for (int i = 0; i < members->nelts; i++) {
        ballast_member_t *member = APR_ARRAY_IDX(members, i, ballast_member_t *);
        bool was_configured = member->source == BALLAST_SOURCE_CONFIG;
        if (was_configured ? !heir || plan->member_count || member->presence != BALLAST_PRESENT
                           : !ballast_is_discovered(member->source) ||
                                 has_discovery(plan, member->origin.discovery)) {
            continue;
        }
        const ballast_discovery_t *other =
            plan->is_new ? NULL : ballast_other_line(balancer, member);
        if (other || heir) {
            ballast_pass_to_line(member, other ? other : heir);
        } else {
            let_orphan_go(work, member);
        }
    }
}

static bool draft_members(work_t *work, const ballast_balancer_plan_t *plan)
{
    ballast_membership_t configured = {BALLAST_SOURCE_CONFIG,
                                       BALLAST_WANT_ONLY,
                                       plan->members,
                                       plan->member_count,
                                       .why = BALLAST_NOT_CONFIGURED,
                                       .starts_anew = plan->is_new,
                                       .are_proven = work->plan->is_upgrade};
    ballast_balancer_t *balancer = &work->board->balancers[plan->ref.slot];
    const ballast_discovery_t *heir = list_discoveries(work->drafter.pool, balancer, plan);
    pass_on_orphans(work, plan, plan->is_new ? NULL : heir);
    if (ballast_reconcile(&work->drafter, balancer, &configured)) {
        return false;
    }
    for (int i = 0; i < plan->member_count; i++) {
        work->board->members[plan->members[i].ref.slot].position = (apr_uint64_t)i;
    }
    keep_members_of(work, plan, BALLAST_SOURCE_API, 0);
    keep_members_of(work, plan, BALLAST_SOURCE_SPAWN, 0);
    for (int i = 0; i < plan->discovery_count; i++) {
        keep_members_of(work, plan, plan->discoveries[i]->source, plan->discoveries[i]->id);
    }
    return true;
}

static ballast_balancer_t *prepare_balancer(ballast_board_t *board,
                                            const ballast_balancer_plan_t *plan, apr_uint32_t *slot)
{
    ballast_balancer_t *balancer;
    while ((balancer = ballast_balancer_at(board, *slot)) && balancer->presence != BALLAST_FREE) {
        ++*slot;
    }
    if (balancer) {
        ballast_slot_used(&board->header->balancers_used, *slot);
        ballast_balancer_lock(board, balancer);
        balancer->presence = BALLAST_LEAVING;
        balancer->generation++;
        balancer->counters = (ballast_balancer_counters_t){0};
        memset(&balancer->history, 0, sizeof balancer->history);
        memset(&balancer->symptoms, 0, sizeof balancer->symptoms);
        if (balancer->born) {
            memset(&balancer->journal, 0, sizeof balancer->journal);
        }
        balancer->born = board->host.calendar();
        memset(&balancer->hedging, 0, sizeof balancer->hedging);
        BALLAST_COPY(balancer->vhost, plan->vhost);
        BALLAST_COPY(balancer->name, plan->name);
        ballast_balancer_unlock(board, balancer);
    }
    return balancer;
}

static bool place_balancers(const work_t *work)
{
    ballast_board_t *board = work->board;
    apr_uint32_t first_free = 0;
    for (int i = 0; i < work->plan->count; i++) {
        ballast_balancer_plan_t *plan = work->plan->balancers[i];
        ballast_balancer_t *balancer =
            ballast_balancer_find(work->drafter.index, BALLAST_NAME_OF(plan));
        if (!balancer && !(balancer = prepare_balancer(board, plan, &first_free))) {
            return false;
        }
        plan->is_new = balancer->presence != BALLAST_PRESENT;
        plan->ref = (ballast_ref_t){ballast_balancer_slot(board, balancer), balancer->generation};
        work->plan_of[plan->ref.slot] = plan;
    }
    return true;
}

static bool draft_balancer(work_t *work, const ballast_balancer_plan_t *plan)
{
    ballast_balancer_t *balancer = &work->board->balancers[plan->ref.slot];
    ballast_draft_open_balancer(balancer);
    if (plan->is_new) {
        balancer->draft.overridden = 0;
        BALLAST_COPY(balancer->nonce, plan->nonce);
        BALLAST_COPY(balancer->secret, plan->secret);
    }
    const char *fleet = plan->fleet ? plan->fleet : "";
    if (plan->is_new || strncmp(balancer->fleet.name, fleet, sizeof balancer->fleet.name) != 0) {
        BALLAST_COPY(balancer->fleet.name, fleet);
        balancer->draft.serial = 0;
    }
    ballast_field_set_t moved_variants = 0;
    for (int i = 0; i < BALLAST_MAX_FIELDS; i++) {
        moved_variants |= (ballast_field_set_t)(balancer->variants[i] != plan->variants[i]) << i;
        balancer->variants[i] = plan->variants[i];
    }
    work->drafter.drops_edits = plan->keeping == BALLAST_KEEP_NOTHING;
    ballast_rebase(&work->drafter, balancer,
                   &(ballast_rebase_t){NULL, &ballast_balancer_fields, &balancer->draft.live,
                                       &balancer->configured, &plan->settings,
                                       &balancer->draft.overridden, moved_variants, false});
    balancer->member_defaults = plan->member_defaults;
    balancer->has_growth = plan->has_growth;
    balancer->has_priorities = plan->has_priorities;
    balancer->has_group_rules = plan->has_group_rules;
    balancer->persistent = plan->keeping == BALLAST_KEEP_ON_DISK;
    balancer->presence = BALLAST_PRESENT;
    return draft_members(work, plan);
}

static bool draft_plan(work_t *work)
{
    ballast_board_t *board = work->board;
    bool fits = place_balancers(work);
    for (int i = 0; fits && i < work->plan->count; i++) {
        fits = draft_balancer(work, work->plan->balancers[i]);
    }
    for (apr_uint32_t slot = 0; fits && slot < ballast_balancer_slots(board); slot++) {
        ballast_balancer_t *balancer = &board->balancers[slot];
        if (!work->plan_of[slot] && balancer->presence == BALLAST_PRESENT) {
            balancer->presence = BALLAST_LEAVING;
            balancer->persistent = false;
            balancer->dropped = board->host.now();
        }
    }
    return fits;
}

/* The members of a new balancer all start together, so there is nothing to ramp up against. */
static void skip_slow_start(ballast_board_t *board, const ballast_balancer_plan_t *plan)
{
    for (int i = 0; plan->is_new && i < plan->member_count; i++) {
        board->members[plan->members[i].ref.slot].health.joined = 0;
    }
}

bool ballast_configure(ballast_board_t *board, const ballast_plan_t *plan)
{
    work_t work = {
        .drafter = {board, plan->pool, BALLAST_BY_CONFIGURATION, .validate = validate,
                    .context = &work, .on_kept = on_kept},
        .board = board,
        .plan = plan,
        .plan_of = apr_pcalloc(plan->pool, board->capacity.balancers * sizeof(void *)),
    };
    ballast_drafter_begin(&work.drafter);
    bool fits = draft_plan(&work);
    if (fits) {
        ballast_drafter_commit(&work.drafter);
        board->configuration = ++board->header->configuration;
        for (int role = 0; role < BALLAST_ROLES; role++) {
            board->header->roles[role].holder = 0;
        }
        board->header->tick_process = 0;
        for (int i = 0; i < plan->count; i++) {
            skip_slow_start(board, plan->balancers[i]);
        }
    } else {
        ballast_drafts_discard(board);
    }
    ballast_edit_unlock(board);
    return fits;
}
