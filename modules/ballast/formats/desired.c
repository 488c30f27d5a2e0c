#include "formats/desired.h"

#include "core/closing.h"
#include "core/text.h"
#include "core/values.h"
#include "formats/json.h"

#include <apr_hash.h>
#include <string.h>

#define VERSION 1
#define LAST_SERIAL (APR_INT64_C(1) << 53)
#define AUTHORS_KEPT 32
#define LONGEST_VALUE 1024

apr_uint64_t ballast_desired_serial(const json_t *document)
{
    return (apr_uint64_t)json_integer_value(json_object_get(document, "serial"));
}

const char *ballast_desired_check(const json_t *document, bool *is_newer)
{
    json_int_t version = json_integer_value(json_object_get(document, "version"));
    const char *secret = ballast_text_at(document, "secret");
    *is_newer = version > VERSION;
    if (version != VERSION) {
        return *is_newer ? "a newer release wrote it" : "it is not a fleet's document";
    }
    if (!ballast_desired_serial(document) || ballast_desired_serial(document) > LAST_SERIAL) {
        return "its serial is not valid";
    }
    if (strlen(secret) != BALLAST_NONCE_SIZE - 1 || secret[strspn(secret, "0123456789abcdef-")]) {
        return "its secret is no UUID";
    }
    return json_is_object(json_object_get(document, "overrides")) &&
                   json_is_object(json_object_get(document, "members"))
               ? NULL
               : "it lacks its overrides or its members";
}

/* ---- Reading ---- */

typedef struct {
    apr_pool_t *pool;
    ballast_desired_t *desired;
    const char *url; /* of the member that is being read, or NULL */
} reader_t;

static void complain(const reader_t *reader, const char *what, const char *wrong)
{
    APR_ARRAY_PUSH(reader->desired->problems, const char *) =
        apr_psprintf(reader->pool, "%.500s%s%.64s %s.", reader->url ? reader->url : "",
                     reader->url ? ": " : "", what, wrong);
}

static apr_array_header_t *read_values(const reader_t *reader, json_t *object,
                                       const ballast_fields_t *table)
{
    apr_array_header_t *values = apr_array_make(reader->pool, 0, sizeof(ballast_desired_value_t));
    const char *name;
    json_t *value;
    json_object_foreach (object, name, value) {
        const ballast_field_t *field = ballast_field_named(table, name);
        const char *text = json_string_value(value);
        if (!field || field->fixed) {
            complain(reader, name, "is no setting that this server can change");
            continue;
        }
        if (!text || strlen(text) > LONGEST_VALUE) {
            complain(reader, name, "has no text for its value");
            text = NULL;
        }
        APR_ARRAY_PUSH(values, ballast_desired_value_t) =
            (ballast_desired_value_t){field, apr_pstrdup(reader->pool, text)};
    }
    return values;
}

static bool is_object_or_missing(const json_t *entry, const char *key)
{
    return !json_object_get(entry, key) || json_is_object(json_object_get(entry, key));
}

static ballast_desired_member_t read_member(const reader_t *reader, json_t *entry)
{
    const char *edit = ballast_text_at(entry, "edit");
    const json_t *over = json_object_get(entry, "closeover");
    json_int_t closed = json_integer_value(json_object_get(entry, "closed"));
    ballast_desired_member_t desired_member = {
        reader->url,
        reader->url,
        strcmp(edit, "added") == 0     ? BALLAST_DESIRED_ADDED
        : strcmp(edit, "removed") == 0 ? BALLAST_DESIRED_REMOVED
                                       : BALLAST_AS_ITS_SOURCE_SAYS,
        json_is_true(json_object_get(entry, "untrusted")),
        read_values(reader, json_object_get(entry, "settings"), &ballast_member_fields),
        read_values(reader, json_object_get(entry, "overrides"), &ballast_member_fields),
        (apr_uint64_t)closed <= reader->desired->serial ? (apr_uint64_t)closed : 0,
        .close_over = BALLAST_AUTO,
    };
    if (json_is_integer(over) && json_integer_value(over) >= 0 &&
        json_integer_value(over) <= BALLAST_LONGEST_CLOSING) {
        desired_member.close_over = json_integer_value(over);
    }
    if (!json_is_object(entry) || (json_object_get(entry, "edit") && !desired_member.membership) ||
        !is_object_or_missing(entry, "settings") || !is_object_or_missing(entry, "overrides")) {
        complain(reader, "its entry", "cannot be read");
        desired_member.membership = BALLAST_DESIRED_UNREADABLE;
    }
    return desired_member;
}

