#include "httpd/fleet/follower.h"

#include "core/edit/draft.h"
#include "core/text.h"
#include "formats/json.h"
#include "httpd/config/fleet_line.h"
#include "httpd/fleet/document.h"
#include "httpd/fleet/presence.h"
#include "httpd/log.h"
#include "httpd/role.h"
#include "httpd/store.h"
#include "httpd/threads.h"

#define STEP apr_time_from_msec(50)
#define SHORTEST_BACKOFF apr_time_from_msec(50)
#define LONGEST_BACKOFF apr_time_from_sec(1)
#define PATIENCE_AT_EXIT apr_time_from_msec(500)

/* An election or a restart of one node is over sooner, and is not worth a line in the log. */
#define COMPLAIN_AFTER apr_time_from_sec(3)

/* The document of a server that has the very text is better than one made from a scoreboard, which
 * lacks what that server could not apply. So the former goes first. */
#define REBUILD_AFTER apr_time_from_sec(2)

#define MOST_NOTES 100 /* of each kind, for one balancer */

typedef struct {
    ballast_document_t *document;
    json_t *applied;      /* the last body that was not outdated, or NULL */
    json_t *notes;        /* for ballast_report_t */
    bool is_new;          /* the document has not been looked at */
    apr_uint32_t epoch;   /* the balancer's members_epoch when it was */
    apr_time_t mend_from; /* when to write it back, or 0 if etcd's is good */
    bool is_rebuilt;      /* that has been put off already, for lack of `applied` */
} followed_t;

typedef struct {
    apr_pool_t *pool, *scratch;
    ballast_etcd_t *etcd;
    followed_t *balancers;
    apr_hash_t *by_key;
    json_t *strangers; /* the keys of documents whose balancers this server lacks */
    apr_int64_t seen;  /* the revision of the newest document */
    ballast_report_t report;
    ballast_herald_t *presence;
    bool has_complained;
} follower_t;

static atomic_bool running, stopping;
static ballast_task_t task;

/* Requests follow an edit without waiting for the disk, and the file catches up. */
static atomic_bool unsaved, saving;
static ballast_task_t saver;

static void save(ballast_task_t *unused)
{
    (void)unused;
    ballast_store_update();
    saving = false;
}

static void save_if_due(void)
{
    if (!saving && atomic_exchange(&unsaved, false)) {
        saving = true;
        saver.run = save;
        if (!ballast_task_start(&saver)) {
            saving = false;
            unsaved = true;
        }
    }
}

static void take(follower_t *follower, const json_t *pair, bool is_deleted)
{
    const char *key = ballast_etcd_key(follower->scratch, pair);
    followed_t *followed = apr_hash_get(follower->by_key, key, APR_HASH_KEY_STRING);
    apr_int64_t revision = ballast_etcd_number(pair, "mod_revision");
    follower->seen = revision > follower->seen ? revision : follower->seen;
    if (followed) {
        ballast_document_take(followed->document, follower->scratch, is_deleted ? NULL : pair);
        followed->is_new = true;
    } else if (is_deleted) {
        json_object_del(follower->strangers, key);
    } else {
        json_object_set_new(follower->strangers, key, json_true());
    }
}

static bool read_all(follower_t *follower)
{
    json_auto_t *reply = ballast_etcd_transact(
        follower->etcd, NULL, json_pack("[o]", ballast_etcd_get(BALLAST_DOCUMENTS, false)));
    if (!reply) {
        return false;
    }
    follower->seen = 0;
    json_object_clear(follower->strangers);
    for (int i = 0; i < ballast.locals->nelts; i++) {
        ballast_document_take(follower->balancers[i].document, follower->scratch, NULL);
        follower->balancers[i].is_new = true;
    }
    const json_t *pairs = ballast_etcd_found(reply, 0);
    for (size_t i = 0; i < json_array_size(pairs); i++) {
        take(follower, json_array_get(pairs, i), false);
    }
    ballast_etcd_watch(follower->etcd, BALLAST_DOCUMENTS,
                       ballast_etcd_number(json_object_get(reply, "header"), "revision") + 1);
    return true;
}

static void add_note(apr_pool_t *pool, json_t *notes, const char *kind, const char *text)
{
    json_t *list = json_object_get(notes, kind);
    if (json_array_size(list) < MOST_NOTES) {
        json_array_append_new(list, ballast_json_text(pool, apr_pstrndup(pool, text, 1000)));
    }
}

