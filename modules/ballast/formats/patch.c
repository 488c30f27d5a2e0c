#include "formats/patch.h"

#include "common/trim.h"
#include "core/connection.h"
#include "core/text.h"
#include "core/values.h"
#include "formats/address.h"
#include "formats/input.h"

#include <apr_cstr.h>
#include <apr_lib.h>
#include <string.h>

static apr_status_t release(void *document)
{
    json_decref(document);
    return APR_SUCCESS;
}

static ballast_problem_t *fold_keys(apr_pool_t *pool, json_t *object)
{
    const char *key;
    json_t *value;
    void *next;
    json_object_foreach_safe(object, next, key, value)
    {
        char *folded = ballast_input_clean(pool, key);
        for (char *at = folded; *at; at++) {
            *at = (char)(apr_isascii(*at) ? apr_tolower(*at) : *at);
        }
        if (strcmp(folded, key) == 0) {
            continue;
        }
        if (json_object_get(object, folded)) {
            return ballast_problem(pool, BALLAST_MALFORMED, folded,
                                   "The key \"%.100s\" is there twice; keys ignore case.", folded);
        }
        json_object_set_nocheck(object, folded, value);
        json_object_del(object, key);
    }
    return NULL;
}

static ballast_problem_t *fold_all_keys(apr_pool_t *pool, json_t *document)
{
    apr_array_header_t *pending = apr_array_make(pool, 16, sizeof(json_t *));
    APR_ARRAY_PUSH(pending, json_t *) = document;
    ballast_problem_t *problem = NULL;
    while (!problem && pending->nelts) {
        json_t *parent = *(json_t **)apr_array_pop(pending);
        const char *key;
        json_t *child;
        size_t index;
        problem = fold_keys(pool, parent);
        json_object_foreach (parent, key, child) {
            APR_ARRAY_PUSH(pending, json_t *) = child;
        }
        json_array_foreach (parent, index, child) {
            APR_ARRAY_PUSH(pending, json_t *) = child;
        }
    }
    return problem;
}

ballast_problem_t *ballast_patch_parse(apr_pool_t *pool, const char *bytes, apr_size_t length,
                                       json_t **document)
{
    apr_size_t mark = ballast_bom_length(bytes, length);
    json_error_t error;
    *document = json_loadb(bytes + mark, length - mark, JSON_REJECT_DUPLICATES, &error);
    if (!*document) {
        return ballast_problem(pool, BALLAST_MALFORMED, NULL,
                               "It is not valid JSON in UTF-8: line %d, column %d: %s.", error.line,
                               error.column, error.text);
    }
    apr_pool_cleanup_register(pool, *document, release, apr_pool_cleanup_null);
    return fold_all_keys(pool, *document);
}

static const char *names_in(apr_pool_t *pool, const ballast_fields_t *table)
{
    const char *names = table->fields[0].name;
    for (int i = 1; i < table->count; i++) {
        if (!table->fields[i].internal) {
            names = apr_pstrcat(pool, names, ", ", table->fields[i].name, NULL);
        }
    }
    return names;
}

/* A number may also come as text with its unit, such as "500ms". NULL if the type does not fit. */
static const char *text_of(apr_pool_t *pool, const ballast_field_t *field, const json_t *value)
{
    if (json_is_boolean(value) != (field->type == BALLAST_FLAG) && !json_is_string(value)) {
        return NULL;
    }
    if (json_is_boolean(value)) {
        return json_is_true(value) ? "On" : "Off";
    }
    if (!json_is_number(value) || field->type == BALLAST_TEXT) {
        return ballast_input_clean(pool, json_string_value(value));
    }
    double number = json_number_value(value);
    if (json_is_integer(value) || number > 1e15 || number < -1e15) {
        return json_is_integer(value)
                   ? apr_psprintf(pool, "%" APR_INT64_T_FMT, (apr_int64_t)json_integer_value(value))
                   : "out of range";
    }
    char *text = apr_psprintf(pool, "%.8f", number);
    for (char *last = text + strlen(text) - 1; *last == '0' && last[-1] != '.'; last--) {
        *last = '\0';
    }
    return text;
}

