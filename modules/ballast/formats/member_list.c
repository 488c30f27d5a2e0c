#include "formats/member_list.h"

#include "common/trim.h"
#include "core/scoreboard.h"
#include "core/text.h"
#include "core/values.h"
#include "formats/input.h"
#include "formats/patch.h"

#include <apr_lib.h>
#include <arpa/inet.h>

/* Duplicates count too, so this is above the limit on members. */
#define MOST_LISTED (4 * BALLAST_MAX_ADDED)

typedef struct {
    apr_pool_t *pool;
    const char *text, *scheme;
    apr_array_header_t *listed;
    ballast_member_settings_t defaults;
} reader_t;

ballast_problem_t *ballast_problem_on_line(apr_pool_t *pool, ballast_problem_t *problem, int line)
{
    if (problem && line) {
        problem->detail = apr_psprintf(pool, "Line %d: %s", line, problem->detail);
    }
    return problem;
}

static int line_at(const char *text, const char *at)
{
    int line = 1;
    for (; text < at; text++) {
        line += *text == '\n' || (*text == '\r' && text[1] != '\n');
    }
    return line;
}

/* Jansson keeps no positions, so a string is looked for. */
static int line_of(apr_pool_t *pool, const char *text, const char *string)
{
    const char *at = string ? strcasestr(text, apr_pstrcat(pool, "\"", string, "\"", NULL)) : NULL;
    return at ? line_at(text, at) : 0;
}

int ballast_listed_line(apr_pool_t *pool, const char *text, const ballast_listed_t *listed)
{
    return listed->line || !text ? listed->line : line_of(pool, text, listed->written);
}

static ballast_problem_t *declare(const reader_t *reader, ballast_listed_t *member,
                                  const ballast_field_t *field, const char *value)
{
    if (!member->declared) {
        member->settings = apr_pmemdup(reader->pool, &reader->defaults, sizeof reader->defaults);
    }
    member->declared |= ballast_field_bit(&ballast_member_fields, field);
    return ballast_value_parse(reader->pool, field, value, (void *)member->settings);
}

/* Such as 192.0.2 or app1: from a script that lacked a part. The resolver would complete both. */
static bool is_cut_off(const char *url)
{
    const char *host = strstr(url, "://") ? strstr(url, "://") + strlen("://") : url;
    int length = (int)strcspn(host, ":/");
    char text[INET_ADDRSTRLEN + 1];
    struct in_addr address;
    apr_snprintf(text, sizeof text, "%.*s", length, host);
    return (length && (int)strspn(host, "0123456789.") == length &&
            inet_pton(AF_INET, text, &address) != 1) ||
           (host[length] == ':' && !host[length + 1]);
}

static ballast_problem_t *list(const reader_t *reader, ballast_listed_t member, const char *written)
{
    const char *url = ballast_input_clean(reader->pool, written);
    if (*url && !strpbrk(url, ".:")) {
        /* Such as the null or None that a script prints for a list that it could not get. */
        return ballast_problem(reader->pool, BALLAST_INVALID, "url",
                               "\"%.100s\" is only a word. If it is a host, add its port.", url);
    }
    if (!strchr(url, '|') && is_cut_off(url)) {
        return ballast_problem(reader->pool, BALLAST_INVALID, "url",
                               "\"%.100s\" is no whole address.", url);
    }
    member.written = written;
    member.url =
        strstr(url, "://") ? url : apr_pstrcat(reader->pool, reader->scheme, "://", url, NULL);
    APR_ARRAY_PUSH(reader->listed, ballast_listed_t) = member;
    return reader->listed->nelts <= MOST_LISTED
               ? NULL
               : ballast_problem(reader->pool, BALLAST_CONFLICT, "url",
                                 "It lists too many members: there can be at most %d.",
                                 BALLAST_MAX_ADDED);
}

/* ---- Lines ---- */