static json_t *notes_on(apr_pool_t *pool, const ballast_document_t *document)
{
    json_t *notes = json_pack("{s[] s[] s[]}", "problems", "unknown", "configured");
    const ballast_desired_t *desired = document->desired;
    if (document->error) {
        add_note(pool, notes, "problems",
                 apr_psprintf(pool, "Its key in etcd is ignored, because %s.", document->error));
    }
    for (int i = 0; desired && i < desired->problems->nelts; i++) {
        add_note(pool, notes, "problems", APR_ARRAY_IDX(desired->problems, i, const char *));
    }
    for (int i = 0; desired && i < desired->members->nelts; i++) {
        const ballast_desired_member_t *desired_member =
            &APR_ARRAY_IDX(desired->members, i, ballast_desired_member_t);
        if (desired_member->is_unknown &&
            desired_member->membership != BALLAST_DESIRED_UNREADABLE) {
            add_note(pool, notes, "unknown", desired_member->key);
        } else if (desired_member->is_configured) {
            add_note(pool, notes, "configured", desired_member->key);
        }
    }
    return notes;
}

static bool has(const json_t *list, const json_t *item)
{
    bool found = false;
    for (size_t i = 0; !found && i < json_array_size(list); i++) {
        found = json_equal(json_array_get(list, i), item);
    }
    return found;
}

static void take_notes(apr_pool_t *pool, followed_t *followed)
{
    const ballast_local_balancer_t *local = followed->document->local;
    json_t *notes = notes_on(pool, followed->document);
    const json_t *problems = json_object_get(notes, "problems");
    for (size_t i = 0; i < json_array_size(problems); i++) {
        if (!has(json_object_get(followed->notes, "problems"), json_array_get(problems, i))) {
            ballast_log(
                local->server, APLOG_ERR, "%s: part of the fleet's state is not applied: %s",
                BALLAST_LABEL(&local->plan), json_string_value(json_array_get(problems, i)));
        }
    }
    json_object_update(followed->notes, notes);
    json_decref(notes);
}

static bool has_had_edits(const ballast_document_t *document)
{
    ballast_edit_lock(ballast.board);
    apr_uint64_t serial = document->local->roster->balancer->fleet.serial;
    ballast_edit_unlock(ballast.board);
    return serial > 1;
}

static bool shows_a_loss(const followed_t *followed, bool is_good)
{
    const ballast_document_t *document = followed->document;
    bool is_back = ballast.board->header->fleet.lost != 0;
    if (!document->body) {
        return !document->revision && has_had_edits(document);
    }

    /* Another server may have been quicker to write it back. An outdated one may only have been
     * overtaken by an edit through this server's manager. */
    return is_good ? is_back && json_object_get(document->body, BALLAST_WRITTEN_BACK)
                   : is_back || !followed->applied ||
                         ballast_desired_serial(document->body) <
                             ballast_desired_serial(followed->applied);
}

static void conclude(apr_pool_t *pool, followed_t *followed)
{
    const ballast_document_t *document = followed->document;
    bool is_good = document->desired && !document->desired->is_outdated;
    if (is_good) {
        json_decref(followed->applied);
        followed->applied = json_incref(document->body);
    }
    if (is_good || !document->desired) {
        take_notes(pool, followed);
    }
    if (is_good || document->is_newer) {
        followed->mend_from = 0;
    } else if (followed->is_new || !followed->mend_from) {
        followed->mend_from = ballast_now();
        followed->is_rebuilt = false;
    }
    if (followed->is_new && shows_a_loss(followed, is_good)) {
        ballast.board->header->fleet.restored = ballast_now();
    }
    unsaved = unsaved || followed->is_new;
    followed->is_new = false;
}

