/* The little of each member that a look at a whole pool needs: a twentieth of a full copy. */
#ifndef BALLAST_GLANCE_H
#define BALLAST_GLANCE_H

#include "core/findings.h"
#include "core/state.h"

/* What only the metrics need. */
typedef struct {
    ballast_member_counters_t counters;
    apr_int64_t loadfactor, maxbusy;
} ballast_particulars_t;

typedef struct {
    ballast_ref_t ref;
    apr_uint64_t id, discovery;
    const char *group;
    const char *url;                          /* NULL unless it has findings or particulars */
    const ballast_particulars_t *particulars; /* may be NULL */
    apr_uint32_t version;                     /* a hash of what is not below, the counters aside */
    ballast_found_set_t findings;
    apr_uint32_t busy, streams;
    apr_uint32_t attempts, errors; /* recent ones */
    apr_uint16_t edits, local_edits;
    apr_byte_t state; /* a ballast_state_t */
    bool drains, disabled, stopped;
    double share; /* as the member's `portion`; 0 out of rotation */
    apr_interval_time_t answer_time;
    apr_interval_time_t sticky_age; /* since its last request of a session, or negative */
    apr_uint64_t failed, server_errors, sent, received;
} ballast_glance_t;

/* Needs the balancer's lock. */
ballast_glance_t ballast_glance(apr_pool_t *pool, const ballast_board_t *board,
                                const ballast_member_t *member, bool with_particulars,
                                apr_time_t now);

static inline bool ballast_glance_is_usable(const ballast_glance_t *member)
{
    return member->state <= BALLAST_WARMING && !member->drains && !member->disabled &&
           !member->stopped;
}

#endif
