#include "core/edit/restore.h"

#include "core/edit/edit.h"
#include "core/text.h"
#include "core/values.h"

#include <apr_hash.h>
#include <string.h>

typedef struct {
    ballast_board_t *board;
    const ballast_plan_t *plan;
    const ballast_balancer_plan_t *balancer;
    ballast_edit_t *edit;
} work_t;

static void drop(const work_t *work, ballast_event_text_t text)
{
    text.balancer = work->balancer->ref.slot;
    text.who = BALLAST_BY_CONFIGURATION;
    ballast_event_record(work->board, text);
}

static int manner_of(const work_t *work, bool is_local)
{
    if (!work->balancer->fleet) {
        return BALLAST_AS_USUAL;
    }
    return is_local ? BALLAST_LOCALLY : BALLAST_AS_THE_FLEET_HAD_IT;
}

/* An override stays if it was made against `planned` or `former`. If `planned` is NULL, or in a
 * fleet, any does. */
static void push_overrides(const work_t *work, const apr_array_header_t *overrides,
                           const char *member, const void *planned, const void *former)
{
    apr_pool_t *pool = work->edit->pool;
    for (int i = 0; i < overrides->nelts; i++) {
        const ballast_saved_override_t *saved =
            &APR_ARRAY_IDX(overrides, i, ballast_saved_override_t);
        const ballast_field_t *field = saved->field;
        const char *configured =
            planned ? ballast_value_text(pool, field, planned) : saved->configured;
        bool same =
            strcmp(configured, saved->configured) == 0 ||
            (former && strcmp(ballast_value_text(pool, field, former), saved->configured) == 0);
        apr_uint32_t variants =
            member ? 0 : work->balancer->variants[field - ballast_balancer_fields.fields];
        const ballast_problem_t *refusal =
            work->plan->validate
                ? work->plan->validate(pool, NULL, work->balancer->ref, field, saved->value)
                : NULL;
        if (refusal || (!work->balancer->fleet && (!same || variants != saved->variants))) {
            drop(work, (ballast_event_text_t){.member = member,
                                              .what = field->name,
                                              .old = saved->value,
                                              .new = configured,
                                              .why = refusal ? refusal->detail
                                                             : BALLAST_CONFIGURATION_WINS});
        } else {
            ballast_edit_push(work->edit,
                              (ballast_change_t){.action = BALLAST_SET,
                                                 .balancer = BALLAST_NAME_OF(work->balancer),
                                                 .member = member,
                                                 .field = field,
                                                 .value = saved->value,
                                                 .note = saved->note,
                                                 .manner = manner_of(work, saved->is_local)});
        }
    }
}

static ballast_member_plan_t plan_of(const work_t *work, const ballast_saved_member_t *saved,
                                     ballast_source_t source, apr_uint64_t discovery)
{
    ballast_member_plan_t plan = {
        .url = saved->url,
        .settings = ballast_plan_settings(work->balancer, source, discovery, saved->url),
        .declared = saved->declared,
        .name = discovery ? saved->name : NULL,
        .is_untested = saved->untested,
        .untrusted = saved->trust == BALLAST_UNTRUSTED ||
                     (saved->added && !saved->trust && work->balancer->has_growth)};
    ballast_values_copy(&ballast_member_fields, plan.declared, &plan.settings, &saved->settings);
    return plan;
}

/* A member that this server alone has brought back is removed and added, as it was then. */
static void push_return(const work_t *work, const ballast_saved_member_t *saved)
{
    ballast_change_t change = {BALLAST_REMOVE, BALLAST_NAME_OF(work->balancer),
                               .member = saved->url};
    if (work->balancer->fleet && saved->is_local && !saved->added) {
        ballast_edit_push(work->edit, change);
        change.action = BALLAST_ADD;
        change.manner = BALLAST_LOCALLY;
        ballast_edit_push(work->edit, change);
    }
}

static void push_edits(const work_t *work, const ballast_saved_member_t *saved, const void *planned,
                       const void *former)
{
    if (saved->removed) {
        ballast_edit_push(work->edit,
                          (ballast_change_t){BALLAST_REMOVE, BALLAST_NAME_OF(work->balancer),
                                             .member = saved->url,
                                             .manner = manner_of(work, saved->is_local)});
    } else {
        push_return(work, saved);
        push_overrides(work, saved->overrides, saved->url, planned, former);
    }
}

/* The first release gave an added member nothing from its siblings, and saved its overrides against
 * the balancer's plain defaults. */
static void push_added(const work_t *work, const ballast_saved_member_t *saved)
{
    ballast_member_plan_t *plan = apr_palloc(work->edit->pool, sizeof *plan);
    *plan = plan_of(work, saved, BALLAST_SOURCE_API, 0);
    ballast_edit_push(work->edit, (ballast_change_t){BALLAST_ADD, BALLAST_NAME_OF(work->balancer),
                                                     .member = saved->url, .plan = plan,
                                                     .manner = manner_of(work, saved->is_local)});
    push_edits(work, saved, &plan->settings, &work->balancer->member_defaults);
}

static void push_declaration(const work_t *work, const ballast_discovery_plan_t *line,
                             const apr_array_header_t *members, bool with_absent)
{
    apr_pool_t *pool = work->edit->pool;
    ballast_membership_t *membership = apr_palloc(pool, sizeof *membership);
    *membership = (ballast_membership_t){
        line->source,
        BALLAST_WANT_ONLY,
        apr_palloc(pool, (apr_size_t)members->nelts * sizeof(ballast_member_plan_t)),
        .why = "it was no longer listed",
        .are_proven = true,
        .discovery = line->id,
        .is_live = true};
    for (int i = 0; i < members->nelts; i++) {
        const ballast_saved_member_t *saved = APR_ARRAY_IDX(members, i, ballast_saved_member_t *);
        if (with_absent || !saved->absent) {
            membership->members[membership->count++] = plan_of(work, saved, line->source, line->id);
        }
    }
    ballast_edit_push(work->edit,
                      (ballast_change_t){BALLAST_DECLARE, BALLAST_NAME_OF(work->balancer),
                                         .membership = membership});
}