/* The next word, without the quotes in it. NULL at the line's end or its comment. */
static char *next_word(char **rest, bool *unclosed)
{
    char *at = *rest;
    while (ballast_space_length(at)) {
        at += ballast_space_length(at);
    }
    char *word = *at && *at != '#' ? at : NULL;
    char *out = at;
    char quote = '\0';
    for (; word && *at && (quote || !ballast_space_length(at)); at++) {
        if (quote ? *at == quote : (*at == '"' || *at == '\'') && (out == word || out[-1] == '=')) {
            quote = (char)(quote ? '\0' : *at);
        } else {
            *out++ = *at;
        }
    }
    *unclosed |= quote != '\0';
    *rest = at + ballast_space_length(at);
    *out = '\0';
    return word;
}

/* Whether a comma or a semicolon in it ends it, or comes before another setting. */
static bool runs_on(const reader_t *reader, const char *value)
{
    while ((value = strpbrk(value, ",;"))) {
        const char *key = apr_pstrndup(reader->pool, value + 1, strcspn(value + 1, "=,;"));
        if (!*++value ||
            (value[strlen(key)] == '=' && ballast_field_named(&ballast_member_fields, key))) {
            return true;
        }
    }
    return false;
}

static ballast_problem_t *read_pair(const reader_t *reader, char *word, ballast_listed_t *member)
{
    char *equals = strchr(word, '=');
    if (!equals) {
        return ballast_problem(reader->pool, BALLAST_INVALID, NULL,
                               "\"%.100s\" is not key=value. Give each member a line of its own.",
                               word);
    }
    *equals = '\0';
    const ballast_field_t *field = ballast_field_named(&ballast_member_fields, word);
    if (!field) {
        return ballast_no_such_setting(reader->pool, word, true);
    }
    if (member->declared & ballast_field_bit(&ballast_member_fields, field)) {
        return ballast_problem(reader->pool, BALLAST_INVALID, field->name, "%s is given twice.",
                               field->name);
    }

    /* Other values either have a syntax, or may well hold such characters. */
    bool is_route = strcmp(field->name, "route") == 0 || strcmp(field->name, "redirect") == 0;
    return is_route && runs_on(reader, equals + 1)
               ? ballast_problem(reader->pool, BALLAST_INVALID, field->name,
                                 "Only spaces separate settings, so %s would be \"%.100s\".",
                                 field->name, equals + 1)
               : declare(reader, member, field, equals + 1);
}

static ballast_problem_t *read_line(const reader_t *reader, char *line, int number)
{
    ballast_listed_t member = {.line = number};
    bool unclosed = false;
    const char *url = next_word(&line, &unclosed);
    ballast_problem_t *problem = NULL;
    for (char *word; url && !problem && (word = next_word(&line, &unclosed));) {
        problem = read_pair(reader, word, &member);
    }
    if (unclosed) {
        return ballast_problem(reader->pool, BALLAST_MALFORMED, NULL, "A quote is never closed.");
    }
    return problem || !url ? problem : list(reader, member, url);
}

static ballast_problem_t *read_lines(const reader_t *reader)
{
    ballast_problem_t *problem = NULL;
    const char *at = reader->text;
    for (int number = 1; !problem && *at; number++) {
        apr_size_t length = strcspn(at, "\r\n");
        char *line = ballast_trim(apr_pstrmemdup(reader->pool, at, length));
        problem = ballast_problem_on_line(reader->pool, read_line(reader, line, number), number);
        at += length + (at[length] == '\r');
        at += *at == '\n';
    }
    return problem;
}

/* ---- JSON ---- */

static ballast_problem_t *misshapen(const reader_t *reader, const char *what)
{
    return ballast_problem(reader->pool, BALLAST_INVALID, "members", "%s.", what);
}

/* Of labels, those that name no setting are ignored. */
static ballast_problem_t *read_settings(const reader_t *reader, json_t *object, bool are_labels,
                                        ballast_listed_t *member)
{
    const char *key;
    json_t *value;
    json_object_foreach (object, key, value) {
        const ballast_field_t *field = ballast_field_named(&ballast_member_fields, key);
        const char *text = NULL;
        ballast_problem_t *problem = NULL;
        if (field) {
            problem = ballast_patch_value(reader->pool, field, value, &text);
        } else if (!are_labels && strcmp(key, "url") != 0) {
            problem = ballast_no_such_setting(reader->pool, key, true);
        }
        if (problem || (text && (problem = declare(reader, member, field, text)))) {
            return problem;
        }
    }
    return NULL;
}

