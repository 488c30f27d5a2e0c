#include "readiness.h"

#include "child.h"
#include "member.h"
#include "output.h"
#include "pace.h"
#include "peers.h"
#include "text.h"

#include <string.h>

/* Traffic is a proof once this many answers are good, and a healthy site has some errors too. */
#define GOOD_ANSWERS 3
#define GOOD_FOR_EACH_BAD 10

#define TEST_EVERY 0.2

static bool has_check(const json_t *member)
{
    const char *method = text_at(member_settings(member), "hcmethod");
    return *method && strcmp(method, "NONE") != 0;
}

static bool has_probe(const json_t *member)
{
    const json_t *settings = member_settings(member);
    const char *probe = text_at(settings, "probe");
    return *probe && strcmp(probe, "none") != 0 && number_at(settings, "probeinterval") > 0;
}

proof_t readiness_proof(const options_t *options, const json_t *member)
{
    if (options->ready) {
        return PROOF_READY;
    }
    return has_probe(member) ? PROOF_PROBE : has_check(member) ? PROOF_CHECK : PROOF_TRAFFIC;
}

/* A source such as Consul stops listing a member while it restarts. Its edits are kept for it. */
static outcome_t await_listing(target_t *target, double deadline)
{
    bool may_return = member_is_discovered(target->member);
    outcome_t outcome = target_refresh(target);
    while (outcome && may_return && target->api->not_found) {
        progress("%s: waiting for its source to list it again", member_label(target->member));
        if ((outcome = pace_poll(deadline, "its source to list it again"))) {
            break;
        }
        outcome = target_refresh(target);
    }
    return outcome;
}

/* Enabling it now would undo what someone else wants, or hide that it restarted in service. */
static outcome_t look_while_out(target_t *target, double deadline)
{
    outcome_t outcome = await_listing(target, deadline);
    const json_t *member = target->member;
    if (!outcome && (!member_flag(member, "disabled") || member_flag(member, "stopped"))) {
        return fail(CTL_REFUSED, "The member was changed during its restart, by another edit or by "
                                 "a restart of httpd. See ballastctl events.");
    }
    return outcome;
}

static outcome_t await_ready(target_t *target, double deadline)
{
    bool passed = false;
    outcome_t outcome = CTL_OK;
    remark("%s: waiting for --ready", member_label(target->member));
    while (!outcome) {
        outcome = child_test(target, target->api->options->ready, deadline, &passed);
        if (outcome || passed) {
            break;
        }
        outcome = pace_sleep(TEST_EVERY);
        outcome = outcome ? outcome : pace_poll(deadline, "--ready to succeed");
    }
    return outcome;
}

static outcome_t await_up(target_t *target, double deadline)
{
    const char *awaited = "its health check to pass";
    outcome_t outcome = look_while_out(target, deadline);
    while (!outcome && !member_is_up(target->member)) {
        progress("%s: %s, waiting for %s", member_label(target->member),
                 text_at(target->member, "state"), awaited);
        outcome = pace_poll(deadline, awaited);
        outcome = outcome ? outcome : look_while_out(target, deadline);
    }
    return outcome;
}

/* One pass more than it takes, since the first may have begun before the restart. */
static outcome_t await_probes(target_t *target, double deadline)
{
    double needed = number_at(member_settings(target->member), "probepasses") + 1;
    double failed = -1;
    double base = 0;
    outcome_t outcome = CTL_OK;
    while (!outcome) {
        double passed = member_counter(target->member, "probespassed");
        if (failed != member_counter(target->member, "probesfailed") || passed < base) {
            failed = member_counter(target->member, "probesfailed");
            base = passed;
        }
        if (passed - base >= needed) {
            break;
        }
        progress("%s: waiting for its probe to pass", member_label(target->member));
        outcome = pace_poll(deadline, "its probe to pass");
        outcome = outcome ? outcome : look_while_out(target, deadline);
    }
    return outcome;
}

