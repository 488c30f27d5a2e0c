#include "core/split.h"

#include <apr_cstr.h>
#include <apr_lib.h>
#include <apr_strings.h>
#include <string.h>

#define GAPS ", \t"

typedef enum { FINE, BAD_NAME, BAD_SHARE, TWICE, TOO_MANY, BAD_SUM } fault_t;

typedef struct {
    ballast_split_t split;
    fault_t fault;
    const char *part; /* where the last one that was read begins */
    apr_uint32_t sum;
} reading_t;

static apr_size_t name_length(const char *text)
{
    apr_size_t length = 0;
    while (apr_isascii(text[length]) &&
           (apr_isalnum(text[length]) || (length && text[length] && strchr("-_.", text[length])))) {
        length++;
    }
    return length;
}

bool ballast_share_read(const char **text, apr_uint32_t *share)
{
    const char *at = *text;
    apr_uint32_t value = 0;
    while (apr_isdigit(*at) && value <= BALLAST_WHOLE) {
        value = value * 10 + 100 * (apr_uint32_t)(*at++ - '0');
    }
    if (at == *text) {
        return false;
    }
    if (*at == '.') {
        at++;
        for (apr_uint32_t unit = 10; apr_isdigit(*at) && (unit || *at == '0'); unit /= 10) {
            value += unit * (apr_uint32_t)(*at++ - '0');
        }
    }
    *text = at + (*at == '%');
    *share = value;
    return value <= BALLAST_WHOLE && (!**text || strchr(GAPS, **text));
}

static fault_t read_part(const char **text, bool has_share, ballast_part_t *part)
{
    apr_size_t length = has_share && **text == *BALLAST_OTHERS ? 1 : name_length(*text);
    const char *after = *text + length;
    if (!length || length >= sizeof part->group ||
        (*after && !strchr(has_share ? ":" GAPS : GAPS, *after))) {
        return BAD_NAME;
    }
    apr_cpystrn(part->group, *text, length + 1);
    *text = after;
    if (apr_cstr_casecmp(part->group, "none") == 0) {
        return BAD_NAME;
    }
    if (!has_share) {
        return FINE;
    }
    after += strspn(after, " \t");
    if (*after != ':') {
        return BAD_SHARE;
    }
    *text = after + 1 + strspn(after + 1, " \t");
    return ballast_share_read(text, &part->share) ? FINE : BAD_SHARE;
}

static reading_t read_parts(const char *text, bool has_shares)
{
    reading_t reading = {0};
    ballast_split_t *split = &reading.split;
    text = apr_cstr_casecmp(text, "none") == 0 ? "" : text;
    while (!reading.fault && *(text += strspn(text, GAPS))) {
        ballast_part_t part = {0};
        reading.part = text;
        reading.fault = read_part(&text, has_shares, &part);
        if (!reading.fault && ballast_split_find(split, part.group) >= 0) {
            reading.fault = TWICE;
        } else if (!reading.fault && split->count == BALLAST_MOST_PARTS) {
            reading.fault = TOO_MANY;
        } else if (!reading.fault) {
            split->parts[split->count++] = part;
            reading.sum += part.share;
        }
    }
    if (!reading.fault && has_shares && split->count && reading.sum != BALLAST_WHOLE) {
        reading.fault = BAD_SUM;
    }
    split->count = reading.fault ? 0 : split->count;
    return reading;
}

ballast_split_t ballast_split_read(const char *text)
{
    return read_parts(text, true).split;
}

ballast_split_t ballast_group_list_read(const char *text)
{
    return read_parts(text, false).split;
}

int ballast_split_find(const ballast_split_t *split, const char *group)
{
    for (int i = 0; i < split->count; i++) {
        if (strncmp(split->parts[i].group, group, BALLAST_GROUP_SIZE) == 0) {
            return i;
        }
    }
    return -1;
}

