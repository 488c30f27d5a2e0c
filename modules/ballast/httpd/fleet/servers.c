#include "httpd/fleet/servers.h"

#include "core/edit/draft.h"
#include "core/text.h"
#include "formats/json.h"
#include "httpd/config/fleet_line.h"
#include "httpd/fleet/document.h"
#include "httpd/fleet/presence.h"

#define AWAY_AFTER apr_time_from_sec(5)
#define READ_WITHIN apr_time_from_sec(3)

enum { DOCUMENTS, SERVERS, REPORTS };

bool ballast_etcd_is_away(void)
{
    apr_time_t lost = ballast.board->header->fleet.lost;
    return lost && ballast_now() - lost > AWAY_AFTER;
}

static const char *followers_error(apr_pool_t *pool)
{
    ballast_edit_lock(ballast.board);
    const char *error = BALLAST_DUP(pool, ballast.board->header->fleet.error);
    ballast_edit_unlock(ballast.board);
    return error;
}

ballast_problem_t *ballast_etcd_problem(apr_pool_t *pool, const char *cause)
{
    return ballast_problem(pool, BALLAST_TRY_AGAIN, "local",
                           "The fleet's etcd cannot be used (%s), so nothing was changed. Try "
                           "again, or make a local edit, of this server alone.",
                           cause ? cause : followers_error(pool));
}

static json_t *read_keys(ballast_etcd_t *etcd)
{
    apr_time_t deadline = ballast_now() + READ_WITHIN;
    json_t *reply = NULL;
    for (int i = 0; !reply && i < ballast.fleet->endpoints->nelts && ballast_now() < deadline;
         i++) {
        reply = ballast_etcd_transact(etcd, NULL,
                                      json_pack("[ooo]", ballast_etcd_get(BALLAST_DOCUMENTS, true),
                                                ballast_etcd_get(BALLAST_SERVERS, true),
                                                ballast_etcd_get(BALLAST_REPORTS, false)));
    }
    ballast_etcd_keep_leased(ballast_etcd_found(reply, REPORTS));
    return reply;
}

static const char *server_of(apr_pool_t *pool, const json_t *pair)
{
    const char *name = strchr(ballast_etcd_key(pool, pair), '/');
    name = name ? name + 1 : "";
    return ballast_text_printable(pool, apr_pstrndup(pool, name, strcspn(name, "/")));
}

/* An array of the reports, each with its server's "name". One that cannot be read has only that. */
static json_t *reports_in(apr_pool_t *pool, const json_t *reply)
{
    json_t *reports = json_array();
    const json_t *pairs = ballast_etcd_found(reply, REPORTS);
    for (size_t i = 0; i < json_array_size(pairs); i++) {
        const json_t *pair = json_array_get(pairs, i);
        json_auto_t *read = json_loads(ballast_etcd_value(pool, pair), 0, NULL);
        json_t *report = json_is_object(read) ? json_incref(read) : json_object();
        json_object_set_new(report, "name", json_string(server_of(pool, pair)));
        json_array_append_new(reports, report);
    }
    return reports;
}

static json_int_t count_at(const json_t *object, const char *key)
{
    json_int_t count = json_integer_value(json_object_get(object, key));
    return count > 0 ? count : 0;
}

static const char *key_of(apr_pool_t *pool, const char *vhost, const char *name, const char *url)
{
    return apr_pstrcat(pool, vhost, "/", name, " ", url, NULL);
}

static const char *key_of_item(apr_pool_t *pool, const json_t *item)
{
    return key_of(pool, ballast_text_at(item, "vhost"), ballast_text_at(item, "balancer"),
                  ballast_text_at(item, "url"));
}

/* Has true for what is in that list of every report. */
static json_t *said_by_all(apr_pool_t *pool, const json_t *reports, const char *list)
{
    json_auto_t *counts = json_object();
    json_t *common = json_object();
    for (size_t i = 0; i < json_array_size(reports); i++) {
        const json_t *items = json_object_get(json_array_get(reports, i), list);
        for (size_t j = 0; j < json_array_size(items); j++) {
            const char *key = key_of_item(pool, json_array_get(items, j));
            json_int_t count = count_at(counts, key) + 1;
            json_object_set_new(counts, key, json_integer(count));
            if (count == (json_int_t)json_array_size(reports)) {
                json_object_set_new(common, key, json_true());
            }
        }
    }
    return common;
}

