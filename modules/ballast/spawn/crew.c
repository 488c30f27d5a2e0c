#include "spawn/crew.h"

#include "core/edit/edit.h"
#include "core/state.h"
#include "core/text.h"
#include "spawn/keeper.h"
#include "spawn/listener.h"

#include <apr_hash.h>
#include <errno.h>
#include <string.h>

#define LONGEST_DRAIN apr_time_from_sec(300)
#define TIME_TO_WAKE apr_time_from_sec(1)
#define PAUSE_AFTER_REFUSAL apr_time_from_sec(1)

typedef struct {
    ballast_supervisor_t *supervisor;
    ballast_yard_t *yard;
    apr_pool_t *pool;
    apr_time_t now;
    apr_hash_t *members; /* the spawned ones, present or leaving, by id */
} round_t;

ballast_crew_t *ballast_crew_of(const ballast_supervisor_t *supervisor,
                                const ballast_place_t *place)
{
    for (int i = 0; i < supervisor->count; i++) {
        if (supervisor->crews[i]->owner == place->owner) {
            return supervisor->crews[i];
        }
    }
    return NULL;
}

static void index_members(round_t *round)
{
    const ballast_board_t *board = round->supervisor->board;
    round->members = apr_hash_make(round->pool);
    for (apr_uint32_t slot = 0; slot < ballast_member_slots(board); slot++) {
        ballast_member_t *member = &board->members[slot];
        if (member->source == BALLAST_SOURCE_SPAWN && member->presence != BALLAST_FREE) {
            apr_hash_set(round->members,
                         apr_pmemdup(round->pool, &member->candidate.id, sizeof(apr_uint64_t)),
                         sizeof(apr_uint64_t), member);
        }
    }
}

static const ballast_member_t *member_of(const round_t *round, const ballast_place_t *place)
{
    apr_uint64_t id = ballast_hash(place->url);
    return apr_hash_get(round->members, &id, sizeof id);
}

static bool is_present(const ballast_member_t *member)
{
    return member && member->presence == BALLAST_PRESENT;
}

static bool is_held(const ballast_member_t *member)
{
    return member->live.disabled || member->live.stopped || member->live.draining;
}

static ballast_watch_t *watch_of(const round_t *round, const ballast_place_t *place)
{
    return &round->supervisor->watches[place - round->yard->places];
}

static bool is_kept(const ballast_place_t *place)
{
    apr_uint32_t phase = place->phase;
    return phase != BALLAST_VACANT && phase != BALLAST_ENDED;
}

static bool is_active(const ballast_place_t *place)
{
    return is_kept(place) && !place->retired;
}

static const ballast_problem_t *submit(const round_t *round, ballast_action_t action,
                                       apr_uint32_t slot, const char *url)
{
    const ballast_balancer_t *balancer = &round->supervisor->board->balancers[slot];
    ballast_balancer_name_t name = {BALLAST_DUP(round->pool, balancer->vhost),
                                    BALLAST_DUP(round->pool, balancer->name)};
    ballast_edit_t *edit = ballast_edit_create(round->pool, BALLAST_BY_SUPERVISOR, "");
    edit->source = BALLAST_SOURCE_SPAWN;
    ballast_edit_push(edit, (ballast_change_t){action, name, .member = url});
    if (action == BALLAST_ADD && balancer->spawning.is_closed) {
        const ballast_field_t *field = ballast_field_named(&ballast_member_fields, "disabled");
        edit->why = "all other members are taken out";
        ballast_edit_push(edit, (ballast_change_t){BALLAST_SET, name, url, field, .value = "On"});
    }
    return ballast_edit_submit(round->supervisor->board, edit);
}

static void withdraw(const round_t *round, const ballast_member_t *member)
{
    apr_uint32_t slot = member->balancer;
    const ballast_balancer_t *balancer = ballast_balancer_at(round->supervisor->board, slot);
    if (balancer && balancer->presence == BALLAST_PRESENT) {
        submit(round, BALLAST_REMOVE, slot, BALLAST_DUP(round->pool, member->url));
    }
}

static void observe(const round_t *round, const ballast_crew_t *crew, ballast_place_t *place)
{
    const ballast_member_t *member = member_of(round, place);
    ballast_watch_t *watch = watch_of(round, place);
    if (watch->listed && (!is_present(member) || ballast_member_may_be_stalled(member))) {
        place->retired = round->now;
    }
    bool needed = member ? member->candidate.busy || member->counters.elected != watch->elected
                         : round->supervisor->board->balancers[crew->balancer.slot].waiting != 0;

    /* If a member that was taken out were ended as idle, the next would serve. */
    if (needed || !watch->last_used || (member && is_held(member))) {
        watch->last_used = round->now;
    }
    watch->elected = member ? member->counters.elected : 0;
    place->outdated |=
        crew->bounds.maxrequests && watch->elected >= (apr_uint64_t)crew->bounds.maxrequests;
}

