/* Why something was refused, in a form that each interface can present. */
#ifndef BALLAST_PROBLEM_H
#define BALLAST_PROBLEM_H

#include <apr_pools.h>

/* Each kind has the value of the HTTP status that reports it. */
typedef enum {
    BALLAST_MALFORMED = 400,
    BALLAST_UNAUTHORIZED = 401,
    BALLAST_FORBIDDEN = 403,
    BALLAST_NOT_FOUND = 404,
    BALLAST_WRONG_METHOD = 405,
    BALLAST_CONFLICT = 409,
    BALLAST_STALE = 412,
    BALLAST_TOO_LARGE = 413,
    BALLAST_WRONG_TYPE = 415,
    BALLAST_INVALID = 422,
    BALLAST_TRY_AGAIN = 503,
    BALLAST_UNCERTAIN = 504, /* it may or may not take effect */
    BALLAST_NOT_STORED = 507,
} ballast_problem_kind_t;

typedef struct {
    ballast_problem_kind_t kind;
    const char *field;  /* the input at fault, or NULL */
    const char *detail; /* a printable sentence for the operator: the cause and the cure */
} ballast_problem_t;

/* Functions that can be refused return one of these, or NULL when all went well. */
ballast_problem_t *ballast_problem(apr_pool_t *pool, ballast_problem_kind_t kind, const char *field,
                                   const char *format, ...) __attribute__((format(printf, 4, 5)));

#endif
