#include "core/syntax.h"

#include "core/text.h"

#include <apr_cstr.h>
#include <apr_lib.h>
#include <string.h>

bool ballast_tidy_upper(char *text)
{
    for (; *text; text++) {
        *text = (char)apr_toupper(*text);
    }
    return true;
}

/* A space would end the target in the request line of a check. */
bool ballast_tidy_uri(char *text)
{
    return !strchr(text, ' ');
}

bool ballast_tidy_probe(char *text)
{
    if (apr_cstr_casecmp(text, "none") == 0 || apr_cstr_casecmp(text, "off") == 0) {
        *text = '\0';
    } else if (apr_cstr_casecmp(text, "tcp") == 0) {
        memcpy(text, "tcp", sizeof "tcp");
    } else if (apr_cstr_casecmpn(text, "grpc", 4) == 0 && (!text[4] || text[4] == ':')) {
        memcpy(text, "grpc", text[4] && text[5] ? 4 : sizeof "grpc");
    } else if (*text && *text != '/') {
        return false;
    }
    return ballast_tidy_uri(text);
}

bool ballast_tidy_cookie_name(char *text)
{
    if (apr_cstr_casecmp(text, "none") == 0 || apr_cstr_casecmp(text, "off") == 0) {
        *text = '\0';
    }
    while (apr_isascii(*text) && (apr_isalnum(*text) || (*text && strchr("-_.", *text)))) {
        text++;
    }
    return !*text;
}

bool ballast_tidy_same_site(char *text)
{
    static const char *const names[] = {"Lax", "Strict", "None"};
    for (int i = 0; i < BALLAST_COUNT_OF(names); i++) {
        if (apr_cstr_casecmp(text, names[i]) == 0) {
            memcpy(text, names[i], strlen(names[i]) + 1);
            return true;
        }
    }
    return false;
}

bool ballast_tidy_separator(char *text)
{
    if (apr_cstr_casecmp(text, "Off") == 0) {
        memcpy(text, "Off", sizeof "Off");
        return true;
    }
    return strlen(text) == 1;
}

bool ballast_tidy_session_names(char *text)
{
    apr_size_t cookie = strcspn(text, "|");
    char *parameter = text[cookie] ? text + cookie + 1 : text;
    if (cookie >= 64 || strlen(parameter) >= 64 || (*text && (!cookie || !*parameter))) {
        return false;
    }
    if (strlen(parameter) == cookie && strncmp(text, parameter, cookie) == 0) {
        text[cookie] = '\0';
    }
    return true;
}

static bool is_status(const char *word, apr_size_t length)
{
    return length == 3 && word[0] >= '1' && word[0] <= '5' && strspn(word, "0123456789") == 3;
}

/* Rewrites words that commas or spaces separate as "a,b,c", if each is allowed. */
static bool tidy_list(char *text, bool (*allowed)(const char *word, apr_size_t length))
{
    char *out = text;
    const char *word = text + strspn(text, ", ");
    while (*word) {
        apr_size_t length = strcspn(word, ", ");
        const char *next = word + length + strspn(word + length, ", ");
        if (!allowed(word, length)) {
            return false;
        }
        for (apr_size_t i = 0; i < length; i++) {
            *out++ = (char)apr_tolower(word[i]);
        }
        if (*next) {
            *out++ = ',';
        }
        word = next;
    }
    *out = '\0';
    return true;
}

bool ballast_tidy_statuses(char *text)
{
    return tidy_list(text, is_status);
}

static bool is_one_of(const char *word, apr_size_t length, const char *const *names, int count)
{
    for (int i = 0; i < count; i++) {
        if (length == strlen(names[i]) && apr_cstr_casecmpn(word, names[i], length) == 0) {
            return true;
        }
    }
    return false;
}

static bool is_failure(const char *word, apr_size_t length)
{
    static const char *const names[] = {"connect", "reset", "timeout", "none"};
    return is_one_of(word, length, names, BALLAST_COUNT_OF(names)) ||
           (is_status(word, length) && word[0] >= '4');
}

bool ballast_tidy_failures(char *text)
{
    return tidy_list(text, is_failure) && *text && !(strstr(text, "none") && strchr(text, ','));
}

bool ballast_tidy_host(char *text)
{
    while (apr_isascii(*text) && (apr_isalnum(*text) || (*text && strchr("-_.:[]", *text)))) {
        text++;
    }
    return !*text;
}

static bool is_scheme(const char *word, apr_size_t length)
{
    static const char *const names[] = {"http", "https", "h2c",  "h2",
                                        "ajp",  "fcgi",  "scgi", "uwsgi"};
    return is_one_of(word, length, names, BALLAST_COUNT_OF(names));
}

bool ballast_tidy_scheme(char *text)
{
    return tidy_list(text, is_scheme) && !strchr(text, ',');
}

/* Reads "204", "200-399" or "2xx". The range is empty if the word is none of these. */
static void read_range(const char *word, apr_size_t length, int *first, int *last)
{
    *first = 1;
    *last = 0;
    if (length == 3 && *word >= '1' && *word <= '5' && apr_cstr_casecmpn(word + 1, "xx", 2) == 0) {
        *first = (*word - '0') * 100;
        *last = *first + 99;
    } else if ((length == 3 || (length == 7 && word[3] == '-')) && is_status(word, 3) &&
               is_status(word + length - 3, 3)) {
        *first = (int)apr_strtoi64(word, NULL, 10);
        *last = (int)apr_strtoi64(word + length - 3, NULL, 10);
    }
}

static bool is_range(const char *word, apr_size_t length)
{
    int first;
    int last;
    read_range(word, length, &first, &last);
    return first >= 200 && first <= last;
}

bool ballast_tidy_ranges(char *text)
{
    return tidy_list(text, is_range) && *text;
}

bool ballast_tidy_ranges_or_none(char *text)
{
    if (apr_cstr_casecmp(text, "none") == 0) {
        *text = '\0';
    }
    return tidy_list(text, is_range);
}

bool ballast_ranges_include(const char *ranges, int status)
{
    int first = 1;
    int last = 0;
    while (*ranges && (status < first || status > last)) {
        apr_size_t length = strcspn(ranges, ",");
        read_range(ranges, length, &first, &last);
        ranges += length + (ranges[length] != '\0');
    }
    return status >= first && status <= last;
}
