/* A member's state: what follows from its health record, and the changes that need no look at its
 * siblings. health.h has the rest. Every function needs the balancer's lock. */
#ifndef BALLAST_STATE_H
#define BALLAST_STATE_H

#include "core/scoreboard.h"

typedef enum {
    BALLAST_UP,
    BALLAST_WARMING,
    BALLAST_EJECTED,
    BALLAST_DOWN,
    BALLAST_STATES
} ballast_state_t;

extern const char *const ballast_state_names[BALLAST_STATES];

ballast_state_t ballast_member_state(const ballast_member_t *member, apr_time_t now);

/* Why it is out, or drains without the operator's doing; otherwise empty. It may lack a terminator
 * after BALLAST_REASON_SIZE - 1 bytes. */
const char *ballast_member_reason(const ballast_member_t *member);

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

/* Whether a probe would be made and judged alike under both. Needs no lock. */
bool ballast_same_probe(const ballast_member_settings_t *one,
                        const ballast_member_settings_t *other);

/* Makes `next` the member's health, and records an event if its state differs. */
void ballast_health_replace(ballast_board_t *board, ballast_member_t *member, ballast_health_t next,
                            const char *who, const char *reason);
ballast_health_t ballast_health_without_fault(const ballast_board_t *board,
                                              ballast_health_t health);

/* `who` is NULL when the balancer acts by itself. */
void ballast_health_clear_fault(ballast_board_t *board, ballast_member_t *member, const char *who,
                                const char *reason);
void ballast_health_set_check(ballast_board_t *board, ballast_member_t *member, bool failed,
                              const char *who, const char *reason);

/* Tells of a slow start that has begun or ended, which takes nothing but time or an edit. */
void ballast_health_note_ramp(ballast_board_t *board, ballast_member_t *member, apr_time_t now);

/* Drops what probes have shown, because they now ask something else or nothing. */
void ballast_health_forget_probes(ballast_board_t *board, ballast_member_t *member,
                                  const char *who);

/* A spawned process that takes one request at a time and has left one unanswered may still be at
 * it, and the next would wait behind it. It gets no more, and the supervisor replaces it. */
static inline bool ballast_member_may_be_stalled(const ballast_member_t *member)
{
    return member->source == BALLAST_SOURCE_SPAWN && member->candidate.limit == 1 &&
           member->counters.failed;
}

static inline bool ballast_failed_its_check(const ballast_health_t *health)
{
    return health->check_failed || health->probe_failed || health->untested;
}

/* Whether it takes only its own sessions, for the operator, its probe or its source. */
static inline bool ballast_member_drains(const ballast_member_t *member)
{
    return member->live.draining || member->health.probe_drains || member->origin.lingering;
}

#endif
