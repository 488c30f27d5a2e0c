#include "core/configure.h"

#include "core/draft.h"
#include "core/events.h"
#include "core/records.h"
#include "core/text.h"
#include "core/values.h"

#include <apr_hash.h>
#include <string.h>

#define SPARE_BALANCERS 256
#define PERSIST_OFF "BalancerPersist is Off"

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
        need.members += member->presence != BALLAST_FREE && !member->added;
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
    ballast_board_t *board;
    const ballast_plan_t *plan;
    apr_pool_t *pool;
    ballast_member_index_t *index;
    ballast_balancer_plan_t **plan_of; /* by balancer slot */
    bool *in_plan;                     /* by member slot */
} work_t;

/* One record's settings, with the configuration that they are about to follow. */
typedef struct {
    const ballast_balancer_plan_t *balancer;
    const char *member;
    const ballast_fields_t *table;
    void *live, *configured;
    const void *planned;
    apr_uint32_t *overridden;
    apr_uint32_t moved_variants; /* fields that a virtual host now configures otherwise */
} settings_t;

static void tell(const work_t *work, const ballast_balancer_plan_t *balancer,
                 ballast_event_text_t text)
{
    text.balancer = balancer->ref.slot;
    text.who = BALLAST_BY_CONFIGURATION;
    ballast_event_record(work->board, text);
}

/* Why an override cannot stay, or NULL if it can. */
static const char *reason_to_drop(const work_t *work, const settings_t *settings,
                                  const ballast_field_t *field, const char *value, void *next)
{
    if (settings->balancer->keeping == BALLAST_KEEP_NOTHING) {
        return PERSIST_OFF;
    }
    if (!ballast_value_equal(field, settings->configured, settings->planned) ||
        settings->moved_variants & ballast_field_bit(settings->table, field)) {
        return BALLAST_CONFIGURATION_WINS;
    }
    ballast_validate_fn *validate = work->plan->validate;
    const ballast_problem_t *problem =
        validate ? validate(work->pool, NULL, settings->balancer->ref, field, value) : NULL;
    problem = problem ? problem : ballast_value_parse(work->pool, field, value, next);
    return problem ? problem->detail : NULL;
}

static void follow_plan(const work_t *work, const settings_t *settings)
{
    const ballast_fields_t *table = settings->table;
    union {
        ballast_member_settings_t member;
        ballast_balancer_settings_t balancer;
    } room;
    void *next = memcpy(&room, settings->planned, table->size);
    apr_uint32_t kept = 0;
    for (int i = 0; i < table->count; i++) {
        const ballast_field_t *field = &table->fields[i];
        if (!(*settings->overridden & 1U << i)) {
            continue;
        }
        const char *value = ballast_value_text(work->pool, field, settings->live);
        const char *why = reason_to_drop(work, settings, field, value, next);
        if (why) {
            tell(work, settings->balancer,
                 (ballast_event_text_t){.member = settings->member,
                                        .what = field->name,
                                        .old = value,
                                        .new = ballast_value_text(work->pool, field, next),
                                        .why = why});
        } else {
            kept |= 1U << i;
            work->plan->on_kept(settings->balancer, settings->member,
                                apr_psprintf(work->pool, "%s=%s", field->name, value));
        }
    }
    memcpy(settings->configured, settings->planned, table->size);
    memcpy(settings->live, next, table->size);
    *settings->overridden = kept;
}

static void follow_member_plan(const work_t *work, const ballast_balancer_plan_t *balancer,
                               ballast_member_t *member, const ballast_member_settings_t *planned)
{
    follow_plan(work, &(settings_t){balancer, BALLAST_DUP(work->pool, member->url),
                                    &ballast_member_fields, &member->draft.live,
                                    &member->configured, planned, &member->draft.overridden, 0});
}

static bool draft_configured_member(const work_t *work, const ballast_balancer_plan_t *balancer,
                                    int position)
{
    ballast_member_plan_t *plan = &balancer->members[position];
    ballast_member_t *member = ballast_member_find(work->index, balancer->ref.slot, plan->url);
    bool removed = member && !member->added && member->presence != BALLAST_PRESENT;
    plan->is_new = !member || balancer->is_new || (!removed && member->presence != BALLAST_PRESENT);
    if (!member && !(member = ballast_member_prepare(work->board, work->index, balancer->ref.slot,
                                                     plan->url))) {
        return false;
    }
    ballast_draft_open_member(member);
    if (plan->is_new || removed) {
        member->draft.overridden = 0;
    }
    if (plan->is_new) {
        member->draft.clear_fault = true;
        member->draft.check = plan->starts_failed ? BALLAST_CHECK_FAIL : BALLAST_CHECK_PASS;
        member->draft.presence = BALLAST_PRESENT;
    } else if (removed && balancer->keeping == BALLAST_KEEP_NOTHING) {
        member->draft.presence = BALLAST_PRESENT;
        tell(work, balancer,
             (ballast_event_text_t){.member = plan->url, .what = "added", .why = PERSIST_OFF});
    } else if (removed) {
        work->plan->on_kept(balancer, plan->url, "its removal");
    }
    follow_member_plan(work, balancer, member, &plan->settings);
    member->added = false;
    member->draft.spawned = false;
    member->position = (apr_uint64_t)position;
    plan->ref = (ballast_ref_t){ballast_member_slot(work->board, member), member->generation};
    work->in_plan[plan->ref.slot] = true;
    return true;
}

