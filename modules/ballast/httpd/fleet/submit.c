#include "httpd/fleet/submit.h"

#include "httpd/config/fleet_line.h"
#include "httpd/fleet/document.h"
#include "httpd/fleet/servers.h"
#include "httpd/store.h"

/* Long enough for an election, and with one more call still within ballastctl's patience. */
#define PATIENCE apr_time_from_sec(5)
#define LONGEST_PAUSE_MS 200

/* Both are within what etcd takes by default. */
#define MOST_BALANCERS 100
#define MOST_BYTES (1 << 20)

typedef struct {
    apr_pool_t *pool;
    const ballast_edit_t *edit;
    ballast_etcd_t *etcd;
    apr_array_header_t *documents; /* of ballast_document_t *, for the balancers that it changes */
    const char *obstacle;          /* why the last try came to nothing */
    apr_time_t held_until;         /* 0 unless a document had just been written back */

    /* The write that is being made. Of its documents, `witness` is one that it changes. */
    json_t *bodies, *conditions, *operations;
    char id[17];
    const ballast_document_t *witness;
    apr_uint64_t serial;
    bool is_pending; /* it may have been made, or may yet be */
} work_t;

static ballast_document_t *document_at(const work_t *work, int index)
{
    return APR_ARRAY_IDX(work->documents, index, ballast_document_t *);
}

static bool is_changed_by(const ballast_edit_t *edit, const ballast_balancer_plan_t *balancer)
{
    for (int i = 0; i < edit->changes->nelts; i++) {
        const ballast_change_t *change = &APR_ARRAY_IDX(edit->changes, i, ballast_change_t);
        if (strcmp(change->balancer.name, balancer->name) == 0 &&
            strcmp(change->balancer.vhost, balancer->vhost) == 0) {
            return true;
        }
    }
    return false;
}

/* With no edit it has all documents. */
static work_t begin(apr_pool_t *pool, const ballast_edit_t *edit)
{
    work_t work = {pool, edit, ballast_etcd_open(pool, NULL),
                   .documents = apr_array_make(pool, 1, sizeof(void *))};
    for (int i = 0; i < ballast.locals->nelts; i++) {
        ballast_local_balancer_t *local =
            APR_ARRAY_IDX(ballast.locals, i, ballast_local_balancer_t *);
        if (!edit || is_changed_by(edit, &local->plan)) {
            APR_ARRAY_PUSH(work.documents, ballast_document_t *) =
                ballast_document_create(pool, local);
        }
    }
    return work;
}

static bool read_documents(work_t *work, apr_pool_t *pool)
{
    const char *key = work->documents->nelts == 1 ? document_at(work, 0)->key : BALLAST_DOCUMENTS;
    json_auto_t *reply =
        ballast_etcd_transact(work->etcd, NULL, json_pack("[o]", ballast_etcd_get(key, false)));
    apr_hash_t *pairs = apr_hash_make(pool);
    size_t index;
    const json_t *pair;
    json_array_foreach (ballast_etcd_found(reply, 0), index, pair) {
        apr_hash_set(pairs, ballast_etcd_key(pool, pair), APR_HASH_KEY_STRING, pair);
    }
    for (int i = 0; reply && i < work->documents->nelts; i++) {
        ballast_document_t *document = document_at(work, i);
        ballast_document_take(document, pool,
                              apr_hash_get(pairs, document->key, APR_HASH_KEY_STRING));
    }
    work->obstacle = work->etcd->error;
    return reply != NULL;
}

static ballast_problem_t *follow_documents(const work_t *work, ballast_edit_t *edit)
{
    for (int i = 0; i < work->documents->nelts; i++) {
        ballast_document_push(document_at(work, i), edit);
    }
    return ballast_documents_submit(edit);
}

void ballast_fleet_catch_up(apr_pool_t *pool)
{
    if (ballast.board->header->fleet.is_connected) {
        work_t work = begin(pool, NULL);
        if (read_documents(&work, pool)) {
            follow_documents(&work, ballast_fleet_edit(pool));
        }
    }
}

/* A follower is about to write a document that is missing, outdated or damaged. */
static bool are_usable(work_t *work)
{
    for (int i = 0; i < work->documents->nelts; i++) {
        const ballast_document_t *document = document_at(work, i);
        if (!document->desired || document->desired->is_outdated) {
            work->obstacle = apr_psprintf(work->pool, "the key of %s is of no use, because %s",
                                          BALLAST_LABEL(&document->local->plan),
                                          document->error  ? document->error
                                          : document->body ? "it is older than this server's state"
                                                           : "it has not been written");
            return false;
        }
    }
    return true;
}

/* The server that wrote a document back may have missed the last edits before etcd was lost. An
 * edit on top of it would bury those, so the server that has them gets time to write its own. */
static bool have_settled(work_t *work)
{
    for (int i = 0; i < work->documents->nelts; i++) {
        if (json_object_get(document_at(work, i)->body, BALLAST_WRITTEN_BACK)) {
            work->held_until =
                work->held_until ? work->held_until : ballast_now() + BALLAST_WRITE_BACK_TIME;
            work->obstacle = "its state has just been restored";
            return ballast_now() >= work->held_until;
        }
    }
    return true;
}

