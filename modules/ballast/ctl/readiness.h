/* Bringing a restarted member back. Its state alone proves nothing, because "up" means only that no
 * failure has been seen, so each member needs a proof that is younger than its restart. */
#ifndef BALLAST_CTL_READINESS_H
#define BALLAST_CTL_READINESS_H

#include "site.h"

typedef enum {
    PROOF_READY,   /* --ready succeeds */
    PROOF_CHECK,   /* mod_proxy_hcheck reverses a failed verdict */
    PROOF_PROBE,   /* it stays up for longer than its probe needs to take it down */
    PROOF_TRAFFIC, /* it answers real requests; the only proof that needs it enabled first */
} proof_t;

proof_t readiness_proof(const options_t *options, const json_t *member);

/* Takes a member that is draining and disabled, and returns CTL_OK once it is enabled and proven.
 * A member that fails its proof is left disabled; one that had too few requests stays enabled. */
outcome_t readiness_await(site_t *site, double deadline);

#endif
