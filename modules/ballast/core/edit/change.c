#include "core/edit/change.h"

#include "core/edit/draft.h"
#include "core/text.h"
#include "core/values.h"

#include <stddef.h>
#include <string.h>

/* The part of a draft that members and balancers have in common. */
typedef struct {
    const ballast_balancer_t *balancer;
    const ballast_fields_t *table;
    void *live;
    const void *configured;
    ballast_field_set_t *overridden, *local;
    ballast_notes_t *notes;
    bool has_variants;  /* so even the configured value overrides something */
    bool is_discovered; /* so a flag that is set must outlast what its source says */
} target_t;

static ballast_problem_t *set(ballast_drafter_t *drafter, const ballast_change_t *change,
                              target_t target)
{
    const ballast_field_t *field = change->field;
    const char *old = ballast_value_text(drafter->pool, field, target.live);
    const char *value = change->value;
    if (change->verbatim &&
        (strcmp(change->verbatim, old) == 0 ||
         strcmp(change->verbatim, ballast_value_text(drafter->pool, field, target.configured)) ==
             0)) {
        value = change->verbatim;
    }
    ballast_problem_t *problem = NULL;
    if (!value) {
        ballast_value_copy(field, target.live, target.configured);
    } else if ((problem = ballast_value_parse(drafter->pool, field, value, target.live))) {
        return problem;
    }
    const char *new = ballast_value_text(drafter->pool, field, target.live);
    if (field->fixed) {
        return strcmp(old, new) == 0
                   ? NULL
                   : ballast_problem(drafter->pool, BALLAST_INVALID, field->name,
                                     "%s can be set only in the configuration.", field->name);
    }

    ballast_field_set_t bit = ballast_field_bit(target.table, field);
    ballast_field_set_t before = *target.overridden;
    bool differs = !ballast_value_equal(field, target.live, target.configured);

    /* A hold is not left to a source that may change, nor to one server's configuration. */
    bool sticks =
        target.has_variants || change->manner ||
        (change->binds_fleet && *target.balancer->fleet.name) ||
        ((target.is_discovered || *target.balancer->fleet.name) && field->type == BALLAST_FLAG &&
         field->personal && strcmp(new, field->initial) != 0);
    *target.overridden = differs || (change->value && sticks) ? before | bit : before & ~bit;
    ballast_field_set_t was_local = *target.local;
    *target.local = change->manner == BALLAST_LOCALLY ? was_local | bit : was_local & ~bit;
    if (strcmp(old, new) == 0 && before == *target.overridden && was_local == *target.local) {
        return NULL;
    }
    ballast_drafter_t author = *drafter;
    const char *why = NULL;
    if (change->note) {
        author.when = change->note->when;
        author.who = change->note->who;
        author.why = change->note->why;
        why = apr_pstrcat(drafter->pool, author.why, *author.why ? "; " : "", drafter->why, NULL);
    }
    target.notes->of[field - target.table->fields] =
        *target.overridden & bit ? ballast_drafter_note(&author) : 0;
    ballast_drafter_tell(
        &author, (ballast_event_text_t){ballast_balancer_slot(drafter->board, target.balancer),
                                        change->member, NULL, field->name, old, new, why});
    return differs ? ballast_drafter_validate(drafter, target.balancer, field, new) : NULL;
}

static ballast_problem_t *set_on_balancer(ballast_drafter_t *drafter,
                                          const ballast_change_t *change,
                                          ballast_balancer_t *balancer)
{
    const ballast_fields_t *table = &ballast_balancer_fields;
    bool has_variants = balancer->variants[change->field - table->fields] != 0;
    return set(drafter, change,
               (target_t){balancer, table, &balancer->draft.live, &balancer->configured,
                          &balancer->draft.overridden, &balancer->draft.local.fields,
                          &balancer->draft.notes, has_variants, false});
}

