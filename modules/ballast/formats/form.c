#include "formats/form.h"

#include "core/text.h"
#include "core/values.h"
#include "formats/address.h"
#include "formats/classic.h"
#include "formats/input.h"

#include <apr_cstr.h>
#include <apr_lib.h>
#include <string.h>

/* The full form has 27. A table's look-ups are linear, so the count needs a bound. */
#define MAX_FIELDS 200

static char *swap(char *text, char from, char to)
{
    for (char *at = text; (at = strchr(at, from)); at++) {
        *at = to;
    }
    return text;
}

static char *decode(apr_pool_t *pool, const char *text, apr_size_t length)
{
    char *spaced = swap(apr_pstrmemdup(pool, text, length), '+', ' ');
    return ballast_percent_decode(pool, spaced, length);
}

/* Each value is also kept as it was sent, under a name that no input can have. */
static const char *verbatim_name(apr_pool_t *pool, const char *name)
{
    return apr_pstrcat(pool, " ", name, NULL);
}

ballast_problem_t *ballast_form_parse(apr_pool_t *pool, const char *text, apr_size_t length,
                                      apr_table_t *fields)
{
    int count = 0;
    for (const char *end = text + length; text < end;) {
        const char *stop = memchr(text, '&', (size_t)(end - text));
        stop = stop ? stop : end;
        const char *equals = memchr(text, '=', (size_t)(stop - text));
        const char *name = decode(pool, text, (apr_size_t)((equals ? equals : stop) - text));
        const char *value = equals ? decode(pool, equals + 1, (apr_size_t)(stop - equals - 1)) : "";
        if (!name || !value) {
            return ballast_problem(pool, BALLAST_MALFORMED, name,
                                   "The form or query contains a NUL byte. It must be UTF-8.");
        }
        name = ballast_input_clean(pool, name);
        count += !apr_table_get(fields, name);
        apr_table_setn(fields, name, ballast_input_clean(pool, value));
        apr_table_setn(fields, verbatim_name(pool, name), value);
        if (count > MAX_FIELDS) {
            return ballast_problem(pool, BALLAST_MALFORMED, NULL,
                                   "A form or query may have at most %d fields.", MAX_FIELDS);
        }
        text = stop == end ? end : stop + 1;
    }
    return NULL;
}

ballast_problem_t *ballast_form_drop_unchanged(apr_pool_t *pool, apr_table_t *fields)
{
    const char *text = apr_table_get(fields, "shown");
    apr_table_t *shown = apr_table_make(pool, 0);
    ballast_problem_t *problem = text ? ballast_form_parse(pool, text, strlen(text), shown) : NULL;
    for (int i = 0; !problem && i < apr_table_elts(shown)->nelts; i++) {
        const apr_table_entry_t *input =
            &APR_ARRAY_IDX(apr_table_elts(shown), i, apr_table_entry_t);
        const char *sent = apr_table_get(fields, input->key);
        if (sent && strcmp(sent, input->val) == 0 && strcmp(input->key, "b_nwrkr") != 0) {
            apr_table_unset(fields, input->key);
        }
    }
    return problem;
}

static const ballast_member_snapshot_t *
find(apr_pool_t *pool, const ballast_balancer_snapshot_t *balancer, const char *name)
{
    const ballast_member_snapshot_t *near = NULL;
    ballast_address_t address = ballast_address_of(pool, name);
    for (int i = 0; i < balancer->count; i++) {
        const ballast_member_snapshot_t *member = &balancer->members[i];
        const char *classic = ballast_classic_name(member);
        if (strcmp(member->url, name) == 0 || strcmp(classic, name) == 0) {
            return member;
        }
        if (!near && *address.scheme &&
            (ballast_address_names(pool, &address, member->url) ||
             ballast_address_names(pool, &address, classic))) {
            near = member;
        }
    }
    return near;
}

/* mod_proxy_balancer decodes twice and takes "+" literally, so scripts send names both ways. */
const ballast_member_snapshot_t *
ballast_form_member(apr_pool_t *pool, const ballast_balancer_snapshot_t *balancer, const char *name)
{
    const ballast_member_snapshot_t *member = find(pool, balancer, name);
    char *literal = swap(apr_pstrdup(pool, name), ' ', '+');
    member = member ? member : find(pool, balancer, literal);
    const char *decoded = ballast_percent_decode(pool, literal, strlen(literal));
    return member || !decoded ? member : find(pool, balancer, decoded);
}

