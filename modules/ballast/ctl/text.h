/* Strings, and reading them from JSON of any shape. A `char *` result is the caller's to free. */
#ifndef BALLAST_CTL_TEXT_H
#define BALLAST_CTL_TEXT_H

#include <jansson.h>
#include <stdbool.h>

#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

/* Returns `memory`, or ends the program if that is NULL. */
void *must(void *memory) __attribute__((returns_nonnull));

char *text_format(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Adds to `*text`, which may be NULL. `separator` goes between, unless `*text` was empty. */
void text_append(char **text, const char *separator, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

bool text_starts_with(const char *text, const char *prefix);

/* A missing key, or a value of another type, reads as "" or 0. */
const char *text_at(const json_t *object, const char *key);
double number_at(const json_t *object, const char *key);

/* A setting or counter as an operator would type it. */
char *text_of_value(const json_t *value);

#endif