static ballast_problem_t *read_group(const reader_t *reader, json_t *group, const char **place)
{
    json_t *targets = json_object_get(group, "targets");
    json_t *labels = json_object_get(group, "labels");
    *place = json_string_value(json_is_array(targets) ? json_array_get(targets, 0) : targets);
    if ((!json_is_array(targets) && !json_is_null(targets)) ||
        (labels && !json_is_object(labels) && !json_is_null(labels))) {
        return misshapen(reader, "\"targets\" must be an array, and \"labels\" an object");
    }
    if (json_object_size(group) > (labels ? 2 : 1)) {
        return misshapen(reader,
                         "Only \"labels\" may stand beside \"targets\". Settings go in there");
    }
    ballast_listed_t member = {0};
    ballast_problem_t *problem = read_settings(reader, labels, true, &member);
    for (size_t i = 0; !problem && i < json_array_size(targets); i++) {
        const char *target = json_string_value(json_array_get(targets, i));
        problem =
            target ? list(reader, member, target)
                   : misshapen(reader, "A target must be a string, such as \"app1.example:8080\"");
    }
    return problem;
}

/* Sets `*place` to a string near the entry, if it has one. */
static ballast_problem_t *read_entry(const reader_t *reader, json_t *entry, const char **place)
{
    if (json_object_get(entry, "targets")) {
        return read_group(reader, entry, place);
    }
    ballast_listed_t member = {0};
    *place = json_string_value(json_is_object(entry) ? json_object_get(entry, "url") : entry);
    if (!*place) {
        return misshapen(reader,
                         "Each entry must be a URL, or an object with \"url\" or \"targets\"");
    }
    ballast_problem_t *problem = read_settings(reader, entry, false, &member);
    return problem ? problem : list(reader, member, *place);
}

static ballast_problem_t *read_json(const reader_t *reader)
{
    json_t *document;
    ballast_problem_t *problem =
        ballast_patch_parse(reader->pool, reader->text, strlen(reader->text), &document);
    if (problem) {
        return problem;
    }
    json_t *entries = json_is_array(document) ? document : json_object_get(document, "members");
    if (!json_is_array(entries) || json_object_size(document) > 1) {
        return ballast_problem_on_line(
            reader->pool,
            misshapen(reader, "The JSON must be an array, or {\"members\": [...]} and no more"), 1);
    }
    for (size_t i = 0; i < json_array_size(entries); i++) {
        const char *place = NULL;
        if ((problem = read_entry(reader, json_array_get(entries, i), &place))) {
            problem->detail =
                apr_psprintf(reader->pool, "Entry %d: %s", (int)i + 1, problem->detail);
            return ballast_problem_on_line(reader->pool, problem,
                                           line_of(reader->pool, reader->text, place));
        }
    }
    return NULL;
}

/* A line may begin with a bracket too, around an IPv6 address. */
static bool is_json(const char *text)
{
    text += strspn(text, " \t\r\n");
    return *text == '{' ||
           (*text == '[' && text[strspn(text + 1, "0123456789abcdefABCDEF") + 1] != ':');
}

ballast_problem_t *ballast_member_list_read(apr_pool_t *pool, const char *text, apr_size_t length,
                                            const char *scheme, apr_array_header_t **listed)
{
    reader_t reader = {pool, text + ballast_bom_length(text, length), scheme,
                       .listed = apr_array_make(pool, 16, sizeof(ballast_listed_t))};
    ballast_values_default(pool, &ballast_member_fields, &reader.defaults);
    *listed = reader.listed;
    if (strlen(text) != length) {
        return ballast_problem(pool, BALLAST_MALFORMED, NULL,
                               "Line %d: There is a NUL byte. Save the list as UTF-8 text.",
                               line_at(text, text + strlen(text)));
    }
    return is_json(reader.text) ? read_json(&reader) : read_lines(&reader);
}