/* Edits of members that no server has any more would pile up. An added member that every server has
 * come to configure would return once its line is deleted. */
static void prune(const work_t *work, apr_pool_t *pool, const ballast_document_t *document,
                  json_t *body)
{
    json_auto_t *agreed = NULL;
    const apr_array_header_t *members = document->desired->members;
    for (int i = 0; i < members->nelts; i++) {
        const ballast_desired_member_t *desired_member =
            &APR_ARRAY_IDX(members, i, ballast_desired_member_t);
        if (!desired_member->is_unknown && !desired_member->is_configured) {
            continue;
        }
        if (!agreed && !(agreed = ballast_servers_agreed(pool, work->etcd))) {
            return;
        }
        const ballast_balancer_plan_t *plan = &document->local->plan;
        if (desired_member->is_unknown &&
            ballast_servers_say(pool, agreed, "unknown", plan, desired_member->key)) {
            ballast_desired_forget(body, desired_member->key);
        } else if (desired_member->is_configured &&
                   ballast_servers_say(pool, agreed, "configured", plan, desired_member->key)) {
            ballast_desired_forget_addition(body, desired_member->key);
        }
    }
}

static void drop_write(work_t *work)
{
    json_decref(work->bodies);
    json_decref(work->conditions);
    json_decref(work->operations);
    work->bodies = work->conditions = work->operations = NULL;
    work->witness = NULL;
    work->is_pending = false;
}

/* Returns the bytes that it adds to the write. */
static size_t add_document(work_t *work, apr_pool_t *pool, const ballast_document_t *document,
                           const ballast_balancer_snapshot_t *after)
{
    const ballast_edit_t *edit = work->edit;
    json_t *body = json_deep_copy(document->body);
    json_array_append_new(work->bodies, body);
    json_array_append_new(work->conditions,
                          ballast_etcd_unchanged(document->key, document->revision));
    prune(work, pool, document, body);
    ballast_desired_amend(body, document->desired, edit, after);
    if (json_equal(body, document->body)) {
        return 0;
    }
    json_object_del(body, BALLAST_WRITTEN_BACK);
    ballast_desired_sign(pool, body, work->id,
                         apr_pstrcat(pool, edit->who, " via ", ballast.fleet->server, NULL),
                         edit->why);
    work->witness = document;
    work->serial = ballast_desired_serial(body);
    char *text = json_dumps(body, JSON_COMPACT);
    size_t size = text ? strlen(text) : MOST_BYTES + 1;
    json_array_append_new(work->operations, ballast_etcd_put(document->key, text ? text : "", 0));
    free(text);
    return size;
}

static ballast_problem_t *prepare_write(work_t *work, apr_pool_t *pool)
{
    ballast_snapshot_t after;
    ballast_problem_t *problem = ballast_edit_rehearse(ballast.board, work->edit, &after);
    apr_uint64_t random = 0;
    apr_generate_random_bytes((unsigned char *)&random, sizeof random);
    apr_snprintf(work->id, sizeof work->id, "%" APR_UINT64_T_HEX_FMT, random);
    work->bodies = json_array();
    work->conditions = json_array();
    work->operations = json_array();
    size_t size = 0;
    for (int i = 0; !problem && i < work->documents->nelts; i++) {
        const ballast_document_t *document = document_at(work, i);
        size += add_document(work, pool, document,
                             ballast_snapshot_find(&after, document->local->plan.ref));
    }
    return size <= MOST_BYTES
               ? problem
               : ballast_problem(work->pool, BALLAST_TOO_LARGE, "changes",
                                 "In a fleet, all edits of the balancers that one request changes "
                                 "may take 1024 KB, and these would take %d. Nothing was changed. "
                                 "Move some into the configuration.",
                                 (int)(size / 1024 + 1));
}

static bool is_as_it_was(const work_t *work)
{
    bool same = true;
    for (int i = 0; i < work->documents->nelts; i++) {
        const json_t *condition = json_array_get(work->conditions, (size_t)i);
        same &= json_integer_value(json_object_get(condition, "mod_revision")) ==
                document_at(work, i)->revision;
    }
    return same;
}

/* Returns whether the pending write has been made. It is dropped if it never will be. */
static bool has_been_made(work_t *work)
{
    const json_t *body = work->witness->body;
    const char *author = body ? ballast_desired_author(body, work->serial) : NULL;
    if (author && strcmp(author, work->id) == 0) {
        return true;
    }
    if (author && !is_as_it_was(work)) {
        drop_write(work);
    }
    return false;
}

/* Sending the same write twice does no harm, since its conditions can hold only once. libcurl does
 * so by itself when a kept connection closes, so a refusal proves nothing either. */
