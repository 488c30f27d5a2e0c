#include "httpd/mod_proxy/mirror.h"

#include "core/text.h"

static void copy_without_markup(char *to, apr_size_t size, const char *from, apr_size_t length)
{
    length = length < size ? length : size - 1;
    for (apr_size_t i = 0; i < length; i++) {
        to[i] = (char)(strchr("<>&\"", from[i]) ? '_' : from[i]);
    }
    to[length] = '\0';
}

#define SHOW(array, text) copy_without_markup((array), sizeof(array), (text), strlen(text))

void ballast_show_balancer(const ballast_balancer_settings_t *from, proxy_balancer_shared *to)
{
    const char *names = from->stickysession;
    apr_size_t bar = strcspn(names, "|");
    copy_without_markup(to->sticky, sizeof to->sticky, names, bar);
    SHOW(to->sticky_path, names[bar] ? names + bar + 1 : names);
    SHOW(to->lbpname, from->lbmethod);
    to->timeout = from->timeout;
}

void ballast_show_member(const ballast_member_settings_t *from, proxy_worker_shared *to)
{
    SHOW(to->route, from->route);
    SHOW(to->redirect, from->redirect);
    BALLAST_COPY(to->hcuri, from->hcuri);
    BALLAST_COPY(to->hcexpr, from->hcexpr);
    to->lbfactor = (int)from->loadfactor;
    to->lbset = (int)from->lbset;
    to->interval = from->hcinterval;
    to->passes = (int)from->hcpasses;
    to->fails = (int)from->hcfails;
    for (const proxy_hcmethods_t *method = proxy_hcmethods; method->name; method++) {
        if (strcmp(method->name, from->hcmethod) == 0) {
            to->method = method->method;
        }
    }
}

unsigned ballast_status_bits(const ballast_member_t *member)
{
    const ballast_member_settings_t *live = &member->live;
    bool stopped = live->stopped || member->presence != BALLAST_PRESENT;
    return PROXY_WORKER_INITIALIZED | (live->ignoreerrors ? PROXY_WORKER_IGNORE_ERRORS : 0) |
           (ballast_member_drains(member) ? PROXY_WORKER_DRAIN : 0) |
           (live->disabled ? PROXY_WORKER_DISABLED : 0) | (stopped ? PROXY_WORKER_STOPPED : 0) |
           (live->standby ? PROXY_WORKER_HOT_STANDBY : 0) |
           (live->spare ? PROXY_WORKER_HOT_SPARE : 0) |
           (member->health.fault ? PROXY_WORKER_IN_ERROR : 0) |
           (ballast_failed_its_check(&member->health) ? PROXY_WORKER_HC_FAIL : 0);
}

static apr_int64_t if_set(bool set, apr_int64_t value)
{
    return set ? value : BALLAST_AUTO;
}

void ballast_describe_connection(apr_pool_t *pool, const proxy_worker_shared *from,
                                 ballast_connection_params_t *to)
{
    static const char *const flushes[] = {
        [flush_off] = "Off", [flush_on] = "On", [flush_auto] = "Auto"};
    *to = (ballast_connection_params_t){
        .name = BALLAST_DUP(pool, from->name_ex),
        .scheme = BALLAST_DUP(pool, from->scheme),
        .hostname = BALLAST_DUP(pool, from->hostname_ex),
        .flushpackets = flushes[from->flush_packets % BALLAST_COUNT_OF(flushes)],
        .port = from->port,
        .min = from->min,
        .smax = from->smax,
        .max = from->hmax,
        .ttl = apr_time_sec(from->ttl),
        .timeout = if_set(from->timeout_set, apr_time_sec(from->timeout)),
        .acquire = if_set(from->acquire_set, apr_time_as_msec(from->acquire)),
        .recv_buffer_size = if_set(from->recv_buffer_size_set, (apr_int64_t)from->recv_buffer_size),
        .io_buffer_size = if_set(from->io_buffer_size_set, (apr_int64_t)from->io_buffer_size),
        .keepalive = if_set(from->keepalive_set, from->keepalive),
        .flushwait = if_set(from->flush_packets == flush_auto, from->flush_wait),
        .ping = if_set(from->ping_timeout_set, apr_time_as_msec(from->ping_timeout)),
        .disablereuse = if_set(from->disablereuse_set, from->disablereuse),
        .connectiontimeout = if_set(from->conn_timeout_set, apr_time_as_msec(from->conn_timeout)),
        .passed_checks = from->pcount,
        .failed_checks = from->fcount,
    };
}

void ballast_show_counters(const ballast_member_t *member, proxy_worker_shared *shared)
{
    shared->elected = member->counters.elected;
    shared->busy = member->candidate.busy;
    shared->transferred = (apr_off_t)member->counters.sent;
    shared->read = (apr_off_t)member->counters.received;
    shared->lbstatus = (int)member->candidate.credit;
}
