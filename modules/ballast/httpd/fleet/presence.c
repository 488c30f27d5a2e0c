#include "httpd/fleet/presence.h"

#include "httpd/config/fleet_line.h"
#include "httpd/detach.h"

#include <unistd.h>

#define LEASE_SECONDS 10
#define RENEW_EVERY apr_time_from_sec(3)

/* Someone may be waiting just after an edit. Later, each write only adds to etcd's history. */
#define EAGER_FOR apr_time_from_sec(15)
#define EAGERLY_EVERY apr_time_from_msec(100)
#define OTHERWISE_EVERY apr_time_from_sec(1)

#define PATIENCE_AT_STOP apr_time_from_sec(3)

struct ballast_herald {
    ballast_etcd_t *etcd;
    const char *server_key, *report_key;
    char *written; /* the report that etcd has; NULL if it may lack either key */
    apr_int64_t revision;
    apr_time_t edited, next_look, next_renewal;
};

static apr_uint64_t lease_id(void)
{
    return ballast.board->header->fleet.lease;
}

static const char *server_key(apr_pool_t *pool)
{
    return apr_pstrcat(pool, BALLAST_SERVERS, ballast.fleet->server, NULL);
}

static apr_status_t forget_report(void *data)
{
    ballast_herald_t *herald = data;
    free(herald->written);
    herald->written = NULL;
    return APR_SUCCESS;
}

ballast_herald_t *ballast_presence_create(apr_pool_t *pool, ballast_etcd_t *etcd)
{
    ballast_herald_t *herald = apr_palloc(pool, sizeof *herald);
    *herald = (ballast_herald_t){etcd, server_key(pool), .report_key = ballast_report_key(pool)};
    apr_pool_cleanup_register(pool, herald, forget_report, apr_pool_cleanup_null);
    return herald;
}

static bool hold_lease(ballast_etcd_t *etcd)
{
    json_int_t id = (json_int_t)lease_id();
    json_auto_t *renewed = ballast_etcd_call(etcd, "lease/keepalive", json_pack("{sI}", "ID", id));
    if (!renewed || ballast_etcd_number(renewed, "TTL") > 0) {
        return renewed != NULL;
    }
    json_auto_t *granted = ballast_etcd_call(etcd, "lease/grant",
                                             json_pack("{sI si}", "ID", id, "TTL", LEASE_SECONDS));
    return granted != NULL;
}

/* The keys are read back, since a restore, an operator or this server's last follower may have
 * changed them. */
static bool renew(ballast_herald_t *herald, apr_pool_t *scratch)
{
    json_auto_t *reply =
        hold_lease(herald->etcd)
            ? ballast_etcd_transact(herald->etcd, NULL,
                                    json_pack("[oo]", ballast_etcd_get(herald->server_key, true),
                                              ballast_etcd_get(herald->report_key, false)))
            : NULL;
    const char *stored =
        ballast_etcd_value(scratch, json_array_get(ballast_etcd_found(reply, 1), 0));
    if (!json_array_size(ballast_etcd_found(reply, 0)) || !herald->written ||
        strcmp(stored, herald->written) != 0) {
        forget_report(herald);
    }
    herald->next_renewal = reply ? ballast_now() + RENEW_EVERY : 0;
    return reply != NULL;
}

static bool write_report(ballast_herald_t *herald, char *text)
{
    json_t *operations = json_pack("[o]", ballast_etcd_put(herald->report_key, text, lease_id()));
    if (!herald->written) {
        json_array_append_new(operations, ballast_etcd_put(herald->server_key, "", 0));
    }
    json_auto_t *reply = ballast_etcd_transact(herald->etcd, NULL, operations);
    forget_report(herald);
    herald->written = text;
    herald->next_renewal = reply ? herald->next_renewal : 0;
    return reply != NULL;
}

bool ballast_presence_keep(ballast_herald_t *herald, apr_pool_t *scratch,
                           const ballast_report_t *report)
{
    apr_time_t now = ballast_now();
    if (now >= herald->next_renewal && !renew(herald, scratch)) {
        return false;
    }
    if (report->revision != herald->revision) {
        herald->revision = report->revision;
        herald->edited = now;
    } else if (herald->written && now < herald->next_look) {
        return true;
    }
    herald->next_look = now + (now - herald->edited < EAGER_FOR ? EAGERLY_EVERY : OTHERWISE_EVERY);
    char *text = ballast_report_write(scratch, report);
    if (!text || (herald->written && strcmp(text, herald->written) == 0)) {
        free(text);
        return true;
    }
    return write_report(herald, text);
}

static void delete_keys(void)
{
    if (!ballast_drop_rights()) {
        return;
    }
    apr_pool_t *pool = ballast_pool_create();
    ballast_etcd_t *etcd = ballast_etcd_open(pool, NULL);
    json_t *reply = NULL;
    for (int i = 0; !reply && i < ballast.fleet->endpoints->nelts; i++) {
        reply = ballast_etcd_transact(etcd, NULL,
                                      json_pack("[oo]", ballast_etcd_delete(server_key(pool)),
                                                ballast_etcd_delete(ballast_report_key(pool))));
    }
}

/* The children are gone, and the scoreboard and the log are still there. */
static apr_status_t leave(void *unused)
{
    (void)unused;
    if (getpid() == ballast.parent && ballast.board) {
        ballast.board->header->tick_process = 0;
        ballast_detach("ballast-leave", delete_keys, PATIENCE_AT_STOP);
    }
    return APR_SUCCESS;
}

/* A reload unloads this code. */
static apr_status_t stay(void *process_pool)
{
    apr_pool_cleanup_kill(process_pool, NULL, leave);
    return APR_SUCCESS;
}

void ballast_presence_prepare(void)
{
    if (!ballast.fleet || !ballast.locals->nelts) {
        return;
    }
    while (!lease_id()) {
        apr_uint64_t random = 0;
        apr_generate_random_bytes((unsigned char *)&random, sizeof random);
        ballast.board->header->fleet.lease = random >> 11;
    }
    apr_pool_t *process_pool = ballast.main_server->process->pool;
    apr_pool_pre_cleanup_register(process_pool, NULL, leave);
    apr_pool_cleanup_register(ballast.pool, process_pool, stay, apr_pool_cleanup_null);
}
