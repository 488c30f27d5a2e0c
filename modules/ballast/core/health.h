/* A member's observed state, and how it changes. Every function needs the balancer's lock.
 *
 *   from              on                                         to
 *   no fault          a failed connect, failonstatus or -timeout  down, for a time
 *   no fault          new connections that close, twice in a row  down, for a time
 *   no fault          failures in a row, an outlying rate, a hang ejected, for a time
 *   down or ejected   that time passing                           open to one trial at a time
 *   down or ejected   a probe that began later and passed         no fault; or open to a trial
 *   on trial          no answer by the trial's deadline           open to one more trial
 *   on trial          a good answer                               no fault, through slow start
 *   on trial          anything else that is the member's doing    out again, for twice as long
 *
 * The verdicts of probes and of mod_proxy_hcheck are separate: while either is bad the member is
 * down, whatever its fault.
 */
#ifndef BALLAST_HEALTH_H
#define BALLAST_HEALTH_H

#include "core/roster.h"
#include "core/ruling.h"

typedef enum {
    BALLAST_UP,
    BALLAST_WARMING,
    BALLAST_EJECTED,
    BALLAST_DOWN,
    BALLAST_STATES
} ballast_state_t;

extern const char *const ballast_state_names[BALLAST_STATES];

ballast_state_t ballast_member_state(const ballast_member_t *member, apr_time_t now);

/* Neither the operator nor a check has taken it out. It may still be draining or have a fault. */
bool ballast_member_in_service(const ballast_member_t *member);

/* Whether a request that has nowhere else to go may go there, even beside a trial. */
bool ballast_member_may_be_tried(const ballast_member_t *member, apr_time_t now);

/* Whether a request with its sticky route may go there. */
bool ballast_member_keeps_sessions(const ballast_member_t *member, apr_time_t now);

/* Whether it may be given a new session, its lbset and role aside. */
bool ballast_member_is_usable(const ballast_member_t *member, apr_time_t now);

/* Whether mod_proxy_hcheck would ask the same question under both settings. Needs no lock. */
bool ballast_same_check(const ballast_member_settings_t *one,
                        const ballast_member_settings_t *other);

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

/* `who` is NULL when the balancer acts by itself. */
void ballast_health_clear_fault(ballast_board_t *board, ballast_member_t *member, const char *who,
                                const char *reason);
void ballast_health_set_check(ballast_board_t *board, ballast_member_t *member, bool failed,
                              const char *who, const char *reason);

/* Tells of a slow start that has begun or ended, which takes nothing but time or an edit. */
void ballast_health_note_ramp(ballast_board_t *board, ballast_member_t *member, apr_time_t now);

/* Counts a probe that started at `began`. `failure` says why it failed, or is NULL if it passed. */
void ballast_health_note_probe(ballast_roster_t *roster, ballast_member_t *member, apr_time_t began,
                               const char *failure);

/* Drops what probes have shown, because they now ask something else or nothing. */
void ballast_health_forget_probes(ballast_board_t *board, ballast_member_t *member,
                                  const char *who);

/* A spawned process that takes one request at a time and has left one unanswered may still be at
 * it, and the next would wait behind it. It gets no more, and the supervisor replaces it. */
static inline bool ballast_member_may_be_stalled(const ballast_member_t *member)
{
    return member->spawned && member->candidate.limit == 1 && member->counters.failed;
}

static inline bool ballast_failed_its_check(const ballast_health_t *health)
{
    return health->check_failed || health->probe_failed;
}

#endif