/* Any other change of a balancer may have brought a member that the document has edits for. */
static void apply(follower_t *follower)
{
    ballast_edit_t *edit = ballast_fleet_edit(follower->scratch);
    apr_array_header_t *due = apr_array_make(follower->scratch, 0, sizeof(void *));
    for (int i = 0; i < ballast.locals->nelts; i++) {
        followed_t *followed = &follower->balancers[i];
        apr_uint32_t epoch = followed->document->local->roster->balancer->members_epoch;
        if (followed->is_new || followed->epoch != epoch) {
            followed->epoch = epoch;
            ballast_document_push(followed->document, edit);
            APR_ARRAY_PUSH(due, followed_t *) = followed;
        }
    }
    edit->is_from_configuration = true;
    bool applied = !edit->changes->nelts || !ballast_documents_submit(edit);
    for (int i = 0; i < due->nelts; i++) {
        followed_t *followed = APR_ARRAY_IDX(due, i, followed_t *);
        if (applied) {
            conclude(follower->scratch, followed);
        } else {
            followed->is_new = true;
        }
    }
    if (applied) {
        follower->report.revision = follower->seen;
    }
}

/* What this server knows the document to be; NULL if another may know better, and has not had its
 * time yet. */
static json_t *own_version(apr_pool_t *pool, followed_t *followed)
{
    ballast_edit_lock(ballast.board);
    ballast_snapshot_t edits = ballast_snapshot_edits(pool, ballast.board, false);
    ballast_edit_unlock(ballast.board);
    const ballast_balancer_snapshot_t *own =
        ballast_snapshot_find(&edits, followed->document->local->plan.ref);
    if (!own) {
        return NULL;
    }
    if (followed->applied && ballast_desired_serial(followed->applied) == own->serial) {
        return json_copy(followed->applied);
    }
    if (!followed->is_rebuilt && (own->serial || followed->document->error)) {
        followed->is_rebuilt = true;
        followed->mend_from = ballast_now() + REBUILD_AFTER * (own->serial ? 1 : 2);
        return NULL;
    }
    return ballast_desired_of(pool, own);
}

/* If another server is quicker, the watch brings its document. */
static bool mend(follower_t *follower, followed_t *followed)
{
    const ballast_document_t *document = followed->document;
    json_auto_t *body = own_version(follower->scratch, followed);
    if (!body) {
        return true;
    }
    bool was_lost = document->revision || ballast_desired_serial(body) > 1;
    if (was_lost) {
        json_object_set_new(body, BALLAST_WRITTEN_BACK, json_true());
    }
    char *text = json_dumps(body, JSON_COMPACT);
    json_auto_t *reply = ballast_etcd_transact(
        follower->etcd, json_pack("[o]", ballast_etcd_unchanged(document->key, document->revision)),
        json_pack("[o]", ballast_etcd_put(document->key, text ? text : "", 0)));
    free(text);
    followed->mend_from = ballast_now() + LONGEST_BACKOFF;
    if (ballast_etcd_succeeded(reply) && was_lost) {
        ballast_log(document->local->server, APLOG_WARNING,
                    "%s: etcd had %s, so this server has written the edits back.",
                    BALLAST_LABEL(&document->local->plan),
                    document->body       ? "an older state"
                    : document->revision ? "something else in its key"
                                         : "lost its key");
    }
    return reply != NULL;
}

static bool mend_all(follower_t *follower)
{
    bool reached = true;
    for (int i = 0; reached && i < ballast.locals->nelts; i++) {
        followed_t *followed = &follower->balancers[i];
        if (followed->mend_from && !followed->is_new && ballast_now() >= followed->mend_from) {
            reached = mend(follower, followed);
        }
    }
    return reached;
}

static void note_contact(follower_t *follower, const char *error)
{
    ballast_header_t *header = ballast.board->header;
    apr_time_t lost = header->fleet.lost;
    if (stopping || (!error && header->fleet.is_connected)) {
        return;
    }
    error = error ? ballast_text_printable(follower->scratch, error) : NULL;
    ballast_edit_lock(ballast.board);
    BALLAST_COPY(header->fleet.error, error ? error : "");
    header->fleet.is_connected = !error;
    header->fleet.lost = !error ? 0 : lost ? lost : ballast_now();
    ballast_edit_unlock(ballast.board);
    if (error && lost && ballast_now() - lost > COMPLAIN_AFTER && !follower->has_complained) {
        follower->has_complained = true;
        ballast_log(
            ballast.main_server, APLOG_ERR,
            "The fleet's etcd cannot be used (%s). Traffic goes on with the last state, and "
            "edits are refused unless they are local.",
            error);
    } else if (!error && follower->has_complained) {
        follower->has_complained = false;
        ballast_log(ballast.main_server, APLOG_NOTICE, "The fleet's etcd is back.");
    }
}