/* A privileged process builds no roster and so cannot serve the queue. A waiter that wakes does. */
static void wake_waiters(const ballast_board_t *board, apr_uint32_t balancer)
{
    for (apr_uint32_t slot = 0; slot < ballast_lease_slots(board); slot++) {
        ballast_lease_t *lease = &board->leases[slot];
        if (lease->state == BALLAST_LEASE_WAITING && lease->balancer == balancer) {
            ballast_word_wake(&lease->state);
        }
    }
}

static void refuse(const round_t *round, ballast_crew_t *crew, const ballast_place_t *place,
                   const char *what, const char *why)
{
    round->supervisor->log(crew, place, true, apr_pstrcat(round->pool, what, ": ", why, NULL));
    crew->next_start = round->now + PAUSE_AFTER_REFUSAL;
}

/* Returns whether it has just become a member. */
static bool enlist(const round_t *round, ballast_crew_t *crew, ballast_place_t *place,
                   ballast_phase_t phase)
{
    ballast_watch_t *watch = watch_of(round, place);
    bool present = is_present(member_of(round, place));
    watch->listed = phase == BALLAST_READY && !place->retired;
    if (!watch->listed || present) {
        return false;
    }
    watch->last_used = round->now;
    const ballast_problem_t *problem = submit(round, BALLAST_ADD, crew->balancer.slot, place->url);
    if (problem) {
        refuse(round, crew, place, "could not be made a member, so it is replaced",
               problem->detail);
    }
    return !problem;
}

/* Starts one process. False if starts are paused, or it failed. */
static bool start(const round_t *round, ballast_crew_t *crew, bool relieves)
{
    ballast_supervisor_t *supervisor = round->supervisor;
    if (crew->obstacle || round->now < crew->next_start) {
        return false;
    }
    ballast_place_t *place = ballast_yard_claim(round->yard);
    if (!place) {
        refuse(round, crew, NULL, "cannot start a process", BALLAST_YARD_IS_FULL);
        return false;
    }
    place->owner = crew->owner;
    place->digest = crew->digest;
    place->relieves = relieves;
    *watch_of(round, place) = (ballast_watch_t){0};
    if (!ballast_listener_name(round->yard, place, &crew->program, supervisor->socket_prefix) ||
        !ballast_keeper_start(&supervisor->context, place, &crew->program)) {
        refuse(round, crew, NULL, "cannot start a process", strerror(errno));
        return false;
    }
    return true;
}

typedef struct {
    ballast_place_t **places;
    ballast_process_t *processes;
    int count, leaving;
} inventory_t;

static inventory_t take_inventory(const round_t *round, const ballast_crew_t *crew, bool restart)
{
    ballast_yard_t *yard = round->yard;
    inventory_t found = {apr_palloc(round->pool, yard->used * sizeof(void *)),
                         apr_palloc(round->pool, yard->used * sizeof *found.processes), 0, 0};
    for (ballast_place_t *place = yard->places; place < yard->places + yard->used; place++) {
        if (place->owner != crew->owner || !is_kept(place)) {
            continue;
        }
        if (!place->retired) {
            place->outdated |= restart;
            observe(round, crew, place);
        }
        if (place->retired) {
            found.leaving++;
        } else {
            found.places[found.count] = place;
            found.processes[found.count++] =
                (ballast_process_t){place->phase, place->outdated || place->digest != crew->digest,
                                    place->relieves, watch_of(round, place)->last_used, false};
        }
    }
    return found;
}

static void publish(const ballast_crew_t *crew, const inventory_t *found, int starts,
                    ballast_spawning_t *shown)
{
    apr_uint32_t starting = (apr_uint32_t)starts;
    apr_uint32_t outdated = 0;
    const char *failure = crew->obstacle ? crew->obstacle : "";
    for (int i = 0; i < found->count; i++) {
        const ballast_process_t *process = &found->processes[i];
        if (!process->retire) {
            starting += process->phase == BALLAST_STARTING;
            outdated += process->outdated;
            failure = process->phase == BALLAST_FAILING ? found->places[i]->failure : failure;
        }
    }
    shown->starting = starting;
    shown->outdated = outdated;
    BALLAST_COPY(shown->failure, failure);
}

