/* Small string helpers that every layer needs. */
#ifndef BALLAST_TEXT_H
#define BALLAST_TEXT_H

#include <apr_pools.h>
#include <apr_strings.h>
#include <stdbool.h>

#define BALLAST_COUNT_OF(array) ((int)(sizeof(array) / sizeof((array)[0])))

/* Copies into a char array, cutting what does not fit. */
#define BALLAST_COPY(array, text) ((void)apr_cpystrn((array), (text), sizeof(array)))

/* Duplicates a char array that may lack its terminator, as one in shared memory may. */
#define BALLAST_DUP(pool, array) apr_pstrndup((pool), (array), sizeof(array) - 1)

/* A hash that is the same in every process, release and server. It is no secret. */
apr_uint64_t ballast_hash(const char *text);

/* Whether the text is UTF-8 without control characters, and so can stand in any output format. */
bool ballast_text_is_printable(const char *text);

/* The text with U+FFFD for each byte that makes it unprintable. */
const char *ballast_text_printable(apr_pool_t *pool, const char *text);

/* Decodes %XX and leaves a stray % as it is. Returns NULL if the result would hold a NUL. */
char *ballast_percent_decode(apr_pool_t *pool, const char *text, apr_size_t length);

/* As one word of httpd's configuration. */
const char *ballast_text_quoted(apr_pool_t *pool, const char *text);

#endif
