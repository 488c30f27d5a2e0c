/* Reading, writing and comparing one field of a settings structure. Every interface hands values
 * over as text, so there is one parser and one wording for what is allowed. */
#ifndef BALLAST_VALUES_H
#define BALLAST_VALUES_H

#include "core/fields.h"
#include "core/problem.h"

/* Stores `text` in the field, or says what is allowed and leaves it alone. A value that the field
 * has already is always accepted, since mod_proxy lets a configuration exceed our bounds. */
ballast_problem_t *ballast_value_parse(apr_pool_t *pool, const ballast_field_t *field,
                                       const char *text, void *settings);

/* The value as text that parses to it again. Safe on memory that holds anything at all. */
const char *ballast_value_text(apr_pool_t *pool, const ballast_field_t *field,
                               const void *settings);

/* The value of a field that is not text. */
apr_int64_t ballast_value_number(const ballast_field_t *field, const void *settings);

/* What the field accepts, as a phrase: "a whole number from 0 to 99". */
const char *ballast_value_allowed(apr_pool_t *pool, const ballast_field_t *field);

bool ballast_value_equal(const ballast_field_t *field, const void *one, const void *other);
void ballast_value_copy(const ballast_field_t *field, void *to, const void *from);

bool ballast_values_equal(const ballast_fields_t *table, const void *one, const void *other);

/* The fields in which the two differ. */
ballast_field_set_t ballast_values_differing(const ballast_fields_t *table, const void *one,
                                             const void *other);

/* Copies the fields whose bits are in `set`. */
void ballast_values_copy(const ballast_fields_t *table, ballast_field_set_t set, void *to,
                         const void *from);

void ballast_values_default(apr_pool_t *pool, const ballast_fields_t *table, void *settings);

/* Whether a tidied list such as `failonstatus` names this status. */
bool ballast_list_has_status(const char *list, int status);

#endif
