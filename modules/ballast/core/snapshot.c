#include "core/snapshot.h"

#include "core/closing.h"
#include "core/diagnosis.h"
#include "core/edit/draft.h"
#include "core/edit/notes.h"
#include "core/edit/reconcile.h"
#include "core/text.h"

#include <apr_tables.h>
#include <stdlib.h>
#include <string.h>

#define MEMBERS_PER_LOCK 32
#define FEW_MEMBERS 256
#define MOST_MEMBER_FINDINGS 100

typedef bool wanted_fn(const ballast_member_t *member);

static bool is_shown(const ballast_member_t *member)
{
    return member->presence != BALLAST_FREE && ballast_is_wanted(member);
}

static bool is_edited(const ballast_member_t *member)
{
    ballast_presence_t presence = ballast_draft_presence(member);
    const ballast_source_rules_t *rules = ballast_rules_of(ballast_draft_source(member));
    if (presence != BALLAST_PRESENT) {
        return presence != BALLAST_FREE && rules->keeps_removal;
    }
    bool is_listed = ballast_is_discovered(ballast_draft_source(member)) &&
                     !ballast_draft_origin(member)->lingering;
    return rules->is_edit || is_listed ||
           (member->draft.open ? member->draft.local : member->local).membership ||
           (rules->saves_overrides &&
            (member->draft.open ? member->draft.overridden : member->overridden));
}

static void copy_member(apr_pool_t *pool, ballast_member_snapshot_t *copy,
                        const ballast_board_t *board, const ballast_member_t *member,
                        apr_time_t now)
{
    bool drafted = member->draft.open;
    copy->ref = (ballast_ref_t){ballast_member_slot(board, member), member->generation};
    copy->source = ballast_draft_source(member);
    copy->removed = ballast_draft_presence(member) != BALLAST_PRESENT;
    copy->origin = *ballast_draft_origin(member);
    copy->origin.name[sizeof copy->origin.name - 1] = '\0';
    copy->untested = !copy->removed && ballast_will_be_untested(member);
    copy->drains = ballast_member_drains(member);
    BALLAST_COPY(copy->reason, ballast_member_reason(member));
    copy->state = ballast_member_state(member, now);
    copy->answer_time = member->answer_time;
    copy->connect_time = member->connect_time;
    copy->streams = member->streams;
    copy->health = member->health;
    copy->candidate = member->candidate;
    copy->counters = member->counters;
    copy->live = drafted ? member->draft.live : member->live;
    copy->configured = drafted ? member->draft.configured : member->configured;
    copy->overridden = drafted ? member->draft.overridden : member->overridden;
    copy->local = drafted ? member->draft.local : member->local;
    copy->local.fields &= copy->overridden;
    copy->notes = ballast_notes_copy(pool, board, drafted ? &member->draft.notes : &member->notes,
                                     copy->overridden);
    copy->url = BALLAST_DUP(pool, member->url);
    copy->position = member->position;
    copy->revision = member->revision;
}

/* `glance` may be NULL. */
static void complete_member(apr_pool_t *pool, const ballast_board_t *board,
                            const ballast_balancer_snapshot_t *balancer,
                            const ballast_glance_t *glance, ballast_member_snapshot_t *member)
{
    member->local = balancer->fleet && !ballast_rules_of(member->source)->is_local
                        ? member->local
                        : (ballast_local_edits_t){0};
    member->is_async = balancer->live.async || member->streams || member->counters.connects;
    member->id = apr_psprintf(pool, "%016" APR_UINT64_T_HEX_FMT, member->candidate.id);
    if (glance) {
        member->share = glance->share;
        member->findings = glance->findings;
        member->last_sticky =
            glance->sticky_age < 0 ? 0 : board->host.calendar() - glance->sticky_age;
    }
}

static void copy_members(apr_pool_t *pool, ballast_board_t *board,
                         ballast_balancer_snapshot_t *copy, const apr_array_header_t *list,
                         bool whole, bool with_particulars)
{
    ballast_balancer_t *balancer = &board->balancers[copy->ref.slot];
    ballast_member_t **members = (ballast_member_t **)list->elts;
    ballast_members_sort(members, list->nelts);
    copy->count = list->nelts;
    copy->members =
        whole ? apr_pcalloc(pool, (apr_size_t)copy->count * sizeof *copy->members) : NULL;
    double shares = 0;
    for (int first = 0; first < copy->count; first += MEMBERS_PER_LOCK) {
        ballast_balancer_lock(board, balancer);
        apr_time_t now = board->host.now();
        for (int i = first; i < copy->count && i < first + MEMBERS_PER_LOCK; i++) {
            if (whole) {
                copy_member(pool, &copy->members[i], board, members[i], now);
            }
            if (copy->glances) {
                copy->glances[i] = ballast_glance(pool, board, members[i], with_particulars, now);
                shares += copy->glances[i].share;
            }
        }
        ballast_balancer_unlock(board, balancer);
    }
    for (int i = 0; i < copy->count; i++) {
        if (copy->glances && shares > 0) {
            copy->glances[i].share /= shares;
        }
        if (whole) {
            complete_member(pool, board, copy, copy->glances ? &copy->glances[i] : NULL,
                            &copy->members[i]);
        }
    }
}

