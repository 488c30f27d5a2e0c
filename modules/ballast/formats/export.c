#include "formats/export.h"

#include "core/text.h"
#include "core/values.h"

#include <string.h>

#define INDENT "    "

typedef struct {
    apr_pool_t *pool;
    apr_array_header_t *lines;
    const char *words; /* of the line that is being made, each after a space */
} work_t;

static void __attribute__((format(printf, 2, 3))) say(work_t *work, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    const char *line =
        ballast_text_printable(work->pool, apr_pvsprintf(work->pool, format, arguments));
    APR_ARRAY_PUSH(work->lines, const char *) = line;
    va_end(arguments);
}

static bool is_among(const char *name, const char *const *names)
{
    while (*names && strcmp(*names, name) != 0) {
        names++;
    }
    return *names != NULL;
}

/* mod_proxy refuses that. */
static bool is_no_timeout(const ballast_field_t *field, const void *settings)
{
    return strcmp(field->name, "timeout") == 0 && !ballast_value_number(field, settings);
}

/* The value as mod_proxy reads it; NULL if it would read another. */
static const char *proxy_text(apr_pool_t *pool, const ballast_field_t *field, const void *settings)
{
    static const char *const in_seconds[] = {"retry", "timeout", "ttl", NULL};
    const char *text = ballast_value_text(pool, field, settings);
    if (field->type == BALLAST_TEXT) {
        return *text ? text : NULL;
    }
    apr_int64_t number = ballast_value_number(field, settings);
    if (number < 0 || number < field->form.min || is_no_timeout(field, settings)) {
        return NULL;
    }
    if (field->type == BALLAST_SIZE) {
        return apr_off_t_toa(pool, number);
    }
    if (field->type != BALLAST_DURATION) {
        return text;
    }
    if (is_among(field->name, in_seconds)) {
        return apr_time_usec(number) ? NULL : apr_off_t_toa(pool, apr_time_sec(number));
    }
    return apr_pstrcat(pool, apr_off_t_toa(pool, apr_time_as_msec(number)),
                       strcmp(field->name, "flushwait") == 0 ? "" : "ms", NULL);
}

static void add_word(work_t *work, const ballast_field_t *field, const void *settings)
{
    const char *shown = ballast_value_text(work->pool, field, settings);
    bool is_unset = !*shown || strcmp(shown, "auto") == 0 || is_no_timeout(field, settings);
    const char *text = field->ours ? shown : proxy_text(work->pool, field, settings);
    if (!text && is_unset) {
        say(work, INDENT "# Delete %s= wherever it is set.", field->name);
    } else if (!text || strstr(text, "${")) {
        say(work, INDENT "# No line can give %s=%s, so keep that override.", field->name, shown);
    } else {
        const char *word = apr_pstrcat(work->pool, field->name, "=", text, NULL);
        work->words = apr_pstrcat(
            work->pool, work->words, " ",
            strpbrk(word, " \"'\\") ? ballast_text_quoted(work->pool, word) : word, NULL);
    }
}

static void add_parameters(work_t *work, const ballast_connection_t *parameters)
{
    ballast_field_set_t given = ballast_connection_given(parameters);
    for (int i = 0; i < ballast_connection_fields.count; i++) {
        const ballast_field_t *field = &ballast_connection_fields.fields[i];
        if (given >> i & 1 && strcmp(field->name, "secret") == 0) {
            say(work, INDENT "# Add its secret=, which is never shown.");
        } else if (given >> i & 1) {
            add_word(work, field, parameters);
        }
    }
}

/* A flag of mod_proxy's is a letter of status=, the same that ends its name in the classic form. */
static void add_settings(work_t *work, const ballast_member_snapshot_t *member,
                         const ballast_member_settings_t *defaults)
{
    ballast_member_settings_t initial;
    ballast_values_default(work->pool, &ballast_member_fields, &initial);
    const char *status = "";
    for (int i = 0; i < ballast_member_fields.count; i++) {
        const ballast_field_t *field = &ballast_member_fields.fields[i];
        if (ballast_value_equal(field, &member->live, &initial) &&
            (!field->ours || ballast_value_equal(field, &member->live, defaults))) {
            continue;
        }
        if (field->type == BALLAST_FLAG && !field->ours) {
            status = apr_pstrcat(work->pool, status, strrchr(field->form.name, '_') + 1, NULL);
        } else {
            add_word(work, field, &member->live);
        }
    }
    if (*status) {
        work->words = apr_pstrcat(work->pool, work->words, " status=+", status, NULL);
    }
}

/* Returns whether it has given the member a line. */
static bool export_member(work_t *work, const ballast_member_snapshot_t *member,
                          const ballast_member_settings_t *defaults)
{
    if (member->source != BALLAST_SOURCE_API && !member->overridden) {
        return false;
    }
    if (member->source != BALLAST_SOURCE_API && member->source != BALLAST_SOURCE_CONFIG) {
        say(work, INDENT "# %s has overrides, but no line: its source is %s.", member->url,
            ballast_rules_of(member->source)->name);
        return false;
    }
    say(work, INDENT "# %s",
        member->source == BALLAST_SOURCE_API ? "Add:" : "Replace its line with:");
    work->words = "";
    add_settings(work, member, defaults);
    if (member->parameters) {
        add_parameters(work, member->parameters);
    }
    say(work, INDENT "BalancerMember %s%s", ballast_text_quoted(work->pool, member->url),
        work->words);
    return true;
}

static void export_settings(work_t *work, const ballast_balancer_snapshot_t *balancer, bool ours)
{
    work->words = "";
    for (int i = 0; i < ballast_balancer_fields.count; i++) {
        const ballast_field_t *field = &ballast_balancer_fields.fields[i];
        if (balancer->overridden >> i & 1 && field->ours == ours && !field->transient) {
            add_word(work, field, &balancer->live);
        }
    }
    if (*work->words) {
        say(work, INDENT "# Add, after any line that sets the same:");
        say(work, INDENT "%s%s", ours ? "BallastSet" : "ProxySet", work->words);
    }
}

apr_array_header_t *ballast_export(apr_pool_t *pool, const ballast_balancer_snapshot_t *balancer,
                                   const ballast_member_settings_t *defaults)
{
    work_t work = {pool, apr_array_make(pool, 8, sizeof(char *)), ""};
    say(&work, "<Proxy \"balancer://%s\">", balancer->name);
    for (int i = 0; i < balancer->removed_count; i++) {
        const ballast_member_snapshot_t *member = &balancer->removed[i];
        say(&work,
            member->source == BALLAST_SOURCE_CONFIG ? INDENT "# Delete the line of %s."
                                                    : INDENT "# Take %s out of its source.",
            member->url);
    }
    bool has_lines = false;
    bool has_heirs = false;
    for (int i = 0; i < balancer->count; i++) {
        has_lines |= export_member(&work, &balancer->members[i], defaults);
        has_heirs |= ballast_is_discovered(balancer->members[i].source);
    }
    if (has_heirs && has_lines) {
        say(&work, INDENT
            "# Without BallastMemberDefaults, discovered members take what all lines agree on.");
    }
    export_settings(&work, balancer, false);
    export_settings(&work, balancer, true);
    if (work.lines->nelts == 1) {
        apr_array_clear(work.lines);
    } else {
        say(&work, "</Proxy>");
    }
    return work.lines;
}
