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

static void push_overrides(const work_t *work, const apr_array_header_t *overrides,
                           const char *member, const void *planned)
{
    apr_pool_t *pool = work->edit->pool;
    for (int i = 0; i < overrides->nelts; i++) {
        const ballast_saved_override_t *saved =
            &APR_ARRAY_IDX(overrides, i, ballast_saved_override_t);
        const ballast_field_t *field = saved->field;
        const char *configured = ballast_value_text(pool, field, planned);
        apr_uint32_t variants =
            member ? 0 : work->balancer->variants[field - ballast_balancer_fields.fields];
        const ballast_problem_t *refusal =
            work->plan->validate
                ? work->plan->validate(pool, NULL, work->balancer->ref, field, saved->value)
                : NULL;
        if (refusal || strcmp(configured, saved->configured) != 0 || variants != saved->variants) {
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
                                                 .value = saved->value});
        }
    }
}

static void push_member(const work_t *work, const ballast_saved_member_t *saved,
                        const ballast_member_plan_t *planned)
{
    ballast_change_t change = {.balancer = BALLAST_NAME_OF(work->balancer), .member = saved->url};
    if (!planned && !saved->added) {
        drop(work, (ballast_event_text_t){
                       .member = saved->url, .what = "removed", .why = BALLAST_NOT_CONFIGURED});
        return;
    }
    if (saved->removed || !planned) {
        change.action = saved->removed ? BALLAST_REMOVE : BALLAST_ADD;
        ballast_edit_push(work->edit, change);
    }
    if (!saved->removed) {
        push_overrides(work, saved->overrides, saved->url,
                       planned ? &planned->settings : &work->balancer->member_defaults);
    }
}

static void push_balancer(const work_t *work, const ballast_saved_balancer_t *saved)
{
    const ballast_balancer_plan_t *balancer = work->balancer;
    apr_hash_t *planned = apr_hash_make(work->edit->pool);
    for (int i = 0; i < balancer->member_count; i++) {
        apr_hash_set(planned, balancer->members[i].url, APR_HASH_KEY_STRING, &balancer->members[i]);
    }
    push_overrides(work, saved->overrides, NULL, &balancer->settings);
    for (int i = 0; i < saved->members->nelts; i++) {
        const ballast_saved_member_t *member =
            &APR_ARRAY_IDX(saved->members, i, ballast_saved_member_t);
        push_member(work, member, apr_hash_get(planned, member->url, APR_HASH_KEY_STRING));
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

ballast_problem_t *ballast_restore(ballast_board_t *board, const ballast_plan_t *plan,
                                   const apr_array_header_t *saved, ballast_keeping_t least,
                                   const char *why)
{
    const ballast_saved_balancer_t *balancers = (const ballast_saved_balancer_t *)saved->elts;
    work_t work = {board, plan, NULL, ballast_edit_create(plan->pool, "restart", why)};
    for (int i = 0; i < saved->nelts; i++) {
        if ((work.balancer = taker_of(&balancers[i], plan, least))) {
            push_balancer(&work, &balancers[i]);
        }
    }
    ballast_problem_t *problem = ballast_edit_submit(board, work.edit);
    for (int i = 0; !problem && i < saved->nelts; i++) {
        if ((work.balancer = taker_of(&balancers[i], plan, least))) {
            BALLAST_COPY(board->balancers[work.balancer->ref.slot].nonce, balancers[i].nonce);
            BALLAST_COPY(board->balancers[work.balancer->ref.slot].secret, balancers[i].secret);
        }
    }
    return problem;
}
