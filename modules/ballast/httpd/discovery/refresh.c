#include "httpd/discovery/refresh.h"

#include "core/edit/discovery.h"
#include "core/edit/edit.h"
#include "core/text.h"
#include "httpd/discovery/dns.h"
#include "httpd/discovery/file.h"
#include "httpd/members/listing.h"
#include "httpd/members/validate.h"

#define WHO BALLAST_BY_DISCOVERY

#define SHORTEST_TTL apr_time_from_sec(1)
#define LONGEST_TTL apr_time_from_sec(30)
#define LONGEST_AFTER_FAILURE apr_time_from_sec(5)

/* A server may hand out another part of its records each time. So a missing member is asked after
 * this often within `hold`, though at most once a second. */
#define LOOKS_PER_HOLD 10

typedef struct {
    ballast_lookup_t lookup;
    const char *doubt; /* why some member stays that is not listed */
    apr_time_t soon;   /* when there is something to look at again; 0 if there is nothing */
} round_t;

static apr_int64_t least(apr_int64_t one, apr_int64_t other)
{
    return one < other ? one : other;
}

static bool is_in_doubt(void *context, const char *url, const char *name)
{
    round_t *round = context;
    const char *doubt = ballast_doubt_of(&round->lookup, url, name);
    round->doubt = doubt ? doubt : round->doubt;
    return doubt != NULL;
}

static ballast_problem_t *follow(round_t *round, apr_interval_time_t hold)
{
    const ballast_lookup_t *lookup = &round->lookup;
    const ballast_discover_line_t *line = lookup->line;
    const ballast_balancer_plan_t *balancer = &line->local->plan;
    apr_pool_t *pool = lookup->pool;
    ballast_grace_t grace = {hold, line->linger, is_in_doubt, .context = round};
    ballast_membership_t membership = {
        line->plan.source,
        BALLAST_WANT_ONLY,
        .why = apr_pstrcat(pool, "no longer listed by ", line->label, NULL),
        .discovery = line->plan.id,
        .is_live = true,
        .grace = &grace};
    ballast_snapshot_t now =
        ballast_snapshot(pool, ballast.board, &balancer->ref, 1, BALLAST_COPIES);
    ballast_listing_t listing = {line->local, now.count ? now.balancers : NULL, lookup->listed,
                                 .text = lookup->text};
    ballast_problem_t *problem = ballast_listing_plan(pool, &listing, &membership);
    if (problem) {
        return problem;
    }
    ballast_edit_t *edit =
        ballast_edit_create(pool, WHO, apr_pstrcat(pool, "listed by ", line->label, NULL));
    edit->validate = ballast_validate;
    edit->is_from_configuration = true;
    ballast_edit_push(edit, (ballast_change_t){BALLAST_DECLARE, BALLAST_NAME_OF(balancer),
                                               .membership = &membership});
    problem = ballast_edit_submit(ballast.board, edit);
    apr_interval_time_t pause =
        hold / LOOKS_PER_HOLD > SHORTEST_TTL ? hold / LOOKS_PER_HOLD : SHORTEST_TTL;
    round->soon = grace.next ? least(grace.next, ballast_now() + pause) : 0;
    return problem;
}

static ballast_discovery_report_t act_on(round_t *round)
{
    const ballast_lookup_t *lookup = &round->lookup;
    const ballast_discover_line_t *line = lookup->line;
    ballast_discovery_report_t report = {.is_empty = !lookup->listed->nelts,
                                         .error = lookup->error};
    apr_interval_time_t empty_for =
        report.is_empty
            ? ballast_discovery_empty_for(ballast.board, line->local->plan.ref, line->index)
            : -1;
    if (empty_for >= 0 && empty_for < line->emptyhold) {
        round->soon = ballast_now() + line->emptyhold - empty_for;
        report.error =
            apr_pstrcat(lookup->pool, lookup->error ? lookup->error : "It lists no members.",
                        " Its members stay until that has lasted for emptyhold.", NULL);
        return report;
    }
    const ballast_problem_t *problem = follow(round, empty_for >= line->hold ? 0 : line->hold);
    report.answered = !problem && !(report.is_empty && report.error);
    report.error = problem ? problem->detail : report.error ? report.error : round->doubt;
    return report;
}

static apr_interval_time_t interval_after(const ballast_lookup_t *lookup, bool failed)
{
    apr_interval_time_t interval = lookup->line->refresh;
    if (interval == BALLAST_AUTO) {
        interval = lookup->ttl > SHORTEST_TTL ? least(lookup->ttl, LONGEST_TTL) : SHORTEST_TTL;
    }
    return failed ? least(interval, LONGEST_AFTER_FAILURE) : interval;
}

apr_time_t ballast_refresh(ballast_follower_t *follower)
{
    const ballast_discover_line_t *line = follower->line;
    apr_time_t began = ballast_now();

    /* After any other change, a member that another source had may be this one's to take. */
    apr_uint32_t epoch = line->local->roster->balancer->members_epoch;
    round_t round = {.lookup = {ballast_pool_create(), line,
                                .known = epoch == follower->epoch ? follower->settled : 0}};
    ballast_lookup_t *lookup = &round.lookup;
    if (line->plan.source == BALLAST_SOURCE_FILE) {
        ballast_look_in_file(lookup);
    } else {
        ballast_look_in_dns(lookup, &follower->resolver);
    }
    ballast_discovery_report_t report = {.answered = lookup->succeeded, .error = lookup->error};
    if (lookup->succeeded && lookup->digest != lookup->known) {
        report = act_on(&round);
    }
    follower->settled = report.error || round.soon ? 0 : lookup->digest;
    follower->epoch = epoch;
    report.who = WHO;
    report.error = report.error ? ballast_text_printable(lookup->pool, report.error) : NULL;
    ballast_discovery_report(ballast.board, line->local->plan.ref, line->index, report);

    apr_time_t due = began + interval_after(lookup, report.error != NULL);
    apr_pool_destroy(lookup->pool);
    return round.soon ? least(due, round.soon) : due;
}