static bool send_write(work_t *work)
{
    json_auto_t *reply = ballast_etcd_transact(work->etcd, json_incref(work->conditions),
                                               json_incref(work->operations));
    work->obstacle = reply ? "too many other edits came at the same time" : work->etcd->error;
    work->is_pending |= reply || work->etcd->may_have_acted;
    if (!ballast_etcd_succeeded(reply)) {
        return false;
    }
    for (int i = 0; i < work->documents->nelts; i++) {
        json_decref(document_at(work, i)->body);
        document_at(work, i)->body = json_incref(json_array_get(work->bodies, (size_t)i));
    }
    return true;
}

/* Returns whether the work is over: done, or refused with `*problem`. */
static bool try_once(work_t *work, apr_pool_t *pool, ballast_problem_t **problem)
{
    if (!read_documents(work, pool)) {
        return false;
    }
    if (work->is_pending && has_been_made(work)) {
        return true;
    }
    if (work->is_pending) {
        return is_as_it_was(work) && send_write(work);
    }
    drop_write(work);
    if ((*problem = follow_documents(work, ballast_fleet_edit(pool)))) {
        return true;
    }
    if (!are_usable(work) || !have_settled(work)) {
        return false;
    }
    return (*problem = prepare_write(work, pool)) || !work->witness || send_write(work);
}

static ballast_problem_t *apply_here(const work_t *work)
{
    ballast_edit_t *edit = ballast_fleet_edit(work->pool);
    edit->who = work->edit->who;
    edit->why = work->edit->why;
    for (int i = 0; i < work->edit->changes->nelts; i++) {
        ballast_change_t change = APR_ARRAY_IDX(work->edit->changes, i, ballast_change_t);
        change.manner = BALLAST_LEFT_TO_THE_FLEET;
        ballast_edit_push(edit, change);
    }
    if (follow_documents(work, edit)) {
        return ballast_problem(work->pool, BALLAST_UNCERTAIN, NULL,
                               "etcd has the edit, but this server was reloaded before it could "
                               "apply it. It does so next; read the balancer to be sure.");
    }
    ballast_store_update();
    return NULL;
}

static ballast_problem_t *persist(work_t *work)
{
    apr_time_t deadline = ballast_now() + PATIENCE;
    ballast_problem_t *problem = NULL;
    for (apr_uint32_t pause = 2; !try_once(work, work->pool, &problem); pause += pause / 2) {
        if (ballast_now() >= deadline && work->is_pending) {
            return ballast_problem(work->pool, BALLAST_UNCERTAIN, NULL,
                                   "The outcome is unknown: the edit was sent to etcd, and may or "
                                   "may not take effect (%s). Read the balancer once etcd is back.",
                                   work->obstacle);
        }
        if (ballast_now() >= deadline) {
            return ballast_etcd_problem(work->pool, work->obstacle);
        }
        pause = pause < LONGEST_PAUSE_MS ? pause : LONGEST_PAUSE_MS;
        apr_sleep(apr_time_from_msec(ap_random_pick(0, pause)));
    }
    return problem;
}

ballast_problem_t *ballast_fleet_submit(const ballast_edit_t *edit)
{
    if (ballast_etcd_is_away()) {
        return ballast_etcd_problem(edit->pool, NULL);
    }
    work_t work = begin(edit->pool, edit);
    if (work.documents->nelts > MOST_BALANCERS) {
        return ballast_problem(edit->pool, BALLAST_TOO_LARGE, "changes",
                               "In a fleet, one request may change at most %d balancers.",
                               MOST_BALANCERS);
    }
    ballast_problem_t *problem = persist(&work);
    drop_write(&work);
    return problem ? problem : apply_here(&work);
}

ballast_problem_t *ballast_fleet_submit_locally(ballast_edit_t *edit)
{
    bool needs_fleet = false;
    for (int i = 0; i < edit->changes->nelts; i++) {
        ballast_change_t *change = &APR_ARRAY_IDX(edit->changes, i, ballast_change_t);
        if (change->action == BALLAST_DECLARE) {
            return ballast_problem(
                edit->pool, BALLAST_CONFLICT, NULL,
                "The list of added members is the whole fleet's. For this server "
                "alone, add or disable members one by one.");
        }
        bool returns =
            change->action == BALLAST_RESET || (change->action == BALLAST_SET && !change->value);
        change->manner = returns ? BALLAST_LEFT_TO_THE_FLEET : BALLAST_LOCALLY;
        needs_fleet |= returns;
    }
    if (!needs_fleet) {
        return ballast_edit_submit(ballast.board, edit);
    }
    work_t work = begin(edit->pool, edit);
    bool has_read = false;
    for (int i = 0; !has_read && !ballast_etcd_is_away() && i < ballast.fleet->endpoints->nelts;
         i++) {
        has_read = read_documents(&work, edit->pool);
    }
    return has_read ? follow_documents(&work, edit)
                    : ballast_problem(edit->pool, BALLAST_TRY_AGAIN, "fleet",
                                      "A reset brings back the fleet's values, and its etcd cannot "
                                      "be used. Until it can, set the values that you want.");
}