static void draft_other_member(const work_t *work, const ballast_balancer_plan_t *balancer,
                               ballast_member_t *member)
{
    const char *url = BALLAST_DUP(work->pool, member->url);
    bool present = member->presence == BALLAST_PRESENT && !balancer->is_new;
    ballast_draft_open_member(member);
    if (present && member->spawned) {
        follow_member_plan(work, balancer, member, &balancer->member_defaults);
        return;
    }
    if (present && member->added && balancer->keeping != BALLAST_KEEP_NOTHING) {
        work->plan->on_kept(balancer, url, "its addition");
        follow_member_plan(work, balancer, member, &balancer->member_defaults);
        return;
    }
    if (present) {
        const char *why = member->added ? PERSIST_OFF : BALLAST_NOT_CONFIGURED;
        tell(work, balancer, (ballast_event_text_t){.member = url, .what = "removed", .why = why});
    }
    member->added = true; /* so that nothing is kept of it once it has left */
    member->draft.presence = BALLAST_LEAVING;
}

static const char *key_of(apr_pool_t *pool, const char *vhost, const char *name)
{
    return apr_pstrcat(pool, vhost, "/", name, NULL);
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
        BALLAST_COPY(balancer->vhost, plan->vhost);
        BALLAST_COPY(balancer->name, plan->name);
        ballast_balancer_unlock(board, balancer);
    }
    return balancer;
}

static bool place_balancers(const work_t *work)
{
    ballast_board_t *board = work->board;
    apr_hash_t *known = apr_hash_make(work->pool);
    for (apr_uint32_t slot = 0; slot < ballast_balancer_slots(board); slot++) {
        ballast_balancer_t *balancer = &board->balancers[slot];
        if (balancer->presence != BALLAST_FREE) {
            apr_hash_set(known,
                         key_of(work->pool, BALLAST_DUP(work->pool, balancer->vhost),
                                BALLAST_DUP(work->pool, balancer->name)),
                         APR_HASH_KEY_STRING, balancer);
        }
    }
    apr_uint32_t first_free = 0;
    for (int i = 0; i < work->plan->count; i++) {
        ballast_balancer_plan_t *plan = work->plan->balancers[i];
        ballast_balancer_t *balancer =
            apr_hash_get(known, key_of(work->pool, plan->vhost, plan->name), APR_HASH_KEY_STRING);
        if (!balancer && !(balancer = prepare_balancer(board, plan, &first_free))) {
            return false;
        }
        plan->is_new = balancer->presence != BALLAST_PRESENT;
        plan->ref = (ballast_ref_t){ballast_balancer_slot(board, balancer), balancer->generation};
        work->plan_of[plan->ref.slot] = plan;
    }
    return true;
}

static bool draft_balancer(const work_t *work, const ballast_balancer_plan_t *plan)
{
    ballast_balancer_t *balancer = &work->board->balancers[plan->ref.slot];
    ballast_draft_open_balancer(balancer);
    if (plan->is_new) {
        balancer->draft.overridden = 0;
        BALLAST_COPY(balancer->nonce, plan->nonce);
        BALLAST_COPY(balancer->secret, plan->secret);
    }
    apr_uint32_t moved_variants = 0;
    for (int i = 0; i < BALLAST_MAX_FIELDS; i++) {
        moved_variants |= (apr_uint32_t)(balancer->variants[i] != plan->variants[i]) << i;
        balancer->variants[i] = plan->variants[i];
    }
    follow_plan(work, &(settings_t){plan, NULL, &ballast_balancer_fields, &balancer->draft.live,
                                    &balancer->configured, &plan->settings,
                                    &balancer->draft.overridden, moved_variants});
    balancer->member_defaults = plan->member_defaults;
    balancer->persistent = plan->keeping == BALLAST_KEEP_ON_DISK;
    balancer->presence = BALLAST_PRESENT;

    bool fits = true;
    for (int i = 0; fits && i < plan->member_count; i++) {
        fits = draft_configured_member(work, plan, i);
    }
    return fits;
}

static bool draft_plan(const work_t *work)
{
    ballast_board_t *board = work->board;
    bool fits = place_balancers(work);
    for (int i = 0; fits && i < work->plan->count; i++) {
        fits = draft_balancer(work, work->plan->balancers[i]);
    }
    for (apr_uint32_t slot = 0; fits && slot < ballast_member_slots(board); slot++) {
        ballast_member_t *member = &board->members[slot];
        apr_uint32_t balancer = member->balancer;
        if (!work->in_plan[slot] && member->presence != BALLAST_FREE &&
            ballast_balancer_at(board, balancer) && work->plan_of[balancer]) {
            draft_other_member(work, work->plan_of[balancer], member);
        }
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
        .board = board,
        .plan = plan,
        .pool = plan->pool,
        .plan_of = apr_pcalloc(plan->pool, board->capacity.balancers * sizeof(void *)),
        .in_plan = apr_pcalloc(plan->pool, board->capacity.members * sizeof(bool)),
    };
    ballast_edit_lock(board);
    ballast_records_sweep(board);
    work.index = ballast_member_index(plan->pool, board);
    bool fits = draft_plan(&work);
    if (fits) {
        ballast_drafts_commit(board, BALLAST_BY_CONFIGURATION);
        board->configuration = ++board->header->configuration;
        board->header->prober = 0;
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