static void copy_spawning(apr_pool_t *pool, const ballast_spawning_t *spawning,
                          ballast_balancer_snapshot_t *copy)
{
    bool asked = spawning->restarts_asked != spawning->restarts_begun;
    copy->spawning.enabled = spawning->enabled != 0;
    copy->spawning.restarting = asked || spawning->outdated;
    copy->spawning.starting = spawning->starting;
    copy->spawning.failure = asked ? "" : BALLAST_DUP(pool, spawning->failure);
}

static void copy_discoveries(apr_pool_t *pool, const ballast_balancer_t *balancer,
                             ballast_balancer_snapshot_t *copy)
{
    copy->discovery_count = ballast_discovery_count(balancer);
    copy->discoveries = apr_pmemdup(pool, balancer->discoveries,
                                    (apr_size_t)copy->discovery_count * sizeof *copy->discoveries);
    for (int i = 0; i < copy->discovery_count; i++) {
        ballast_discovery_t *each = &copy->discoveries[i];
        each->target[sizeof each->target - 1] = each->error[sizeof each->error - 1] = '\0';
    }
}

int ballast_discovered_count(const ballast_balancer_snapshot_t *balancer,
                             const ballast_discovery_t *discovery)
{
    int count = 0;
    for (int i = 0; i < balancer->count; i++) {
        count += balancer->glances[i].discovery == discovery->id;
    }
    return count;
}

/* Outside a fleet, the figures can be those of this very moment. */
static void copy_canary(const ballast_canary_t *canary, apr_time_t now,
                        ballast_balancer_snapshot_t *copy)
{
    copy->is_halted = canary->is_halted;
    copy->step_elapsed = now - canary->began;
    copy->standing = canary->standing;
    copy->standing.reason[sizeof copy->standing.reason - 1] = '\0';
    if (!copy->fleet) {
        copy->standing = ballast_standing_of(&canary->figures, copy->standing.reason);
    }
}

static void copy_balancer(apr_pool_t *pool, ballast_board_t *board, apr_uint32_t slot,
                          ballast_balancer_snapshot_t *copy)
{
    ballast_balancer_t *balancer = &board->balancers[slot];
    bool drafted = balancer->draft.open;
    copy->ref = (ballast_ref_t){slot, balancer->generation};
    copy->vhost = BALLAST_DUP(pool, balancer->vhost);
    copy->name = BALLAST_DUP(pool, balancer->name);
    copy->nonce = BALLAST_DUP(pool, balancer->nonce);
    copy->secret = BALLAST_DUP(pool, balancer->secret);
    copy->live = drafted ? balancer->draft.live : balancer->live;
    copy->configured = balancer->configured;
    copy->overridden = drafted ? balancer->draft.overridden : balancer->overridden;
    copy->revision = balancer->revision;
    copy->notes = ballast_notes_copy(
        pool, board, drafted ? &balancer->draft.notes : &balancer->notes, copy->overridden);
    if (*balancer->fleet.name) {
        copy->fleet = BALLAST_DUP(pool, balancer->fleet.name);
        copy->serial = drafted ? balancer->draft.serial : balancer->fleet.serial;
        copy->local = (drafted ? balancer->draft.local : balancer->local).fields & copy->overridden;
        copy->fleet_is_connected = board->header->fleet.is_connected;
    }
    if (drafted && *balancer->draft.secret) {
        copy->secret = BALLAST_DUP(pool, balancer->draft.secret);
    }
    copy->has_growth = balancer->has_growth;
    copy->has_priorities = balancer->has_priorities;
    copy_spawning(pool, &balancer->spawning, copy);
    copy_discoveries(pool, balancer, copy);
    memcpy(copy->variants, balancer->variants, sizeof copy->variants);

    ballast_balancer_lock(board, balancer);
    copy->waiting = balancer->waiting;
    copy->counters = balancer->counters;
    if (balancer->canary.state == BALLAST_RUNNING) {
        copy_canary(&balancer->canary, board->host.now(), copy);
    }
    copy->hedges = copy->live.hedge || copy->counters.hedges;
    copy->hedge_delay = ballast_hedging_delay(&balancer->hedging, &copy->live);
    ballast_balancer_unlock(board, balancer);
}

