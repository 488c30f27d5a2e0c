#include "drain.h"

#include "member.h"
#include "output.h"
#include "pace.h"
#include "peers.h"
#include "text.h"

#include <math.h>

#define YIELD_AFTER 2

/* A fleet's reports can be a second old, and sessions may have come to a draining member since. */
#define REPORTS_ARE_FRESH_AFTER 1.3

/* The members, over all servers and their fleets. */
typedef struct {
    double busy, sticky;
    char *busy_on, *awaited; /* may be NULL */
    bool has_silent, takes_sessions;
} sight_t;

static void add_server(const site_t *site, const target_t *target, const peers_t *peers,
                       sight_t *sight)
{
    json_auto_t *members = target_members(target);
    double own = 0;
    size_t i;
    const json_t *member;
    json_array_foreach (members, i, member) {
        own += member_in_flight(member);
        sight->sticky += member_counter(member, "sticky");
        sight->takes_sessions |= !member_flag(member, "disabled");
    }

    /* A fleet's figures include this server's, a moment late. */
    sight->busy += own > peers->busy ? own : peers->busy;
    sight->sticky += peers->sticky;
    sight->has_silent |= peers->has_silent;
    if (peers->busy_on || (own > 0 && site->count > 1)) {
        text_append(&sight->busy_on, ", ", "%s",
                    peers->busy_on ? peers->busy_on : target->api->address);
    }
    if (peers->awaited) {
        text_append(&sight->awaited, "; ", "%s", peers->awaited);
    }
}

static bool are_held(const target_t *target)
{
    json_auto_t *members = target_members(target);
    bool held = true;
    for (size_t i = 0; i < json_array_size(members); i++) {
        held &= member_hold(json_array_get(members, i)) != NULL;
    }
    return held;
}

static outcome_t look(site_t *site, peers_t *peers, sight_t *sight)
{
    free(sight->busy_on);
    free(sight->awaited);
    *sight = (sight_t){0};
    EACH_SERVER (target, site) {
        peers_t *own = &peers[target - site->servers];
        outcome_t outcome =
            are_held(target)
                ? peers_look(target, own)
                : fail(CTL_REFUSED, "The wait was undone, by another edit or by a restart of "
                                    "httpd that dropped its overrides. See ballastctl events.");
        if (outcome) {
            return site_blame(site, target, outcome);
        }
        add_server(site, target, own, sight);
    }
    return CTL_OK;
}

static const char *label_of(const site_t *site)
{
    return site->servers->member ? member_label(site->servers->member) : site->options->group;
}

static void show(const site_t *site, const sight_t *sight, double quiet, double idle)
{
    char *line = text_format("%s: %.0f in flight", label_of(site), sight->busy);
    if (sight->busy_on) {
        text_append(&line, " ", "on %s", sight->busy_on);
    }
    if (idle > 0) {
        text_append(&line, ", ", "no sticky request for %lds of %gs", (long)quiet, idle);
    }
    if (sight->awaited) {
        text_append(&line, ", ", "waiting for %s", sight->awaited);
    }
    progress("%s", line);
    free(line);
}

static outcome_t pause_for(const sight_t *sight, double deadline)
{
    char *awaited = sight->awaited    ? text_format("%s", sight->awaited)
                    : sight->busy > 0 ? text_format("the requests in flight%s%s to end",
                                                    sight->busy_on ? " on " : "",
                                                    sight->busy_on ? sight->busy_on : "")
                                      : text_format("sticky requests to stop coming");
    outcome_t outcome = pace_poll(deadline, awaited);
    free(awaited);
    if (outcome && sight->has_silent) {
        return fail(outcome,
                    "%s If a silent server is gone for good, run ballastctl forget SERVER.",
                    failure_text());
    }
    return outcome;
}

/* After an edit, the fleet has a later revision to apply. */
static outcome_t refresh(site_t *site, drain_t drain, peers_t *peers)
{
    bool has_edited = false;
    outcome_t outcome = drain.group ? drain.group->refresh(site, &has_edited) : site_refresh(site);
    for (int i = 0; has_edited && i < site->count; i++) {
        peers[i].revision = 0;
    }
    return outcome;
}

static outcome_t watch(site_t *site, drain_t drain, peers_t *peers, sight_t *sight, bool *is_quiet)
{
    double started = pace_now();
    double last_sticky = started;
    outcome_t outcome = look(site, peers, sight);
    double sticky = sight->sticky;
    double earliest = target_edits_fleet(site->servers) && sight->takes_sessions && !drain.yields
                          ? started + REPORTS_ARE_FRESH_AFTER
                          : started;
    while (!outcome) {
        double now = pace_now();

        /* A count that fell has started again, and may hide requests. */
        last_sticky = sight->sticky == sticky && !sight->awaited ? last_sticky : now;
        sticky = sight->sticky;
        *is_quiet = sight->busy <= 0 && !sight->awaited && now - last_sticky >= drain.idle &&
                    now >= earliest;
        if (*is_quiet || now >= drain.grace_end ||
            (drain.yields && !sight->awaited && last_sticky > started + YIELD_AFTER)) {
            return CTL_OK;
        }
        show(site, sight, now - last_sticky, drain.idle);
        outcome = pause_for(sight, drain.deadline);
        outcome = outcome ? outcome : refresh(site, drain, peers);
        outcome = outcome ? outcome : look(site, peers, sight);
    }
    return outcome;
}

double drain_grace_end(const options_t *options)
{
    return options->given & OPTION_GRACE ? pace_now() + options->grace : INFINITY;
}

outcome_t drain_wait(site_t *site, drain_t drain, bool *is_quiet)
{
    peers_t *peers = must(calloc((size_t)site->count, sizeof *peers));
    sight_t sight = {0};
    site_limit(site, drain.deadline);
    outcome_t outcome = watch(site, drain, peers, &sight, is_quiet);
    site_limit(site, INFINITY);
    for (int i = 0; i < site->count; i++) {
        peers_release(&peers[i]);
    }
    free(peers);
    free(sight.busy_on);
    free(sight.awaited);
    return outcome;
}

static outcome_t close_requests(target_t *target, void *unused)
{
    (void)unused;
    return target_post(target, "close");
}

static outcome_t shut(site_t *site)
{
    outcome_t outcome = site_set_flags(site, true, (const char *[]){"disabled", NULL});
    return outcome ? outcome : site_change(site, close_requests, NULL);
}

outcome_t drain_to_the_end(site_t *site, drain_t drain)
{
    bool is_quiet = false;
    outcome_t outcome = drain_wait(site, drain, &is_quiet);
    if (outcome || is_quiet) {
        return outcome;
    }
    remark("%s: the grace is over, closing what is still open", label_of(site));
    outcome = drain.group ? drain.group->shut(site) : shut(site);
    drain = (drain_t){.deadline = drain.deadline, .grace_end = INFINITY, .group = drain.group};
    return outcome ? outcome : drain_wait(site, drain, &is_quiet);
}
