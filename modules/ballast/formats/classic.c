#include "formats/classic.h"

#include <apr_strings.h>

const char *ballast_status_words(apr_pool_t *pool, const ballast_member_snapshot_t *member)
{
    const ballast_member_settings_t *live = &member->live;
    bool check_failed = ballast_failed_its_check(&member->health);
    bool error = member->health.fault != BALLAST_NO_FAULT;
    bool ok = !live->disabled && !live->stopped && !error && !check_failed;
    return apr_pstrcat(pool, "Init ", live->ignoreerrors ? "Ign " : "",
                       member->drains ? "Drn " : "", live->disabled ? "Dis " : "",
                       live->stopped ? "Stop " : "", error ? "Err " : "",
                       live->standby ? "Stby " : "", live->spare ? "Spar " : "",
                       check_failed ? "HcFl " : "", ok ? "Ok " : "", NULL);
}

apr_int64_t ballast_classic_attempts(const ballast_balancer_snapshot_t *balancer)
{
    if (balancer->live.maxattempts != BALLAST_AUTO) {
        return balancer->live.maxattempts;
    }
    return balancer->count ? balancer->count - 1 : 0;
}

/* mod_proxy names a member by what follows its socket. That is unique only in the configuration. */
const char *ballast_classic_name(const ballast_member_snapshot_t *member)
{
    return member->source != BALLAST_SOURCE_CONFIG ? member->url : member->connection.name;
}
