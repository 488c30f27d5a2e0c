/* How a member's traffic and probes change its state. Every function needs the balancer's lock.
 *
 *   from              on                                            to
 *   no fault          a failed connect, failonstatus or -timeout    down, for a time
 *   no fault          new connections that close, twice in a row    down, for a time
 *   no fault          failures in a row, an outlying rate, a hang   ejected, for a time
 *   down or ejected   that time passing                             open to one trial at a time
 *   down or ejected   a probe that began later and passed           no fault; or open to a trial
 *   on trial          no answer by the trial's deadline             open to one more trial
 *   on trial          a good answer                                 no fault, through slow start
 *   on trial          anything else that is the member's doing      out again, for twice as long
 *
 * The verdicts of probes and of mod_proxy_hcheck are separate: while either is bad the member is
 * down, whatever its fault.
 */
#ifndef BALLAST_HEALTH_H
#define BALLAST_HEALTH_H

#include "core/roster.h"
#include "core/ruling.h"

/* How long the verdict would take the member out for. */
apr_interval_time_t ballast_health_time_out(const ballast_member_t *member,
                                            const ballast_balancer_settings_t *settings,
                                            ballast_verdict_t verdict, apr_time_t now);

/* Notes that the member has been given a request, and returns whether that is a trial. Call it
 * before the request is counted. */
bool ballast_health_note_grant(ballast_balancer_t *balancer, ballast_member_t *member,
                               apr_time_t now);

/* Notes how an attempt ended, or how its answer began, whoever turns out to be to blame. */
void ballast_health_note_result(ballast_board_t *board, ballast_member_t *member,
                                ballast_result_t result);

/* Notes that a client has given up waiting for the member. Returns whether that counts as a
 * failure: it has happened several times in a row, while the other members answer in time.
 * Otherwise a member that hangs would never reach its timeout, nor hold enough requests to be
 * noticed. */
bool ballast_health_note_desertion(ballast_balancer_t *balancer, ballast_member_t *member);

/* A member that has closed a reused connection as a request was sent may well do so again. The
 * first notes that. The second says whether a request that could not be sent again should have a
 * new connection, and counts it. */
void ballast_health_note_stale(ballast_member_t *member, apr_time_t now);
bool ballast_health_take_caution(ballast_member_t *member, apr_time_t now);

/* Ejects the members that hang, and lets those be tried that no longer hold a request. */
void ballast_health_find_hangs(ballast_roster_t *roster, apr_time_t now);

/* Applies the verdict of an attempt. `trial` says that the member had a fault when it began.
 * The roster must be up to date. */
void ballast_health_judge(ballast_roster_t *roster, ballast_member_t *member,
                          const ballast_balancer_settings_t *settings, ballast_verdict_t verdict,
                          bool trial, const char *reason);

typedef enum {
    BALLAST_PROBE_PENDING,
    BALLAST_PROBE_PASSED,
    BALLAST_PROBE_DRAINS, /* the member is well, but wants no new sessions */
    BALLAST_PROBE_FAILED,
} ballast_probe_result_t;

/* Counts a probe that started at `began`, and has ended. `why` explains any result but a pass. */
void ballast_health_note_probe(ballast_roster_t *roster, ballast_member_t *member, apr_time_t began,
                               ballast_probe_result_t result, const char *why);

#endif
