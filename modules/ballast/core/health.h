/* A member's observed state, and how it changes. Every function needs the balancer's lock.
 *
 *   from              on                                         to
 *   no fault          a failed connect, failonstatus or -timeout  down, for a time
 *   no fault          failures in a row, or an outlying rate      ejected, for a time
 *   down or ejected   that time passing                           open to one trial at a time
 *   on trial          a good answer                               no fault, through slow start
 *   on trial          anything else that is the member's doing    out again, for twice as long
 *
 * The verdicts of probes and of mod_proxy_hcheck are separate: while either is bad the member is
 * down, whatever its fault.
 */
#ifndef BALLAST_HEALTH_H
#define BALLAST_HEALTH_H

#include "core/roster.h"

typedef enum {
    BALLAST_UP,
    BALLAST_WARMING,
    BALLAST_EJECTED,
    BALLAST_DOWN,
    BALLAST_STATES
} ballast_state_t;

extern const char *const ballast_state_names[BALLAST_STATES];

/* What one attempt shows about its member. */
typedef enum {
    BALLAST_NO_VERDICT, /* the client or httpd itself ended it */
    BALLAST_ANSWERED,
    BALLAST_ERRED,  /* answered with a 5xx that may be the application's due */
    BALLAST_FAILED, /* reset, timed out, or said that it cannot serve */
    BALLAST_UNREACHABLE,
    BALLAST_CONDEMNED, /* by failonstatus or failontimeout */
} ballast_verdict_t;

ballast_state_t ballast_member_state(const ballast_member_t *member, apr_time_t now);

/* Neither the operator nor a check has taken it out. It may still be draining or have a fault. */
bool ballast_member_in_service(const ballast_member_t *member);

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

/* Counts one probe. `failure` says why it failed, or is NULL if it passed. */
void ballast_health_note_probe(ballast_board_t *board, ballast_member_t *member,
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