ballast_desired_t *ballast_desired_read(apr_pool_t *pool, json_t *document)
{
    reader_t reader = {pool, apr_palloc(pool, sizeof *reader.desired), NULL};
    *reader.desired = (ballast_desired_t){
        ballast_desired_serial(document),
        apr_pstrdup(pool, ballast_text_at(document, "secret")),
        ballast_text_printable(pool, apr_pstrndup(pool, ballast_text_at(document, "who"), 127)),
        ballast_text_printable(pool, apr_pstrndup(pool, ballast_text_at(document, "why"), 255)),
        .members = apr_array_make(pool, 8, sizeof(ballast_desired_member_t)),
        .problems = apr_array_make(pool, 0, sizeof(char *)),
    };
    reader.desired->overrides =
        read_values(&reader, json_object_get(document, "overrides"), &ballast_balancer_fields);
    const char *url;
    json_t *entry;
    json_object_foreach (json_object_get(document, "members"), url, entry) {
        reader.url = apr_pstrdup(pool, url);
        APR_ARRAY_PUSH(reader.desired->members, ballast_desired_member_t) =
            read_member(&reader, entry);
    }
    return reader.desired;
}

/* ---- Writing ---- */

static json_t *object_in(json_t *parent, const char *key)
{
    if (!json_is_object(json_object_get(parent, key))) {
        json_object_set_new_nocheck(parent, key, json_object());
    }
    return json_object_get(parent, key);
}

static void drop_if_empty(json_t *parent, const char *key)
{
    if (!json_object_size(json_object_get(parent, key))) {
        json_object_del(parent, key);
    }
}

/* Of the `named` fields, those that are `given` get their values, and the others go. */
static void write_values(apr_pool_t *pool, json_t *object, const ballast_fields_t *table,
                         ballast_field_set_t named, ballast_field_set_t given, const void *settings)
{
    for (int i = 0; i < table->count; i++) {
        const ballast_field_t *field = &table->fields[i];
        if ((named & given) >> i & 1) {
            json_object_set_new(object, field->name,
                                json_string(ballast_value_text(pool, field, settings)));
        } else if (named >> i & 1) {
            json_object_del(object, field->name);
        }
    }
}

/* `member` is NULL if it has no edits. */
static void write_overrides(apr_pool_t *pool, json_t *entry, ballast_field_set_t named,
                            const ballast_member_snapshot_t *member)
{
    write_values(pool, object_in(entry, "overrides"), &ballast_member_fields, named,
                 member ? member->overridden : 0, member ? &member->live : NULL);
    drop_if_empty(entry, "overrides");
}

static bool is_removed(const ballast_member_snapshot_t *member)
{
    return member->origin.departed ? member->origin.was_removed : member->removed;
}

static void write_membership(apr_pool_t *pool, json_t *entry,
                             const ballast_member_snapshot_t *member)
{
    json_object_del(entry, "untrusted");
    json_object_del(entry, "settings");
    if (member && is_removed(member)) {
        json_object_clear(entry);
        json_object_set_new(entry, "edit", json_string("removed"));
    } else if (member && member->source == BALLAST_SOURCE_API) {
        json_object_set_new(entry, "edit", json_string("added"));
        if (member->origin.untrusted) {
            json_object_set_new(entry, "untrusted", json_true());
        }
        write_values(pool, object_in(entry, "settings"), &ballast_member_fields,
                     member->origin.declared, member->origin.declared, &member->configured);
        drop_if_empty(entry, "settings");
    }
}

static void write_member(apr_pool_t *pool, json_t *entry, const ballast_member_snapshot_t *member)
{
    if (!member->local.membership) {
        write_overrides(pool, entry, ~member->local.fields, member);
        write_membership(pool, entry, member);
    }
}

json_t *ballast_desired_of(apr_pool_t *pool, const ballast_balancer_snapshot_t *balancer)
{
    json_t *document =
        json_pack("{si sI ss ss ss s{} s{}}", "version", VERSION, "serial",
                  (json_int_t)(balancer->serial ? balancer->serial : 1), "secret", balancer->secret,
                  "who", "fleet", "why", "as a server had it", "overrides", "members");
    json_t *members = json_object_get(document, "members");
    write_values(pool, json_object_get(document, "overrides"), &ballast_balancer_fields,
                 ~balancer->local, balancer->overridden, &balancer->live);
    for (int i = 0; i < balancer->count; i++) {
        const ballast_member_snapshot_t *member = &balancer->members[i];
        write_member(pool, object_in(members, member->url), member);
        drop_if_empty(members, member->url);
    }
    return document;
}

typedef struct {
    apr_pool_t *pool;
    json_t *document, *members;
    apr_hash_t *before; /* this server's spelling of a URL to ballast_desired_member_t */
    apr_hash_t *after;  /* URL to ballast_member_snapshot_t */
} writer_t;

static const char *key_for(const writer_t *writer, const char *url)
{
    const ballast_desired_member_t *before = apr_hash_get(writer->before, url, APR_HASH_KEY_STRING);
    return before ? before->key : url;
}