static int is_no_edit(void *prefix, const char *name, const char *value)
{
    (void)value;
    return apr_cstr_casecmpn(name, prefix, 2) != 0;
}

static bool has_field(const apr_table_t *fields, const char *prefix)
{
    return !apr_table_do(is_no_edit, (void *)prefix, fields, NULL);
}

bool ballast_form_has_edits(const apr_table_t *fields)
{
    return has_field(fields, "w_") || has_field(fields, "b_");
}

/* The input as the field's own parser should see it, or NULL if it leaves the setting alone. */
static const char *value_of(apr_pool_t *pool, const apr_table_t *fields,
                            const ballast_field_t *field)
{
    const char *value = field->form.name ? apr_table_get(fields, field->form.name) : NULL;
    if (!value || !*value) {
        return value ? field->form.empty : NULL;
    }
    if (strcmp(field->name, "stickysession") == 0 && strcmp(value, "-") == 0) {
        return "";
    }
    bool bare = field->form.unit && apr_isdigit(value[strlen(value) - 1]);
    return bare ? apr_pstrcat(pool, value, field->form.unit, NULL) : value;
}

/* `shown` holds the settings as the page shows them, and then as the form would leave them. */
static ballast_problem_t *push_settings(const apr_table_t *fields, const ballast_fields_t *table,
                                        void *shown, ballast_change_t change, ballast_edit_t *edit)
{
    const void *before = apr_pmemdup(edit->pool, shown, table->size);
    for (int i = 0; i < table->count; i++) {
        ballast_field_t limits = table->fields[i];
        limits.min = limits.form.min ? limits.form.min : limits.min;
        change.field = &table->fields[i];
        if (!(change.value = value_of(edit->pool, fields, change.field))) {
            continue;
        }
        change.verbatim = apr_table_get(fields, verbatim_name(edit->pool, limits.form.name));
        if (change.verbatim && limits.type == BALLAST_TEXT &&
            strcmp(change.verbatim, ballast_value_text(edit->pool, &limits, shown)) == 0) {
            change.value = change.verbatim;
        }
        ballast_problem_t *problem = ballast_value_parse(edit->pool, &limits, change.value, shown);
        if (problem) {
            return ballast_problem(edit->pool, BALLAST_MALFORMED, limits.form.name, "%s: %s",
                                   limits.form.name, problem->detail);
        }

        /* A balancer's page shows one virtual host's values, which must not become everyone's. */
        if (change.member || !ballast_value_equal(change.field, before, shown)) {
            ballast_edit_push(edit, change);
        }
    }
    return NULL;
}

static ballast_problem_t *push_member(const apr_table_t *fields,
                                      const ballast_member_snapshot_t *member,
                                      ballast_change_t change, ballast_edit_t *edit)
{
    ballast_member_settings_t shown = member->live;
    change.member = member->url;
    ballast_problem_t *problem =
        push_settings(fields, &ballast_member_fields, &shown, change, edit);

    const char *verdict = apr_table_get(fields, "w_status_C");
    if (verdict) {
        change.action = BALLAST_SET_CHECK;
        change.value = *verdict ? verdict : "0";
        ballast_edit_push(edit, change);
    }
    return problem;
}

ballast_problem_t *ballast_form_changes(const apr_table_t *fields,
                                        const ballast_balancer_snapshot_t *balancer,
                                        const ballast_member_snapshot_t *member,
                                        ballast_edit_t *edit)
{
    if (!member && has_field(fields, "w_")) {
        return ballast_problem(edit->pool, BALLAST_MALFORMED, "w",
                               "The form has settings of a member, but no w field to name it.");
    }
    ballast_change_t change = {.action = BALLAST_SET};
    change.balancer = BALLAST_NAME_OF(balancer);
    ballast_balancer_settings_t shown = balancer->live;
    shown.maxattempts = ballast_classic_attempts(balancer);
    shown.timeout = apr_time_from_sec(apr_time_sec(shown.timeout));
    ballast_problem_t *problem =
        push_settings(fields, &ballast_balancer_fields, &shown, change, edit);
    return problem || !member ? problem : push_member(fields, member, change, edit);
}
