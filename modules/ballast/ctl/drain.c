#include "drain.h"

#include "member.h"
#include "output.h"
#include "pace.h"

#include <math.h>

#define YIELD_AFTER 2

static void show(const json_t *member, double quiet, double idle)
{
    double busy = member_counter(member, "busy");
    if (idle > 0) {
        progress("%s: %.0f in flight, no sticky request for %lds of %gs", member_label(member),
                 busy, (long)quiet, idle);
    } else {
        progress("%s: %.0f in flight", member_label(member), busy);
    }
}

static outcome_t watch(target_t *target, drain_t drain)
{
    double started = pace_now();
    double last_sticky = started;
    double sticky = member_counter(target->member, "sticky");
    outcome_t outcome = CTL_OK;
    while (!outcome) {
        const json_t *member = target->member;
        double now = pace_now();
        if (!member_hold(member)) {
            return fail(CTL_REFUSED, "The wait was undone, by another edit or by a restart of "
                                     "httpd that dropped its overrides. See ballastctl events.");
        }

        /* A count that fell has started again, and may hide requests. */
        last_sticky = member_counter(member, "sticky") == sticky ? last_sticky : now;
        sticky = member_counter(member, "sticky");
        bool busy = member_counter(member, "busy") > 0;
        if ((!busy && now - last_sticky >= drain.idle) ||
            (drain.yields && last_sticky > started + YIELD_AFTER)) {
            return CTL_OK;
        }
        show(member, now - last_sticky, drain.idle);
        outcome = pace_poll(drain.deadline, busy ? "the requests in flight to end"
                                                 : "sticky requests to stop coming");
        outcome = outcome ? outcome : target_refresh(target);
    }
    return outcome;
}

outcome_t drain_wait(target_t *target, drain_t drain)
{
    target->api->deadline = drain.deadline;
    outcome_t outcome = watch(target, drain);
    target->api->deadline = INFINITY;
    return outcome;
}