static ballast_problem_t *set_on_member(ballast_drafter_t *drafter, const ballast_change_t *change,
                                        const ballast_balancer_t *balancer,
                                        ballast_member_t *member)
{
    ballast_problem_t *problem = set(
        drafter, change,
        (target_t){balancer, &ballast_member_fields, &member->draft.live, &member->draft.configured,
                   &member->draft.overridden, &member->draft.local.fields, &member->draft.notes,
                   false, ballast_is_discovered(member->draft.source)});
    if (change->field->offset == offsetof(ballast_member_settings_t, disabled)) {
        member->draft.clear_fault = !member->draft.live.disabled;
    }
    return problem;
}

static ballast_problem_t *set_check(ballast_drafter_t *drafter, const ballast_change_t *change,
                                    ballast_member_t *member)
{
    static const ballast_field_t verdict = {.name = "HC Fail", .type = BALLAST_FLAG};
    apr_int64_t failed = 0;
    ballast_problem_t *problem =
        ballast_value_parse(drafter->pool, &verdict, change->value, &failed);
    member->draft.check = failed ? BALLAST_CHECK_FAIL : BALLAST_CHECK_PASS;
    return problem;
}

static ballast_problem_t *change_membership(ballast_drafter_t *drafter,
                                            const ballast_change_t *change,
                                            ballast_balancer_t *balancer)
{
    ballast_member_plan_t plan = {.url = change->member, .settings = balancer->member_defaults};
    plan = change->plan ? *change->plan : plan;
    ballast_membership_t membership = {
        .source = change->source,
        .want = change->action == BALLAST_ADD ? BALLAST_WANT_ALSO : BALLAST_WANT_GONE,
        .members = &plan,
        .count = 1,
        .most = change->most,
        .are_proven = change->is_proven,
    };
    apr_uint32_t slot = ballast_balancer_slot(drafter->board, balancer);
    ballast_member_t *member = ballast_member_find(drafter->index, slot, change->member);
    bool is_local = change->manner == BALLAST_LOCALLY;
    if (is_local && change->action == BALLAST_REMOVE && member &&
        ballast_draft_presence(member) == BALLAST_PRESENT &&
        ballast_draft_source(member) == BALLAST_SOURCE_API && !member->local.membership) {
        return ballast_problem(drafter->pool, BALLAST_CONFLICT, "local",
                               "%s was added to the whole fleet, so one server cannot remove it. "
                               "Disable it here instead.",
                               change->member);
    }
    ballast_problem_t *problem = ballast_reconcile(drafter, balancer, &membership);
    if (!problem) {
        ballast_member_find(drafter->index, slot, change->member)->draft.local.membership =
            is_local;
    }
    return problem;
}

static ballast_problem_t *expect(const ballast_drafter_t *drafter, const ballast_change_t *change,
                                 apr_uint64_t revision)
{
    return revision == change->revision
               ? NULL
               : ballast_problem(drafter->pool, BALLAST_STALE, "If-Match",
                                 "Someone else has edited it since. Read it again, then retry.");
}

static ballast_problem_t *expect_value(const ballast_drafter_t *drafter,
                                       const ballast_change_t *change,
                                       const ballast_fields_t *table, const void *live,
                                       const ballast_notes_t *notes)
{
    apr_pool_t *pool = drafter->pool;
    const ballast_field_t *field = change->field;
    const char *text = ballast_value_text(pool, field, live);
    void *expected = apr_pmemdup(pool, live, table->size);
    if ((change->verbatim && strcmp(change->verbatim, text) == 0) ||
        (!ballast_value_parse(pool, field, change->value, expected) &&
         ballast_value_equal(field, expected, live))) {
        return NULL;
    }
    const ballast_edit_note_t *note = ballast_notes_copy(
        pool, drafter->board, notes, ballast_field_bit(table, field))[field - table->fields];
    return ballast_problem(pool, BALLAST_STALE, field->name,
                           "%s%s%s has meanwhile been set to %s%s%s.", field->name,
                           change->member ? " of " : "", change->member ? change->member : "",
                           *text ? text : "nothing", note ? " by " : "", note ? note->who : "");
}