json_t *ballast_servers_agreed(apr_pool_t *pool, ballast_etcd_t *etcd)
{
    json_auto_t *reply = read_keys(etcd);
    json_auto_t *reports = reports_in(pool, reply);
    bool all_speak =
        json_array_size(reports) >= json_array_size(ballast_etcd_found(reply, SERVERS));
    return reply && all_speak
               ? json_pack("{so so}", "unknown", said_by_all(pool, reports, "unknown"),
                           "configured", said_by_all(pool, reports, "configured"))
               : NULL;
}

bool ballast_servers_say(apr_pool_t *pool, const json_t *agreed, const char *word,
                         const ballast_balancer_plan_t *balancer, const char *url)
{
    return json_object_get(json_object_get(agreed, word),
                           key_of(pool, balancer->vhost, balancer->name, url)) != NULL;
}

typedef struct {
    apr_pool_t *pool;
    ballast_sees_fn *sees;
    const void *context;
    json_int_t revision; /* of the newest document */
    json_t *unknown;     /* to all, and so left over from an earlier configuration */
} work_t;

/* Adds an item with the same balancer to the list, and returns it; NULL if that is not to be seen.
 * Nothing is passed on as etcd has it. */
static json_t *add_like(const work_t *work, json_t *list, const json_t *item)
{
    const char *vhost = ballast_text_at(item, "vhost");
    const char *balancer = ballast_text_at(item, "balancer");
    if (!work->sees(work->context, vhost, balancer)) {
        return NULL;
    }
    json_t *copy = json_pack("{so so}", "vhost", ballast_json_text(work->pool, vhost), "balancer",
                             ballast_json_text(work->pool, balancer));
    json_array_append_new(list, copy);
    return copy;
}

static json_t *members_in(const work_t *work, const json_t *report)
{
    json_t *list = json_array();
    size_t i;
    const json_t *item;
    json_array_foreach (json_object_get(report, "members"), i, item) {
        json_auto_t *rest = json_pack(
            "{so so sI sI sb}", "url", ballast_json_text(work->pool, ballast_text_at(item, "url")),
            "hold", ballast_json_text(work->pool, ballast_text_at(item, "hold")), "busy",
            count_at(item, "busy"), "sticky", count_at(item, "sticky"), "up",
            json_is_true(json_object_get(item, "up")));
        json_object_update(add_like(work, list, item), rest);
    }
    return list;
}

static json_t *problems_in(const work_t *work, const json_t *report)
{
    apr_pool_t *pool = work->pool;
    json_t *list = json_array();
    size_t i;
    const json_t *item;
    json_array_foreach (json_object_get(report, "problems"), i, item) {
        json_object_set_new(add_like(work, list, item), "detail",
                            ballast_json_text(pool, ballast_text_at(item, "detail")));
    }
    json_array_foreach (json_object_get(report, "unknown"), i, item) {
        const char *url = ballast_text_at(item, "url");
        if (!json_object_get(work->unknown, key_of_item(pool, item))) {
            json_object_set_new(
                add_like(work, list, item), "detail",
                ballast_json_text(pool, *url ? apr_psprintf(pool, "It has no member %s.", url)
                                             : "It has no such balancer."));
        }
    }
    return list;
}

/* `report` is NULL for a silent one. */
static json_t *describe_server(const work_t *work, const char *name, const json_t *report)
{
    bool is_current = json_is_integer(json_object_get(report, "revision")) &&
                      count_at(report, "revision") >= work->revision;
    return json_pack("{ss ss sI sI sb so so}", "name", name, "state",
                     is_current ? "current"
                     : report   ? "behind"
                                : "silent",
                     "revision", count_at(report, "revision"), "localedits",
                     count_at(report, "localedits"), "partial",
                     json_is_true(json_object_get(report, "partial")), "members",
                     members_in(work, report), "problems", problems_in(work, report));
}