/* An absent member is brought in for its edits and let go again, so they wait for its return. */
static void push_discovered(const work_t *work, const ballast_discovery_plan_t *line,
                            const apr_array_header_t *members)
{
    push_declaration(work, line, members, true);
    for (int i = 0; i < members->nelts; i++) {
        push_edits(work, APR_ARRAY_IDX(members, i, ballast_saved_member_t *), NULL, NULL);
    }
    push_declaration(work, line, members, false);
}

/* The index of the member's BallastDiscover line, or -1. */
static int line_of(const ballast_balancer_plan_t *balancer, const ballast_saved_member_t *saved)
{
    int index = saved->discovery ? balancer->discovery_count - 1 : -1;
    while (index >= 0 && balancer->discoveries[index]->id != ballast_hash(saved->discovery)) {
        index--;
    }
    return index;
}

/* As at a reload, a line that is new inherits the members of lines that have gone. */
static int heir_of(const ballast_balancer_plan_t *balancer, const ballast_saved_balancer_t *saved)
{
    bool is_known[BALLAST_MAX_DISCOVERIES] = {false};
    for (int i = 0; i < saved->members->nelts; i++) {
        int line = line_of(balancer, &APR_ARRAY_IDX(saved->members, i, ballast_saved_member_t));
        if (line >= 0) {
            is_known[line] = true;
        }
    }
    for (int i = 0; i < balancer->discovery_count; i++) {
        if (!is_known[i]) {
            return i;
        }
    }
    return -1;
}

static void push_balancer(const work_t *work, const ballast_saved_balancer_t *saved)
{
    const ballast_balancer_plan_t *balancer = work->balancer;
    apr_hash_t *planned = apr_hash_make(work->edit->pool);
    for (int i = 0; i < balancer->member_count; i++) {
        apr_hash_set(planned, balancer->members[i].url, APR_HASH_KEY_STRING, &balancer->members[i]);
    }
    push_overrides(work, saved->overrides, NULL, &balancer->settings, NULL);
    apr_array_header_t *discovered[BALLAST_MAX_DISCOVERIES];
    for (int i = 0; i < BALLAST_MAX_DISCOVERIES; i++) {
        discovered[i] = apr_array_make(work->edit->pool, 0, sizeof(void *));
    }
    int heir = heir_of(balancer, saved);
    for (int i = 0; i < saved->members->nelts; i++) {
        const ballast_saved_member_t *member =
            &APR_ARRAY_IDX(saved->members, i, ballast_saved_member_t);
        const ballast_member_plan_t *configured =
            apr_hash_get(planned, member->url, APR_HASH_KEY_STRING);
        int line = line_of(balancer, member);
        line = line < 0 && member->discovery ? heir : line;
        if (configured) {
            push_edits(work, member, &configured->settings, NULL);
        } else if (member->added) {
            push_added(work, member);
        } else if (line >= 0) {
            APR_ARRAY_PUSH(discovered[line], const ballast_saved_member_t *) = member;
        } else {
            drop(work, (ballast_event_text_t){.member = member->url,
                                              .what = "removed",
                                              .why = BALLAST_NOT_CONFIGURED});
        }
    }
    for (int i = 0; i < balancer->discovery_count; i++) {
        push_discovered(work, balancer->discoveries[i], discovered[i]);
    }
}

static const ballast_balancer_plan_t *taker_of(const ballast_saved_balancer_t *saved,
                                               const ballast_plan_t *plan, ballast_keeping_t least)
{
    for (int i = 0; i < plan->count; i++) {
        const ballast_balancer_plan_t *balancer = plan->balancers[i];
        if (balancer->is_new && balancer->keeping >= least &&
            strcmp(balancer->name, saved->name) == 0 &&
            strcmp(balancer->vhost, saved->vhost) == 0) {
            return balancer;
        }
    }
    return NULL;
}

static void restore_keys(const work_t *work, const ballast_saved_balancer_t *saved)
{
    ballast_balancer_t *balancer = &work->board->balancers[work->balancer->ref.slot];
    const char *fleet = work->balancer->fleet;
    BALLAST_COPY(balancer->nonce, saved->nonce);
    BALLAST_COPY(balancer->secret, saved->secret);
    if (fleet && saved->fleet && strcmp(fleet, saved->fleet) == 0) {
        balancer->fleet.serial = saved->serial;
    }
}

ballast_problem_t *ballast_restore(ballast_board_t *board, const ballast_plan_t *plan,
                                   const apr_array_header_t *saved, ballast_keeping_t least,
                                   const char *why)
{
    const ballast_saved_balancer_t *balancers = (const ballast_saved_balancer_t *)saved->elts;
    work_t work = {board, plan, NULL, ballast_edit_create(plan->pool, "restart", why)};
    work.edit->are_proven = work.edit->restores = true;
    for (int i = 0; i < saved->nelts; i++) {
        if ((work.balancer = taker_of(&balancers[i], plan, least))) {
            push_balancer(&work, &balancers[i]);
        }
    }
    ballast_problem_t *problem = ballast_edit_submit(board, work.edit);
    for (int i = 0; !problem && i < saved->nelts; i++) {
        if ((work.balancer = taker_of(&balancers[i], plan, least))) {
            restore_keys(&work, &balancers[i]);
        }
    }
    return problem;
}
