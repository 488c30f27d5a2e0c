/* The state file, which root reads and children can write. */
#include "fuzz.h"

#include "formats/statefile.h"

void fuzz(const char *bytes, apr_size_t length)
{
    apr_array_header_t *saved;
    ballast_plan_t plan = rig_whole_plan();
    if (ballast_state_read(rig.pool, bytes, length, &saved)) {
        return;
    }
    if (ballast_restore(rig.board, &plan, saved, BALLAST_KEEP_IN_MEMORY, "")) {
        const ballast_balancer_snapshot_t *balancer = fuzz_balancer();
        CHECK(!balancer->overridden && balancer->count == rig.plan.member_count);
        CHECK(strcmp(balancer->nonce, rig.plan.nonce) == 0);
    }
    fuzz_check_state();
}
