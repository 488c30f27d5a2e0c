#include "core/values.h"

#include "core/text.h"

#include <apr_cstr.h>
#include <apr_lib.h>
#include <string.h>

typedef struct {
    const char *suffix;
    apr_int64_t scale;
} unit_t;

/* Largest first. Text is written in the first unit that divides the value, else in the last. */
static const unit_t count_units[] = {{"", 1}, {0}};
static const unit_t factor_units[] = {{"", 100}, {0}};
static const unit_t percent_units[] = {{"%", 1}, {"", 1}, {0}};
static const unit_t size_units[] = {{"m", 1 << 20}, {"k", 1 << 10}, {"", 1}, {0}};
static const unit_t duration_units[] = {
    {"h", 3600 * APR_USEC_PER_SEC},
    {"m", 60 * APR_USEC_PER_SEC},
    {"s", APR_USEC_PER_SEC},
    {"", APR_USEC_PER_SEC},
    {"ms", 1000},
    {0},
};

static const unit_t *const units_of[] = {
    [BALLAST_COUNT] = count_units,       [BALLAST_FACTOR] = factor_units,
    [BALLAST_DURATION] = duration_units, [BALLAST_SIZE] = size_units,
    [BALLAST_PERCENT] = percent_units,
};

static const void *place_of(const ballast_field_t *field, const void *settings)
{
    return (const char *)settings + field->offset;
}

static bool allows_auto(const ballast_field_t *field)
{
    return strcmp(field->initial, "auto") == 0;
}

static bool parse_flag(const char *text, apr_int64_t *value)
{
    static const char *const words[] = {"off", "on", "0", "1", "false", "true", "no", "yes"};
    for (int i = 0; i < BALLAST_COUNT_OF(words); i++) {
        if (apr_cstr_casecmp(text, words[i]) == 0) {
            *value = i % 2;
            return true;
        }
    }
    return false;
}

/* Works on the decimal digits themselves, because 1.13 times 100 is 112 in binary fractions. */
static bool parse_number(const ballast_field_t *field, const char *text, apr_int64_t *value)
{
    apr_size_t whole_digits = strspn(text, "0123456789");
    const char *fraction = text + whole_digits + (text[whole_digits] == '.');
    apr_size_t fraction_digits = strspn(fraction, "0123456789");
    const unit_t *unit = units_of[field->type];
    while (unit->suffix && apr_cstr_casecmp(unit->suffix, fraction + fraction_digits) != 0) {
        unit++;
    }
    if (!unit->suffix || whole_digits + fraction_digits == 0 || whole_digits > 9) {
        return false;
    }

    apr_int64_t numerator = 0;
    apr_int64_t denominator = 1;
    for (apr_size_t i = 0; i < fraction_digits && i < 8; i++) {
        numerator = numerator * 10 + (fraction[i] - '0');
        denominator *= 10;
    }

    if (unit->scale == 1 && numerator) {
        return false;
    }
    apr_int64_t whole = whole_digits ? apr_strtoi64(text, NULL, 10) : 0;
    *value = whole * unit->scale + (numerator * unit->scale + denominator / 2) / denominator;
    return true;
}

static bool store_number(apr_pool_t *pool, const ballast_field_t *field, const char *text,
                         apr_int64_t *place)
{
    char *word = apr_pstrdup(pool, text + strspn(text, " \t"));
    for (apr_size_t end = strlen(word); end && apr_isspace(word[end - 1]); end--) {
        word[end - 1] = '\0';
    }
    if (field->type == BALLAST_FLAG) {
        return parse_flag(word, place);
    }
    if (allows_auto(field) && apr_cstr_casecmp(word, "auto") == 0) {
        *place = BALLAST_AUTO;
        return true;
    }
    apr_int64_t value;
    if (!parse_number(field, word, &value) || (value != *place && (value || !field->or_zero) &&
                                               (value < field->min || value > field->max))) {
        return false;
    }
    *place = value;
    return true;
}

static bool store_text(apr_pool_t *pool, const ballast_field_t *field, const char *text,
                       char *place)
{
    if (strcmp(text, ballast_text_printable(pool, apr_pstrndup(pool, place, field->size - 1))) ==
        0) {
        return true;
    }
    char *tidied = apr_pstrdup(pool, text);
    if (!ballast_text_is_printable(text) || (field->tidy && !field->tidy(tidied)) ||
        strlen(tidied) >= field->size) {
        return false;
    }
    apr_cpystrn(place, tidied, field->size);
    return true;
}