/* By balancer slot. One pass over the members serves all balancers, however many there are. */
static apr_array_header_t **list_members(apr_pool_t *pool, ballast_board_t *board,
                                         const apr_uint32_t *slots, int count, wanted_fn *wanted)
{
    apr_array_header_t **lists = apr_pcalloc(pool, board->capacity.balancers * sizeof(void *));
    for (int i = 0; i < count; i++) {
        lists[slots[i]] = apr_array_make(pool, 8, sizeof(void *));
    }
    for (apr_uint32_t slot = 0, used = ballast_member_slots(board); slot < used; slot++) {
        ballast_member_t *member = &board->members[slot];
        apr_uint32_t balancer = member->balancer;
        if (balancer < board->capacity.balancers && lists[balancer] && wanted(member)) {
            APR_ARRAY_PUSH(lists[balancer], ballast_member_t *) = member;
        }
    }
    return lists;
}

/* Takes them out of the list. */
static void copy_removed(apr_pool_t *pool, ballast_board_t *board,
                         ballast_balancer_snapshot_t *copy, apr_array_header_t *list)
{
    ballast_member_t **members = (ballast_member_t **)list->elts;
    apr_array_header_t *removed = apr_array_make(pool, 0, sizeof(void *));
    for (int i = 0; i < list->nelts; i++) {
        if (members[i]->presence != BALLAST_PRESENT) {
            APR_ARRAY_PUSH(removed, ballast_member_t *) = members[i];
        } else {
            members[i - removed->nelts] = members[i];
        }
    }
    list->nelts -= removed->nelts;
    copy_members(pool, board, copy, removed, true, false);
    copy->removed = copy->members;
    copy->removed_count = copy->count;
}

static int graver_first(const void *one, const void *other)
{
    const ballast_finding_t *first = one;
    const ballast_finding_t *second = other;
    return first->kind != second->kind ? (int)first->kind - (int)second->kind
                                       : strcmp(first->member ? first->member : first->detail,
                                                second->member ? second->member : second->detail);
}

static void copy_findings(apr_pool_t *pool, ballast_board_t *board,
                          ballast_balancer_snapshot_t *copy)
{
    ballast_roster_t *roster = &board->rosters[copy->ref.slot];
    apr_array_header_t *findings = copy->findings =
        apr_array_make(pool, 0, sizeof(ballast_finding_t));
    copy->recent_span = ballast_recent_span(board->host.now());
    ballast_found_set_t any = 0;
    for (int i = 0; i < copy->count; i++) {
        any |= copy->glances[i].findings;
    }
    ballast_roster_lock(roster, board->host.now());
    for (ballast_found_t kind = 0; kind < BALLAST_KINDS_FOUND; kind++) {
        for (int i = 0; any >> kind & 1 && i < copy->count; i++) {
            if (copy->glances[i].findings >> kind & 1 && findings->nelts == MOST_MEMBER_FINDINGS) {
                copy->more_findings++;
            } else if (copy->glances[i].findings >> kind & 1) {
                APR_ARRAY_PUSH(findings, ballast_finding_t) = ballast_member_finding(
                    pool, roster, &board->members[copy->glances[i].ref.slot], kind);
            }
        }
    }
    ballast_own_findings(roster, findings);
    ballast_roster_unlock(roster);
    qsort(findings->elts, (size_t)findings->nelts, sizeof(ballast_finding_t), graver_first);
}

/* This comes after `busy` was copied, so the difference never hides a request. */
static void count_closed(apr_pool_t *pool, ballast_board_t *board,
                         ballast_balancer_snapshot_t *balancer)
{
    const apr_uint32_t *closed =
        ballast_count_closed(pool, board, &board->balancers[balancer->ref.slot]);
    for (int i = 0; closed && i < balancer->count; i++) {
        ballast_member_snapshot_t *member = &balancer->members[i];
        apr_uint32_t count = closed[member->ref.slot];
        member->closed = count < member->candidate.busy ? count : member->candidate.busy;
    }
}

const ballast_balancer_snapshot_t *ballast_snapshot_find(const ballast_snapshot_t *snapshot,
                                                         ballast_ref_t balancer)
{
    for (int i = 0; i < snapshot->count; i++) {
        if (snapshot->balancers[i].ref.slot == balancer.slot) {
            return &snapshot->balancers[i];
        }
    }
    return NULL;
}

bool ballast_limits_rates(const ballast_balancer_snapshot_t *balancer)
{
    return *balancer->live.ratelimit || balancer->counters.ratelimited ||
           balancer->counters.ratewouldlimit;
}

