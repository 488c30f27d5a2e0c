#include "httpd/members/addresses.h"

#include "core/text.h"
#include "httpd/log.h"
#include "httpd/members/extension.h"
#include "httpd/mod_proxy/lane_address.h"
#include "httpd/mod_proxy/lane_worker.h"

#include <apr_cstr.h>
#include <arpa/inet.h>

/* A resolver that hangs holds up at most one request in this time. */
#define PAUSE_AFTER_FAILURE apr_time_from_sec(5)

bool ballast_has_name(const proxy_worker_shared *pattern)
{
    struct in_addr numeric;
    return !*pattern->uds_path && !strchr(pattern->hostname_ex, ':') &&
           inet_pton(AF_INET, pattern->hostname_ex, &numeric) != 1 &&
           ballast_connects_plainly(pattern);
}

/* Locks the balancer. A probe holds no lease, so the slot may have passed to another member. */
static ballast_addresses_t *lock_addresses(const ballast_name_t *name)
{
    ballast_balancer_lock(ballast.board, name->local->roster->balancer);
    bool same = ballast.board->members[name->member.slot].generation == name->member.generation;
    return same ? &ballast_extension_at(name->member.slot)->addresses : NULL;
}

void ballast_addresses_publish(const ballast_name_t *name, apr_sockaddr_t *found)
{
    char list[sizeof((ballast_addresses_t *)0)->list] = "";
    apr_size_t length = 0;
    for (char text[64]; found; found = found->next) {
        if (apr_sockaddr_ip_getbuf(text, sizeof text, found) == APR_SUCCESS &&
            length + strlen(text) + 2 <= sizeof list) {
            length += (apr_size_t)apr_snprintf(list + length, sizeof list - length, "%s ", text);
        }
    }
    ballast_addresses_t *addresses = lock_addresses(name);
    if (addresses && length && strncmp(addresses->list, list, sizeof list) != 0) {
        BALLAST_COPY(addresses->list, list);
        addresses->version = addresses->version % APR_UINT32_MAX + 1;
    }
    ballast_roster_unlock(name->local->roster);
}

apr_array_header_t *ballast_addresses(apr_pool_t *pool, const ballast_name_t *name)
{
    const ballast_addresses_t *addresses = lock_addresses(name);
    const char *list = addresses ? BALLAST_DUP(pool, addresses->list) : "";
    ballast_roster_unlock(name->local->roster);
    return apr_cstr_split(list, " ", false, pool);
}

static void look_up(const ballast_name_t *name, ballast_addresses_t *addresses)
{
    apr_pool_t *pool = ballast_pool_create();
    apr_sockaddr_t *found;
    const char *host = name->pattern->hostname_ex;
    addresses->asked = ballast_now();
    apr_status_t status = apr_sockaddr_info_get(&found, host, APR_UNSPEC, 0, 0, pool);
    bool failed = status != APR_SUCCESS;
    if (!failed) {
        ballast_addresses_publish(name, found);
    }
    addresses->pause = failed ? ballast_now() + PAUSE_AFTER_FAILURE : 0;
    if (!atomic_exchange(&addresses->failing, failed) && failed && addresses->version) {
        ballast_log(name->local->server, APLOG_NOTICE,
                    "%s: %s does not resolve (%pm), so its last addresses stay in use.",
                    BALLAST_LABEL(&name->local->plan), host, &status);
    }
    apr_pool_destroy(pool);
}

static void look_up_in_turn(const ballast_name_t *name, ballast_addresses_t *addresses)
{
    apr_time_t now = ballast_now();
    apr_time_t pause = addresses->pause;
    if (now >= pause &&
        atomic_compare_exchange_strong(&addresses->pause, &pause, now + PAUSE_AFTER_FAILURE)) {
        look_up(name, addresses);
    }
}

bool ballast_has_addresses(const ballast_name_t *name)
{
    return ballast_extension_at(name->member.slot)->addresses.version != 0;
}

bool ballast_lookup_is_due(const ballast_name_t *name)
{
    apr_time_t asked = ballast_extension_at(name->member.slot)->addresses.asked;
    apr_interval_time_t lifetime = ballast_address_lifetime(name->pattern);
    return asked < ballast.started || (lifetime >= 0 && ballast_now() - asked >= lifetime);
}

apr_uint32_t ballast_addresses_version(const ballast_name_t *name, bool refresh)
{
    ballast_addresses_t *addresses = &ballast_extension_at(name->member.slot)->addresses;
    if (!addresses->version) {
        look_up(name, addresses);
    } else if (refresh && ballast_lookup_is_due(name)) {
        look_up_in_turn(name, addresses);
    }
    return addresses->version;
}

void ballast_addresses_doubt(const ballast_name_t *name)
{
    look_up_in_turn(name, &ballast_extension_at(name->member.slot)->addresses);
}
