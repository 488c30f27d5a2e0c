#include "httpd/members/extension.h"

#include "core/events.h"
#include "core/health.h"
#include "httpd/mod_proxy/mirror.h"

void ballast_extension_start(ballast_extension_t *extension, apr_uint32_t generation,
                             const proxy_worker_shared *pattern)
{
    *extension = (ballast_extension_t){.generation = generation,
                                       .configuration = ballast.board->configuration};
    ballast_copy_shared(&extension->shared, pattern);
    extension->shared.status = extension->told = PROXY_WORKER_INITIALIZED;
    extension->shared.updated = apr_time_now();
}

/* An older child may be checking the member at this moment, and keeps its place in that. */
void ballast_extension_renew(ballast_extension_t *extension, const proxy_worker_shared *pattern)
{
    proxy_worker_shared *next = ap_malloc(ballast_proxy_sizes.shared);
    ballast_copy_shared(next, pattern);
    next->status = extension->shared.status;
    next->updated = extension->shared.updated;
    next->pcount = extension->shared.pcount;
    next->fcount = extension->shared.fcount;
    ballast_copy_shared(&extension->shared, next);
    free(next);
    extension->configuration = ballast.board->configuration;
    extension->revision = 0;
    extension->addresses.pause = 0;
}

/* mod_proxy_hcheck zeroes `updated` during a check and starts no other until that ends. Its older
 * releases leave it to us to undo that when the check's child has been stopped. */
void ballast_extensions_forget_checks(void)
{
    for (apr_uint32_t slot = 0; slot < ballast_member_slots(ballast.board); slot++) {
        proxy_worker_shared *shared = &ballast_extension_at(slot)->shared;
        if (!shared->updated) {
            shared->updated = apr_time_now();
        }
    }
}

/* mod_proxy_hcheck flips two bits. What differs from our last write is its verdict. */
void ballast_extension_exchange(ballast_member_t *member, ballast_extension_t *extension)
{
    unsigned seen = __atomic_load_n(&extension->shared.status, __ATOMIC_ACQUIRE);
    unsigned wanted;
    do {
        unsigned flipped = seen ^ extension->told;
        if (flipped & PROXY_WORKER_HC_FAIL) {
            bool failed = seen & PROXY_WORKER_HC_FAIL;
            ballast_health_set_check(ballast.board, member, failed, BALLAST_BY_HCHECK,
                                     failed ? "its health check failed"
                                            : "its health check passed");
        }
        /* A member can pass its check and still hang. */
        if (flipped & extension->told & PROXY_WORKER_IN_ERROR &&
            member->health.cause != BALLAST_HUNG) {
            ballast_health_clear_fault(ballast.board, member, BALLAST_BY_HCHECK,
                                       "its health check passed");
        }
        extension->told = seen;
        wanted = ballast_status_bits(member);
    } while (seen != wanted &&
             !__atomic_compare_exchange_n(&extension->shared.status, &seen, wanted, false,
                                          __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE));
    extension->told = wanted;
}
