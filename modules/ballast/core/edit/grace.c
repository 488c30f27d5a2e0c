#include "core/edit/grace.h"

#include "core/edit/draft.h"
#include "core/state.h"
#include "core/text.h"

/* How much longer than `hold` a member stays for replacements that have not been probed yet, and
 * for replacements that fail their probes while nothing else is usable. */
#define WAIT_FOR_PROBES apr_time_from_sec(2)
#define WAIT_FOR_ANY_PASS apr_time_from_sec(60)

#define LOOK_AGAIN_AFTER apr_time_from_msec(200)

static apr_interval_time_t wait_for_replacements(const ballast_drafter_t *drafter,
                                                 ballast_balancer_t *balancer)
{
    const apr_array_header_t *members =
        ballast_members_of(drafter->index, ballast_balancer_slot(drafter->board, balancer));
    bool awaited = false;
    bool unprobed = false;
    bool usable = false;
    ballast_balancer_lock(drafter->board, balancer);
    for (int i = 0; i < members->nelts; i++) {
        const ballast_member_t *member = APR_ARRAY_IDX(members, i, ballast_member_t *);
        bool is_new = member->presence != BALLAST_PRESENT;
        if (ballast_draft_presence(member) != BALLAST_PRESENT || member->missing ||
            (!is_new && member->live.stopped)) {
            continue;
        }
        if (ballast_will_be_untested(member)) {
            awaited = true;
            unprobed |= is_new || !*member->reasons.probe;
        } else {
            awaited |= !is_new && member->health.probe_drains;
            usable |= is_new || (ballast_member_in_service(member) && !member->health.fault &&
                                 !ballast_member_drains(member));
        }
    }
    ballast_balancer_unlock(drafter->board, balancer);
    if (awaited && !usable) {
        return WAIT_FOR_ANY_PASS;
    }
    return unprobed ? WAIT_FOR_PROBES : 0;
}

/* A line that has not had its first look may turn out to list the member. */
static bool has_unheard_line(const ballast_balancer_t *balancer, const ballast_member_t *member)
{
    bool unheard = false;
    for (int i = 0; i < ballast_discovery_count(balancer); i++) {
        const ballast_discovery_t *line = &balancer->discoveries[i];
        unheard |= line->id != member->origin.discovery && !line->succeeded && !line->failures;
    }
    return unheard;
}

static void start_lingering(const ballast_drafter_t *drafter, ballast_member_t *member,
                            apr_time_t now)
{
    ballast_draft_open_member(member);
    member->draft.origin.lingering = now;
    ballast_drafter_tell(
        drafter, (ballast_event_text_t){member->balancer, BALLAST_DUP(drafter->pool, member->url),
                                        NULL, "lingering", "Off", "On", "it is no longer listed"});
}

/* When to look at the member again, or 0 if it is to go now. */
static apr_time_t next_step(const ballast_drafter_t *drafter, const ballast_grace_t *grace,
                            ballast_member_t *member, apr_interval_time_t wait, apr_time_t now)
{
    apr_time_t due = member->missing + grace->hold;
    if (member->presence != BALLAST_PRESENT) {
        return 0;
    }
    if (member->origin.lingering) {
        due = member->origin.lingering + grace->linger;
        return now < due ? due : 0;
    }
    if (now < due) {
        return due;
    }
    if (now < due + wait) {
        return now + (now - due < WAIT_FOR_PROBES ? LOOK_AGAIN_AFTER : APR_USEC_PER_SEC);
    }
    if (grace->linger) {
        start_lingering(drafter, member, now);
    }
    return grace->linger ? now + grace->linger : 0;
}

void ballast_grace_apply(const ballast_drafter_t *drafter, ballast_balancer_t *balancer,
                         ballast_grace_t *grace, apr_array_header_t *unwanted)
{
    ballast_member_t **members = (ballast_member_t **)unwanted->elts;
    apr_time_t now = drafter->board->host.now();
    int missing = 0;
    for (int i = 0; i < unwanted->nelts; i++) {
        ballast_member_t *member = members[i];
        if (!grace->is_in_doubt ||
            !grace->is_in_doubt(grace->context, BALLAST_DUP(drafter->pool, member->url),
                                BALLAST_DUP(drafter->pool, member->origin.name))) {
            member->missing = member->missing ? member->missing : now;
            members[missing++] = member;
        }
    }
    apr_interval_time_t wait = missing ? wait_for_replacements(drafter, balancer) : 0;
    if (missing && !wait && has_unheard_line(balancer, members[0])) {
        wait = WAIT_FOR_PROBES;
    }
    grace->next = grace->is_incomplete ? now + APR_USEC_PER_SEC : 0;
    unwanted->nelts = 0;
    for (int i = 0; i < missing; i++) {
        apr_time_t next = next_step(drafter, grace, members[i], wait, now);
        if (!next) {
            members[unwanted->nelts++] = members[i];
        } else if (!grace->next || next < grace->next) {
            grace->next = next;
        }
    }
}
