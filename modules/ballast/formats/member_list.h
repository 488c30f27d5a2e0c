/* A list of members, as a file or a request's body gives it. It is one of these:
 *   - lines of "URL key=value ...";
 *   - Prometheus's file_sd JSON: [{"targets": [...], "labels": {...}}, ...];
 *   - the API's JSON: [{"url": ..., key: value, ...}, ...], bare or as {"members": [...]}.
 */
#ifndef BALLAST_MEMBER_LIST_H
#define BALLAST_MEMBER_LIST_H

#include "core/fields.h"
#include "core/problem.h"

#define BALLAST_LARGEST_LIST ((apr_size_t)8 << 20)

typedef struct {
    const char *url;              /* not checked yet */
    const char *name;             /* the one that DNS has its address under, or NULL */
    int line;                     /* 0 if it is not known; see ballast_listed_line() */
    const char *written;          /* the text that named it */
    ballast_field_set_t declared; /* the ones of `settings` that count */
    const ballast_member_settings_t *settings;
} ballast_listed_t;

/* Gives an array of ballast_listed_t, with any duplicates. A bare host:port gets `scheme`. `text`
 * is terminated after `length` bytes. A problem's detail names the line. */
ballast_problem_t *ballast_member_list_read(apr_pool_t *pool, const char *text, apr_size_t length,
                                            const char *scheme, apr_array_header_t **listed);

/* The member's line in `text`, for a message; 0 if it cannot be found. */
int ballast_listed_line(apr_pool_t *pool, const char *text, const ballast_listed_t *listed);

/* Puts the line's number before the detail, unless it is 0. */
ballast_problem_t *ballast_problem_on_line(apr_pool_t *pool, ballast_problem_t *problem, int line);

#endif
