#include "core/problem.h"

#include "core/text.h"

ballast_problem_t *ballast_problem(apr_pool_t *pool, ballast_problem_kind_t kind, const char *field,
                                   const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    const char *detail = apr_pvsprintf(pool, format, arguments);
    va_end(arguments);

    ballast_problem_t *problem = apr_palloc(pool, sizeof *problem);
    problem->kind = kind;
    problem->field = field ? ballast_text_printable(pool, field) : NULL;
    problem->detail = ballast_text_printable(pool, detail);
    return problem;
}