ballast_problem_t *ballast_value_parse(apr_pool_t *pool, const ballast_field_t *field,
                                       const char *text, void *settings)
{
    void *place = (char *)settings + field->offset;
    if (field->type == BALLAST_TEXT ? store_text(pool, field, text, place)
                                    : store_number(pool, field, text, place)) {
        return NULL;
    }
    const char *comma = strchr(text, ',');
    bool has_decimals = field->type == BALLAST_FACTOR || field->type == BALLAST_DURATION;
    const char *hint = field->explain ? field->explain(pool, text) : NULL;
    if (has_decimals && comma && apr_isdigit(comma[1])) {
        hint = "Decimals follow a point, not a comma.";
    }
    return ballast_problem(pool, BALLAST_INVALID, field->name, "%s must be %s, not \"%.200s\".%s%s",
                           field->name, ballast_value_allowed(pool, field), text, hint ? " " : "",
                           hint ? hint : "");
}

static const char *number_text(apr_pool_t *pool, const ballast_field_t *field, apr_int64_t value)
{
    if (field->type == BALLAST_FLAG) {
        return value ? "On" : "Off";
    }
    if (value <= 0) {
        return value ? "auto" : "0";
    }
    const unit_t *unit = units_of[field->type];
    while (unit[1].suffix && value % unit->scale) {
        unit++;
    }
    char decimals[8] = "";
    if (value % unit->scale) {
        apr_size_t end = (apr_size_t)apr_snprintf(decimals, sizeof decimals, ".%03d",
                                                  (int)(value % unit->scale * 1000 / unit->scale));
        while (decimals[end - 1] == '0') {
            decimals[--end] = '\0';
        }
    }
    return apr_psprintf(pool, "%" APR_INT64_T_FMT "%s%s", value / unit->scale, decimals,
                        unit->suffix);
}

const char *ballast_value_text(apr_pool_t *pool, const ballast_field_t *field, const void *settings)
{
    if (field->type == BALLAST_TEXT) {
        const char *text = apr_pstrndup(pool, place_of(field, settings), field->size - 1);
        return ballast_text_printable(pool, text);
    }
    return number_text(pool, field, ballast_value_number(field, settings));
}

apr_int64_t ballast_value_number(const ballast_field_t *field, const void *settings)
{
    return *(const apr_int64_t *)place_of(field, settings);
}

const char *ballast_value_allowed(apr_pool_t *pool, const ballast_field_t *field)
{
    static const char *const nouns[] = {
        [BALLAST_COUNT] = "a whole number",
        [BALLAST_FACTOR] = "a number",
        [BALLAST_DURATION] = "a duration (in ms, s, m or h)",
        [BALLAST_SIZE] = "a size (in bytes, k or m)",
        [BALLAST_PERCENT] = "a whole percentage",
    };
    if (field->type == BALLAST_FLAG) {
        return "On or Off";
    }
    if (field->type == BALLAST_TEXT) {
        return field->syntax
                   ? field->syntax
                   : apr_psprintf(pool, "printable text of at most %d bytes", (int)field->size - 1);
    }
    return apr_psprintf(pool, "%s%s from %s to %s%s", field->or_zero ? "0, or " : "",
                        nouns[field->type], number_text(pool, field, field->min),
                        number_text(pool, field, field->max),
                        allows_auto(field) ? ", or auto" : "");
}

bool ballast_value_equal(const ballast_field_t *field, const void *one, const void *other)
{
    if (field->type == BALLAST_TEXT) {
        return strncmp(place_of(field, one), place_of(field, other), field->size) == 0;
    }
    return ballast_value_number(field, one) == ballast_value_number(field, other);
}

void ballast_value_copy(const ballast_field_t *field, void *to, const void *from)
{
    memcpy((char *)to + field->offset, place_of(field, from), field->size);
}

bool ballast_values_equal(const ballast_fields_t *table, const void *one, const void *other)
{
    for (int i = 0; i < table->count; i++) {
        if (!ballast_value_equal(&table->fields[i], one, other)) {
            return false;
        }
    }
    return true;
}

ballast_field_set_t ballast_values_differing(const ballast_fields_t *table, const void *one,
                                             const void *other)
{
    ballast_field_set_t set = 0;
    for (int i = 0; i < table->count; i++) {
        set |= (ballast_field_set_t)!ballast_value_equal(&table->fields[i], one, other) << i;
    }
    return set;
}

void ballast_values_copy(const ballast_fields_t *table, ballast_field_set_t set, void *to,
                         const void *from)
{
    for (int i = 0; i < table->count; i++) {
        if (set >> i & 1) {
            ballast_value_copy(&table->fields[i], to, from);
        }
    }
}

void ballast_values_default(apr_pool_t *pool, const ballast_fields_t *table, void *settings)
{
    memset(settings, 0, table->size);
    for (int i = 0; i < table->count; i++) {
        ballast_value_parse(pool, &table->fields[i], table->fields[i].initial, settings);
    }
}

bool ballast_list_has_status(const char *list, int status)
{
    const char digits[] = {(char)('0' + status / 100), (char)('0' + status / 10 % 10),
                           (char)('0' + status % 10), '\0'};
    return status >= 100 && status <= 599 && strstr(list, digits);
}