/* Each server of a fleet has its own checks, and needs this member before it loses the next. */
static outcome_t await_peers(target_t *target, double deadline)
{
    peers_t peers = {0};
    outcome_t outcome = peers_look(target, &peers);
    while (!outcome && peers.down_on) {
        char *awaited = text_format("its check to pass on %s", peers.down_on);
        progress("%s: waiting for %s", member_label(target->member), awaited);
        outcome = pace_poll(deadline, awaited);
        outcome = outcome ? outcome : look_while_out(target, deadline);
        outcome = outcome ? outcome : peers_look(target, &peers);
        free(awaited);
    }
    peers_release(&peers);
    return outcome;
}

static outcome_t prove_while_out(target_t *target, proof_t proof, double deadline)
{
    outcome_t outcome = look_while_out(target, deadline);

    /* Waiting out its interval would not do: a check of a member that accepts and then hangs, as
     * many do while they start, gives no verdict for a whole timeout. */
    if (!outcome && proof == PROOF_CHECK) {
        outcome = target_post(target, "recheck");
    }
    if (outcome) {
        return outcome;
    }
    if (has_probe(target->member) && (outcome = await_probes(target, deadline))) {
        return outcome;
    }
    outcome =
        has_check(target->member) ? await_up(target, deadline) : look_while_out(target, deadline);
    return outcome ? outcome : await_peers(target, deadline);
}

typedef struct {
    double good, bad;
} tally_t;

/* A 4xx counts as neither: a server whose application has not been deployed answers 404. */
static tally_t tally_of(const site_t *site)
{
    return (tally_t){site_counter(site, "2xx") + site_counter(site, "3xx"),
                     site_counter(site, "5xx") + site_counter(site, "failed")};
}

/* The member where it is not up, or else as the first server has it. */
static const json_t *at_its_worst(const site_t *site)
{
    EACH_SERVER (target, site) {
        if (!member_is_up(target->member)) {
            return target->member;
        }
    }
    return site->servers->member;
}

static outcome_t await_answers(site_t *site, double deadline, bool *failing)
{
    tally_t base = tally_of(site);
    outcome_t outcome = CTL_OK;
    while (!outcome) {
        const json_t *member = at_its_worst(site);
        tally_t now = tally_of(site);
        double good = now.good - base.good;
        double bad = now.bad - base.bad;
        if (!member_is_up(member) || bad * GOOD_FOR_EACH_BAD > good) {
            base = now;
            good = 0;
            *failing = true;
        }
        if (good >= GOOD_ANSWERS) {
            break;
        }
        progress("%s: %s, %.0f of %d good answers", member_label(member), text_at(member, "state"),
                 good, GOOD_ANSWERS);
        outcome = pace_poll(deadline, "good answers to real requests");
        outcome = outcome ? outcome : site_refresh(site);
    }
    return outcome;
}

static outcome_t prove_by_traffic(site_t *site, double deadline)
{
    bool failing = false;
    outcome_t outcome = await_answers(site, deadline, &failing);
    if (outcome != CTL_TIMED_OUT) {
        return outcome;
    }
    if (!failing) {
        return fail(outcome, "%s On a quiet site, use --ready or a health check.", failure_text());
    }

    /* This is refused if no other member is usable; the caller reports whichever state results. */
    site_set_flags(site, true, (const char *[]){"disabled", NULL});
    return fail(outcome, "Timed out: requests to the member have been failing since its restart.");
}

outcome_t readiness_await(site_t *site, double deadline)
{
    static const char *const holds[] = {"draining", "disabled", NULL};
    target_t *first = site->servers;
    outcome_t outcome = site_blame(site, first, look_while_out(first, deadline));
    if (!outcome && site->options->ready) {
        outcome = await_ready(first, deadline);
    }
    bool is_proven = false;
    EACH_SERVER (target, site) {
        proof_t proof = readiness_proof(site->options, target->member);
        is_proven |= proof != PROOF_TRAFFIC;
        outcome =
            outcome ? outcome : site_blame(site, target, prove_while_out(target, proof, deadline));
    }
    outcome = outcome ? outcome : site_set_flags(site, false, holds);
    return outcome || is_proven ? outcome : prove_by_traffic(site, deadline);
}