void ballast_split_scale(ballast_split_t *split, apr_uint32_t total)
{
    apr_uint32_t whole = 0;
    for (int i = 0; i < split->count; i++) {
        whole += split->parts[i].share;
    }
    for (int i = 0; whole && i < split->count; i++) {
        apr_uint32_t share = split->parts[i].share;
        split->parts[i].share = (share * total + whole / 2) / whole;
        total -= split->parts[i].share;
        whole -= share;
    }
}

bool ballast_split_remove(ballast_split_t *split, const char *group)
{
    int index = ballast_split_find(split, group);
    for (int i = index + 1; index >= 0 && i < split->count; i++) {
        split->parts[i - 1] = split->parts[i];
    }
    split->count -= index >= 0;
    return index >= 0;
}

static const char *write_share(char out[static 8], apr_uint32_t share)
{
    unsigned whole = share / 100;
    unsigned rest = share % 100;
    if (rest % 10) {
        apr_snprintf(out, 8, "%u.%02u", whole, rest);
    } else if (rest) {
        apr_snprintf(out, 8, "%u.%u", whole, rest / 10);
    } else {
        apr_snprintf(out, 8, "%u", whole);
    }
    return out;
}

const char *ballast_share_text(apr_pool_t *pool, apr_uint32_t share)
{
    return write_share(apr_palloc(pool, 8), share);
}

static char *write_parts(char *out, apr_size_t size, const ballast_split_t *split, bool has_shares)
{
    apr_size_t length = 0;
    *out = '\0';
    for (int i = 0; i < split->count; i++) {
        char share[8];
        length += (apr_size_t)apr_snprintf(
            out + length, size - length, "%s%s%s%s", i ? "," : "", split->parts[i].group,
            has_shares ? ":" : "", has_shares ? write_share(share, split->parts[i].share) : "");
    }
    return out;
}

const char *ballast_split_text(apr_pool_t *pool, const ballast_split_t *split)
{
    return write_parts(apr_palloc(pool, BALLAST_SPLIT_SIZE), BALLAST_SPLIT_SIZE, split, true);
}

const char *ballast_group_list_text(apr_pool_t *pool, const ballast_split_t *list)
{
    return write_parts(apr_palloc(pool, BALLAST_SPLIT_SIZE), BALLAST_SPLIT_SIZE, list, false);
}

bool ballast_tidy_group(char *text)
{
    if (apr_cstr_casecmp(text, "none") == 0) {
        *text = '\0';
    }
    return !text[name_length(text)];
}

/* The usual spelling is never longer than another. */
static bool tidy(char *text, bool has_shares)
{
    reading_t reading = read_parts(text, has_shares);
    write_parts(text, strlen(text) + 1, &reading.split, has_shares);
    return !reading.fault;
}

bool ballast_tidy_split(char *text)
{
    return tidy(text, true);
}

bool ballast_tidy_group_list(char *text)
{
    return tidy(text, false);
}

static const char *explain(apr_pool_t *pool, const char *text, bool has_shares)
{
    reading_t reading = read_parts(text, has_shares);
    const char *part = reading.part ? reading.part : "";
    part = apr_pstrndup(pool, part, strcspn(part, ","));
    switch (reading.fault) {
    case BAD_NAME:
        return apr_psprintf(pool, "\"%.64s\" has no valid name of a group%s.", part,
                            has_shares ? " before a colon" : "");
    case BAD_SHARE:
        return apr_psprintf(
            pool, "\"%.64s\" has no share from 0 to 100, with at most two decimals.", part);
    case TWICE:
        return apr_psprintf(pool, "The group of \"%.64s\" is there twice.", part);
    case TOO_MANY:
        return apr_psprintf(pool, "It has more than %d groups.", BALLAST_MOST_PARTS);
    case BAD_SUM:
        return apr_psprintf(pool, "Its shares add up to %s.",
                            ballast_share_text(pool, reading.sum));
    default:
        return NULL;
    }
}

const char *ballast_explain_split(apr_pool_t *pool, const char *text)
{
    return explain(pool, text, true);
}

const char *ballast_explain_group_list(apr_pool_t *pool, const char *text)
{
    return explain(pool, text, false);
}