static ballast_problem_t *change_member(ballast_drafter_t *drafter, const ballast_change_t *change,
                                        ballast_balancer_t *balancer)
{
    if (change->action == BALLAST_ADD || change->action == BALLAST_REMOVE) {
        return change_membership(drafter, change, balancer);
    }
    ballast_problem_t *problem = NULL;
    ballast_member_t *member = ballast_present_member(drafter, balancer, change->member, &problem);
    if (!member) {
        return problem;
    }
    ballast_draft_open_member(member);
    switch (change->action) {
    case BALLAST_SET:
        return set_on_member(drafter, change, balancer, member);
    case BALLAST_SET_CHECK:
        return set_check(drafter, change, member);
    case BALLAST_CLOSE:
        ballast_drafter_close(drafter, member, change->span);
        return NULL;
    default:
        return change->field ? expect_value(drafter, change, &ballast_member_fields, &member->live,
                                            &member->notes)
                             : expect(drafter, change, member->revision);
    }
}

/* The fleet has taken the change, so nothing here can refuse it any more. */
static void leave_to_fleet(ballast_drafter_t *drafter, const ballast_change_t *change,
                           ballast_balancer_t *balancer)
{
    if (change->action == BALLAST_RESET) {
        ballast_forget_local_edits(drafter, balancer);
    } else if (change->action == BALLAST_SET && !change->member) {
        balancer->draft.local.fields &= ~ballast_field_bit(&ballast_balancer_fields, change->field);
    }
    ballast_member_t *member =
        change->member
            ? ballast_member_find(drafter->index, ballast_balancer_slot(drafter->board, balancer),
                                  change->member)
            : NULL;
    if (!member || change->action == BALLAST_EXPECT) {
        return;
    }
    ballast_draft_open_member(member);
    if (ballast_rules_of(member->source)->is_local || change->action == BALLAST_SET_CHECK) {
        ballast_change_t own = *change;
        own.manner = BALLAST_AS_USUAL;
        change_member(drafter, &own, balancer);
    } else if (change->action == BALLAST_SET) {
        member->draft.local.fields &= ~ballast_field_bit(&ballast_member_fields, change->field);
        member->draft.clear_fault |=
            change->field->offset == offsetof(ballast_member_settings_t, disabled) &&
            !member->draft.live.disabled;
    } else if (change->action != BALLAST_CLOSE) {
        member->draft.local.membership = false;
    }
}

ballast_problem_t *ballast_change_draft(ballast_drafter_t *drafter, const ballast_change_t *change)
{
    ballast_balancer_t *balancer = ballast_balancer_find(drafter->index, change->balancer);
    if (!balancer || balancer->presence != BALLAST_PRESENT) {
        return ballast_problem(drafter->pool, BALLAST_NOT_FOUND, "balancer",
                               "The balancer is no longer in the configuration.");
    }
    ballast_draft_open_balancer(balancer);
    if (change->manner == BALLAST_LEFT_TO_THE_FLEET) {
        leave_to_fleet(drafter, change, balancer);
        return NULL;
    }
    switch (change->action) {
    case BALLAST_DECLARE:
        return ballast_reconcile(drafter, balancer, change->membership);
    case BALLAST_RESET:
        return ballast_reset(drafter, balancer);
    case BALLAST_FOLLOW:
        return ballast_follow(drafter, balancer, change->desired);
    default:
        break;
    }
    if (change->member) {
        return change_member(drafter, change, balancer);
    }
    if (change->action != BALLAST_EXPECT) {
        return set_on_balancer(drafter, change, balancer);
    }
    if (!change->field) {
        return expect(drafter, change, balancer->revision);
    }

    /* Without an override, the client may have seen another virtual host's value. */
    const ballast_fields_t *table = &ballast_balancer_fields;
    bool varies = balancer->variants[change->field - table->fields] &&
                  !(balancer->overridden & ballast_field_bit(table, change->field));
    return varies ? NULL : expect_value(drafter, change, table, &balancer->live, &balancer->notes);
}