static void amend_member(const writer_t *writer, const ballast_change_t *change)
{
    const char *key = key_for(writer, change->member);
    const ballast_member_snapshot_t *after =
        apr_hash_get(writer->after, change->member, APR_HASH_KEY_STRING);
    const ballast_desired_member_t *before =
        apr_hash_get(writer->before, change->member, APR_HASH_KEY_STRING);
    json_t *entry = object_in(writer->members, key);

    /* No server would apply an edit that is only added to such an entry. */
    if (before && before->membership == BALLAST_DESIRED_UNREADABLE) {
        json_object_clear(entry);
        if (after) {
            write_member(writer->pool, entry, after);
        }
    }
    if (change->action == BALLAST_SET) {
        write_overrides(writer->pool, entry,
                        ballast_field_bit(&ballast_member_fields, change->field), after);

        /* A server that has missed the closing must not make up for it once the member is back. */
        if (!after || !(after->live.draining || after->live.disabled || after->live.stopped)) {
            json_object_del(entry, "closed");
            json_object_del(entry, "closeover");
        }
    } else if (change->action == BALLAST_ADD || change->action == BALLAST_REMOVE) {
        json_object_clear(entry);
        write_membership(writer->pool, entry, after);
    } else if (change->action == BALLAST_CLOSE) {
        json_object_set_new(entry, "closed",
                            json_integer((json_int_t)ballast_desired_serial(writer->document) + 1));
        json_object_set_new(entry, "closeover", json_integer(change->span));
    }
    drop_if_empty(writer->members, key);
}

static bool is_added(const json_t *entry)
{
    return strcmp(ballast_text_at(entry, "edit"), "added") == 0;
}

static void declare(const writer_t *writer, const ballast_membership_t *membership)
{
    apr_hash_t *listed = apr_hash_make(writer->pool);
    for (int i = 0; i < membership->count; i++) {
        const char *url = membership->members[i].url;
        json_t *entry = object_in(writer->members, key_for(writer, url));
        if (!is_added(entry)) {
            json_object_clear(entry);
        }
        write_membership(writer->pool, entry,
                         apr_hash_get(writer->after, url, APR_HASH_KEY_STRING));
        apr_hash_set(listed, key_for(writer, url), APR_HASH_KEY_STRING, entry);
    }
    const char *key;
    json_t *entry;
    void *next;
    json_object_foreach_safe(writer->members, next, key, entry)
    {
        if (is_added(entry) && !apr_hash_get(listed, key, APR_HASH_KEY_STRING)) {
            json_object_del(writer->members, key);
        }
    }
}

void ballast_desired_amend(json_t *document, const ballast_desired_t *before,
                           const ballast_edit_t *edit, const ballast_balancer_snapshot_t *after)
{
    apr_pool_t *pool = edit->pool;
    json_t *overrides = json_object_get(document, "overrides");
    writer_t writer = {pool, document, json_object_get(document, "members"), apr_hash_make(pool),
                       apr_hash_make(pool)};
    for (int i = 0; i < before->members->nelts; i++) {
        const ballast_desired_member_t *desired_member =
            &APR_ARRAY_IDX(before->members, i, ballast_desired_member_t);
        apr_hash_set(writer.before, desired_member->url, APR_HASH_KEY_STRING, desired_member);
    }
    for (int i = 0; i < after->count; i++) {
        apr_hash_set(writer.after, after->members[i].url, APR_HASH_KEY_STRING, &after->members[i]);
    }
    for (int i = 0; i < edit->changes->nelts; i++) {
        const ballast_change_t *change = &APR_ARRAY_IDX(edit->changes, i, ballast_change_t);
        if (strcmp(change->balancer.name, after->name) != 0 ||
            strcmp(change->balancer.vhost, after->vhost) != 0) {
            continue;
        }
        if (change->member) {
            amend_member(&writer, change);
        } else if (change->action == BALLAST_SET && !change->field->fixed) {
            write_values(pool, overrides, &ballast_balancer_fields,
                         ballast_field_bit(&ballast_balancer_fields, change->field),
                         after->overridden, &after->live);
        } else if (change->action == BALLAST_DECLARE) {
            declare(&writer, change->membership);
        } else if (change->action == BALLAST_RESET) {
            json_object_clear(overrides);
            json_object_clear(writer.members);
        }
    }
}

void ballast_desired_forget(json_t *document, const char *key)
{
    json_object_del(json_object_get(document, "members"), key);
}

void ballast_desired_forget_addition(json_t *document, const char *key)
{
    json_t *members = json_object_get(document, "members");
    json_t *entry = json_object_get(members, key);
    json_object_del(entry, "edit");
    write_membership(NULL, entry, NULL);
    drop_if_empty(members, key);
}

void ballast_desired_sign(apr_pool_t *pool, json_t *document, const char *id, const char *who,
                          const char *why)
{
    apr_uint64_t serial = ballast_desired_serial(document);
    json_t *authors = json_pack("[s]", id);
    json_array_extend(authors, json_object_get(document, "edits"));
    while (json_array_size(authors) > AUTHORS_KEPT) {
        json_array_remove(authors, json_array_size(authors) - 1);
    }
    json_object_set_new(document, "serial",
                        json_integer((json_int_t)serial + (serial < LAST_SERIAL)));
    json_object_set_new(document, "who", ballast_json_text(pool, who));
    json_object_set_new(document, "why", ballast_json_text(pool, why));
    json_object_set_new(document, "edits", authors);
}

const char *ballast_desired_author(const json_t *document, apr_uint64_t serial)
{
    apr_uint64_t newest = ballast_desired_serial(document);
    return serial > newest ? ""
                           : json_string_value(json_array_get(json_object_get(document, "edits"),
                                                              newest - serial));
}