static bool step(follower_t *follower)
{
    apply(follower);
    save_if_due();
    if (!mend_all(follower) ||
        !ballast_presence_keep(follower->presence, follower->scratch, &follower->report)) {
        return false;
    }
    note_contact(follower, NULL);
    ballast_board_settle(ballast.board);
    json_auto_t *events = json_array();
    bool goes_on = ballast_etcd_await(follower->etcd, STEP, events);
    for (size_t i = 0; i < json_array_size(events); i++) {
        const json_t *event = json_array_get(events, i);
        take(follower, json_object_get(event, "kv"), json_object_get(event, "type") != NULL);
    }
    return goes_on;
}

static void prepare(follower_t *follower)
{
    apr_pool_t *pool = follower->pool;
    apr_pool_create(&follower->scratch, pool);
    follower->etcd = ballast_etcd_open(pool, &stopping);
    follower->presence = ballast_presence_create(pool, follower->etcd);
    follower->balancers = apr_pcalloc(pool, (apr_size_t)ballast.locals->nelts * sizeof(followed_t));
    follower->by_key = apr_hash_make(pool);
    follower->strangers = json_object();
    follower->report = (ballast_report_t){.notes = json_array(), .strangers = follower->strangers};
    for (int i = 0; i < ballast.locals->nelts; i++) {
        followed_t *followed = &follower->balancers[i];
        followed->document = ballast_document_create(
            pool, APR_ARRAY_IDX(ballast.locals, i, ballast_local_balancer_t *));
        followed->notes = json_object();
        json_array_append_new(follower->report.notes, followed->notes);
        apr_hash_set(follower->by_key, followed->document->key, APR_HASH_KEY_STRING, followed);
    }
}

/* Whatever ends a watch, such as a compaction or a restore, everything is read again. */
static void follow(ballast_task_t *unused)
{
    (void)unused;
    follower_t follower = {.pool = ballast_pool_create()};
    prepare(&follower);
    apr_interval_time_t backoff = SHORTEST_BACKOFF;
    while (!stopping) {
        apr_time_t began = ballast_now();
        bool has_read = read_all(&follower);
        while (has_read && !stopping && step(&follower)) {
            apr_pool_clear(follower.scratch);
        }
        note_contact(&follower, follower.etcd->error);
        ballast_board_settle(ballast.board);
        apr_pool_clear(follower.scratch);
        backoff =
            has_read && ballast_now() - began > 2 * LONGEST_BACKOFF ? SHORTEST_BACKOFF : backoff;
        apr_time_t end =
            ballast_now() + ap_random_pick((apr_uint32_t)backoff / 2, (apr_uint32_t)backoff);
        while (!stopping && ballast_now() < end) {
            apply(&follower); /* for members that discovery finds meanwhile */
            save_if_due();
            apr_pool_clear(follower.scratch);
            apr_sleep(SHORTEST_BACKOFF / 4);
        }
        backoff = 2 * backoff < LONGEST_BACKOFF ? 2 * backoff : LONGEST_BACKOFF;
    }
    for (int i = 0; i < ballast.locals->nelts; i++) {
        json_decref(follower.balancers[i].applied);
    }
    json_decref(follower.strangers);
    json_decref(follower.report.notes);
    apr_pool_destroy(follower.pool);
    running = false;
}

void ballast_follower_step(bool insists)
{
    if (!ballast.fleet) {
        return;
    }
    bool has_role = ballast_role_hold(BALLAST_FOLLOWER, insists);
    if (running) {
        stopping = stopping || !has_role;
    } else if (has_role) {
        stopping = false;
        running = true;
        task.run = follow;
        if (!ballast_task_start(&task)) {
            running = false;
        }
    }
}

/* The server may be stopping, and then no one else would save the last edit. */
void ballast_follower_resign(void)
{
    stopping = true;
    ballast_role_give_up(BALLAST_FOLLOWER);
    apr_time_t end = ballast_now() + PATIENCE_AT_EXIT;
    while ((running || unsaved || saving) && ballast_now() < end) {
        if (!running) {
            save_if_due();
        }
        apr_sleep(apr_time_from_msec(5));
    }
}