int ballast_drift(const ballast_balancer_snapshot_t *balancer, bool only_local)
{
    int count = __builtin_popcountll((only_local ? balancer->local : balancer->overridden) &
                                     ~ballast_internal_fields());
    for (int i = 0; i < balancer->count; i++) {
        count += only_local ? balancer->glances[i].local_edits : balancer->glances[i].edits;
    }
    for (int i = 0; i < balancer->removed_count; i++) {
        count += !only_local || balancer->removed[i].local.membership;
    }
    return count;
}

ballast_snapshot_t ballast_snapshot(apr_pool_t *pool, ballast_board_t *board,
                                    const ballast_ref_t *balancers, int count,
                                    ballast_depth_t depth)
{
    apr_uint32_t *slots = apr_palloc(pool, (apr_size_t)count * sizeof *slots);
    ballast_snapshot_t snapshot = {
        apr_pcalloc(pool, (apr_size_t)count * sizeof *snapshot.balancers), 0};
    ballast_edit_lock(board);
    for (int i = 0; i < count; i++) {
        const ballast_balancer_t *balancer = ballast_balancer_at(board, balancers[i].slot);
        if (balancer && balancer->generation == balancers[i].generation) {
            slots[snapshot.count++] = balancers[i].slot;
        }
    }
    apr_array_header_t **lists = list_members(pool, board, slots, snapshot.count, is_shown);
    int members = 0;
    for (int i = 0; i < snapshot.count; i++) {
        members += lists[slots[i]]->nelts;
    }
    bool whole =
        depth == BALLAST_COPIES || (depth == BALLAST_COPIES_IF_FEW && members <= FEW_MEMBERS);
    for (int i = 0; i < snapshot.count; i++) {
        ballast_balancer_snapshot_t *copy = &snapshot.balancers[i];
        apr_array_header_t *list = lists[slots[i]];
        copy_balancer(pool, board, slots[i], copy);
        copy_removed(pool, board, copy, list);
        copy->glances = apr_palloc(pool, (apr_size_t)list->nelts * sizeof *copy->glances);
        copy_members(pool, board, copy, list, whole, depth == BALLAST_PARTICULARS);
        copy_findings(pool, board, copy);
        if (whole) {
            count_closed(pool, board, copy);
        }
    }
    ballast_edit_unlock(board);
    return snapshot;
}

ballast_balancer_snapshot_t ballast_snapshot_some(apr_pool_t *pool, ballast_board_t *board,
                                                  const ballast_balancer_snapshot_t *balancer,
                                                  const int *indexes, int count)
{
    ballast_balancer_snapshot_t some = *balancer;
    some.members = apr_pcalloc(pool, (apr_size_t)count * sizeof *some.members);
    some.glances = NULL;
    some.count = 0;
    if (balancer->members) {
        for (; some.count < count; some.count++) {
            some.members[some.count] = balancer->members[indexes[some.count]];
        }
        return some;
    }
    ballast_balancer_t *record = &board->balancers[balancer->ref.slot];
    ballast_edit_lock(board);
    ballast_balancer_lock(board, record);
    for (int i = 0; i < count; i++) {
        const ballast_glance_t *glance = &balancer->glances[indexes[i]];
        const ballast_member_t *member = &board->members[glance->ref.slot];
        if (member->generation == glance->ref.generation) {
            copy_member(pool, &some.members[some.count], board, member, board->host.now());
            complete_member(pool, board, balancer, glance, &some.members[some.count++]);
        }
    }
    ballast_balancer_unlock(board, record);
    count_closed(pool, board, &some);
    ballast_edit_unlock(board);
    return some;
}

ballast_snapshot_t ballast_snapshot_edits(apr_pool_t *pool, ballast_board_t *board,
                                          bool persistent_only)
{
    apr_uint32_t used = ballast_balancer_slots(board);
    apr_uint32_t *slots = apr_palloc(pool, used * sizeof *slots);
    int found = 0;
    for (apr_uint32_t slot = 0; slot < used; slot++) {
        const ballast_balancer_t *balancer = &board->balancers[slot];
        if (balancer->presence == BALLAST_PRESENT && (balancer->persistent || !persistent_only)) {
            slots[found++] = slot;
        }
    }
    apr_array_header_t **lists = list_members(pool, board, slots, found, is_edited);
    ballast_snapshot_t snapshot = {
        apr_pcalloc(pool, (apr_size_t)found * sizeof *snapshot.balancers), found};
    for (int i = 0; i < found; i++) {
        copy_balancer(pool, board, slots[i], &snapshot.balancers[i]);
        copy_members(pool, board, &snapshot.balancers[i], lists[slots[i]], true, false);
    }
    return snapshot;
}