static json_t *describe_servers(work_t *work, const json_t *reply)
{
    json_auto_t *reports = reports_in(work->pool, reply);
    json_auto_t *speaking = json_object();
    json_t *servers = json_array();
    work->unknown = said_by_all(work->pool, reports, "unknown");
    size_t i;
    const json_t *item;
    json_array_foreach (ballast_etcd_found(reply, DOCUMENTS), i, item) {
        json_int_t revision = ballast_etcd_number(item, "mod_revision");
        work->revision = revision > work->revision ? revision : work->revision;
    }
    json_array_foreach (reports, i, item) {
        json_object_set_new(speaking, ballast_text_at(item, "name"), json_true());
        json_array_append_new(servers, describe_server(work, ballast_text_at(item, "name"), item));
    }
    json_array_foreach (ballast_etcd_found(reply, SERVERS), i, item) {
        const char *name = server_of(work->pool, item);
        if (!json_object_get(speaking, name)) {
            json_array_append_new(servers, describe_server(work, name, NULL));
        }
    }
    json_decref(work->unknown);
    return servers;
}

/* After etcd has lost data, it lacks servers or has their old reports until all have reconnected.
 * Only the follower can tell that it has. */
static const char *doubt_about_reports(void)
{
    const ballast_header_t *header = ballast.board->header;
    apr_time_t restored = header->fleet.restored;
    return !header->fleet.is_connected ? "this server is still connecting to it"
           : restored && ballast_now() - restored < BALLAST_WRITE_BACK_TIME
               ? "its state is being restored"
               : "";
}

json_t *ballast_servers_describe(apr_pool_t *pool, ballast_sees_fn *sees, const void *context)
{
    work_t work = {pool, sees, .context = context};
    ballast_etcd_t *etcd = ballast_etcd_is_away() ? NULL : ballast_etcd_open(pool, NULL);
    json_auto_t *reply = etcd ? read_keys(etcd) : NULL;
    json_t *servers = describe_servers(&work, reply);
    const char *error = reply ? doubt_about_reports() : etcd ? etcd->error : followers_error(pool);
    return json_pack(
        "{ss ss sI so so}", "name", ballast.fleet->name, "server", ballast.fleet->server,
        "revision", work.revision, "error",
        ballast_json_text(pool, reply || *error ? error : "it has only just come back"), "servers",
        servers);
}

static bool has_server(apr_pool_t *pool, const json_t *pairs, const char *name)
{
    bool found = false;
    for (size_t i = 0; !found && i < json_array_size(pairs); i++) {
        found = strcmp(server_of(pool, json_array_get(pairs, i)), name) == 0;
    }
    return found;
}

ballast_problem_t *ballast_servers_forget(apr_pool_t *pool, const char *name)
{
    ballast_etcd_t *etcd = ballast_etcd_open(pool, NULL);
    json_auto_t *keys = read_keys(etcd);
    if (keys && has_server(pool, ballast_etcd_found(keys, REPORTS), name)) {
        return ballast_problem(pool, BALLAST_CONFLICT, "server",
                               "%.64s has been heard from in the last ten seconds. Stop it first.",
                               name);
    }
    if (keys && !has_server(pool, ballast_etcd_found(keys, SERVERS), name)) {
        return ballast_problem(pool, BALLAST_NOT_FOUND, "server",
                               "The fleet has no server \"%.64s\".", name);
    }
    const char *key = apr_pstrcat(pool, BALLAST_SERVERS, name, NULL);
    json_auto_t *reply =
        keys ? ballast_etcd_transact(etcd, NULL, json_pack("[o]", ballast_etcd_delete(key))) : NULL;
    return reply ? NULL
                 : ballast_problem(pool, keys ? BALLAST_UNCERTAIN : BALLAST_TRY_AGAIN, "server",
                                   "The fleet's etcd cannot be used (%s). Try again.", etcd->error);
}