/* Requests that a new member is about to take must not start yet another process. */
static apr_uint32_t unserved(const round_t *round, const ballast_crew_t *crew,
                             const inventory_t *found)
{
    apr_int64_t waiting = round->supervisor->board->balancers[crew->balancer.slot].waiting;
    for (int i = 0; i < found->count; i++) {
        const ballast_watch_t *watch = watch_of(round, found->places[i]);
        if (watch->listed && !watch->elected && round->now < watch->last_used + TIME_TO_WAKE) {
            waiting -= crew->maxbusy && crew->maxbusy < waiting ? crew->maxbusy : waiting;
        }
    }
    return (apr_uint32_t)waiting;
}

/* A process that has ended or is starting has no member, and leaves the pool as it was. */
static bool is_closed(const round_t *round, const inventory_t *found, bool was_closed)
{
    int present = 0;
    int held = 0;
    for (int i = 0; i < found->count; i++) {
        const ballast_member_t *member = member_of(round, found->places[i]);
        present += is_present(member);
        held += is_present(member) && is_held(member);
    }
    return present ? held == present : was_closed && found->count;
}

static void tend_crew(const round_t *round, ballast_crew_t *crew)
{
    ballast_board_t *board = round->supervisor->board;
    ballast_balancer_t *balancer = &board->balancers[crew->balancer.slot];
    ballast_spawning_t *shown = &balancer->spawning;
    apr_uint32_t restarts = shown->restarts_asked;
    inventory_t found = take_inventory(round, crew, restarts != shown->restarts_begun);

    shown->is_closed = is_closed(round, &found, shown->is_closed);
    bool enlisted = false;
    for (int i = 0; i < found.count; i++) {
        enlisted |= enlist(round, crew, found.places[i], found.processes[i].phase);
    }
    if (enlisted) {
        wake_waiters(board, crew->balancer.slot);
    }

    ballast_demand_t demand = {shown->is_closed ? 0 : unserved(round, crew, &found), crew->maxbusy,
                               round->now, found.leaving};
    ballast_orders_t orders = ballast_decide(&crew->bounds, &demand, found.processes, found.count);
    shown->has_room = orders.room;
    for (int i = 0; i < found.count; i++) {
        found.places[i]->relieves = found.processes[i].relieves;
        found.places[i]->retired = found.processes[i].retire ? round->now : 0;
    }
    int starts = 0;
    for (int i = 0; i < orders.more + orders.relief; i++) {
        starts += start(round, crew, i == orders.more);
    }
    publish(crew, &found, starts, shown);
    shown->restarts_begun = restarts;
}

/* Also those whose place is gone, as after the death of a keeper. */
static void withdraw_unwanted(const round_t *round)
{
    ballast_yard_t *yard = round->yard;
    apr_hash_t *unwanted = apr_hash_copy(round->pool, round->members);
    for (ballast_place_t *place = yard->places; place < yard->places + yard->used; place++) {
        if (is_active(place) && watch_of(round, place)->listed) {
            apr_uint64_t id = ballast_hash(place->url);
            apr_hash_set(unwanted, &id, sizeof id, NULL);
        }
    }
    for (apr_hash_index_t *at = apr_hash_first(round->pool, unwanted); at; at = apr_hash_next(at)) {
        if (is_present(apr_hash_this_val(at))) {
            withdraw(round, apr_hash_this_val(at));
        }
    }
}

static void dismiss_drained(const round_t *round)
{
    ballast_yard_t *yard = round->yard;
    for (ballast_place_t *place = yard->places; place < yard->places + yard->used; place++) {
        if (place->phase != BALLAST_VACANT && place->retired) {
            const ballast_member_t *member = member_of(round, place);
            if (!member || !member->candidate.busy || round->now > place->retired + LONGEST_DRAIN) {
                ballast_place_dismiss(place);
            }
        }
    }
}

void ballast_crews_tend(ballast_supervisor_t *supervisor, apr_pool_t *scratch)
{
    ballast_yard_t *yard = supervisor->context.yard;
    round_t round = {supervisor, yard, scratch, supervisor->context.now(), NULL};
    for (ballast_place_t *place = yard->places; place < yard->places + yard->used; place++) {
        if (is_active(place) && !ballast_crew_of(supervisor, place)) {
            place->retired = round.now;
        }
    }
    index_members(&round);
    for (int i = 0; i < supervisor->count; i++) {
        tend_crew(&round, supervisor->crews[i]);
    }
    index_members(&round);
    withdraw_unwanted(&round);
    dismiss_drained(&round);
}