ballast_problem_t *ballast_no_such_setting(apr_pool_t *pool, const char *key, bool of_member)
{
    if (of_member && ballast_field_named(&ballast_connection_fields, key)) {
        return ballast_problem(
            pool, BALLAST_INVALID, key,
            "\"%s\" is no setting of a member, but a connection parameter. Give it in the "
            "configuration, as with BallastMemberDefaults.",
            key);
    }
    return ballast_problem(
        pool, BALLAST_INVALID, key, "\"%.100s\" is no setting of a %s. These are: %s.", key,
        of_member ? "member" : "balancer",
        names_in(pool, of_member ? &ballast_member_fields : &ballast_balancer_fields));
}

ballast_problem_t *ballast_patch_value(apr_pool_t *pool, const ballast_field_t *field,
                                       const json_t *value, const char **text)
{
    *text = text_of(pool, field, value);
    if (*text || json_is_null(value)) {
        return NULL;
    }
    return ballast_problem(
        pool, BALLAST_INVALID, field->name, "%s must be %s%s, or null to drop the override.",
        field->name, field->type == BALLAST_TEXT ? "a string: " : "",
        field->type == BALLAST_FLAG ? "true or false" : ballast_value_allowed(pool, field));
}

ballast_problem_t *ballast_patch_changes(json_t *settings, const char *skip,
                                         ballast_change_t target, ballast_edit_t *edit)
{
    apr_pool_t *pool = edit->pool;
    const ballast_fields_t *table =
        target.member ? &ballast_member_fields : &ballast_balancer_fields;
    if (!json_is_object(settings)) {
        return ballast_problem(pool, BALLAST_INVALID, "settings",
                               "Settings must be a JSON object, such as {\"draining\": true}.");
    }
    const char *key;
    json_t *value;
    target.action = BALLAST_SET;
    json_object_foreach (settings, key, value) {
        if (skip && strcmp(key, skip) == 0) {
            continue;
        }
        target.field = ballast_setting_named(table, key);
        if (!target.field && !target.member && ballast_field_named(&ballast_member_fields, key)) {
            return ballast_problem(pool, BALLAST_INVALID, key,
                                   "%s is a setting of each member. Name one, or change several "
                                   "with a batch.",
                                   key);
        }
        ballast_problem_t *problem =
            target.field ? ballast_patch_value(pool, target.field, value, &target.value)
                         : ballast_no_such_setting(pool, key, target.member);
        if (problem) {
            return problem;
        }
        target.verbatim = json_string_value(value);
        ballast_edit_push(edit, target);
    }
    return NULL;
}

static bool has_route(const ballast_balancer_snapshot_t *balancer, const char *route)
{
    bool found = false;
    for (int i = 0; !found && i < balancer->count; i++) {
        found = strcmp(balancer->members[i].live.route, route) == 0;
    }
    return found;
}

ballast_problem_t *ballast_patch_member(apr_pool_t *pool,
                                        const ballast_balancer_snapshot_t *balancer,
                                        const char *name, const ballast_member_snapshot_t **member)
{
    name = has_route(balancer, name) ? name : ballast_input_clean(pool, name);
    for (int i = 0; i < balancer->count; i++) {
        const ballast_member_snapshot_t *each = &balancer->members[i];
        if (apr_cstr_casecmp(each->id, name) == 0 || strcmp(each->url, name) == 0) {
            *member = each;
            return NULL;
        }
    }
    ballast_address_t address = ballast_address_of(pool, name);
    int matches = 0;
    for (int i = 0; i < balancer->count; i++) {
        const ballast_member_snapshot_t *each = &balancer->members[i];
        if ((*name && strcmp(each->live.route, name) == 0) ||
            ballast_address_names(pool, &address, each->url)) {
            *member = each;
            matches++;
        }
    }
    if (matches > 1) {
        return ballast_problem(pool, BALLAST_CONFLICT, "member",
                               "\"%.200s\" names %d members of balancer://%s. Use the id of one.",
                               name, matches, balancer->name);
    }
    return matches
               ? NULL
               : ballast_problem(
                     pool, BALLAST_NOT_FOUND, "member",
                     "balancer://%s has no member with the id, route or host:port \"%.200s\".%s",
                     balancer->name, name, ballast_address_hint(name));
}
