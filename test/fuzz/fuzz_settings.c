/* The input is tried as the value of every setting. */
#include "fuzz.h"

#include "core/values.h"

static void try_on(const ballast_fields_t *table, const void *defaults, const char *text)
{
    void *settings = apr_pmemdup(rig.pool, defaults, table->size);
    void *reread = apr_pmemdup(rig.pool, defaults, table->size);
    for (const ballast_field_t *field = table->fields; field < table->fields + table->count;
         field++) {
        const ballast_problem_t *problem = ballast_value_parse(rig.pool, field, text, settings);
        if (problem) {
            CHECK(strstr(problem->detail, field->name) &&
                  ballast_text_is_printable(problem->detail));
            CHECK(ballast_value_equal(field, settings, defaults));
            continue;
        }
        CHECK(!ballast_value_parse(rig.pool, field, ballast_value_text(rig.pool, field, settings),
                                   reread));
        CHECK(ballast_value_equal(field, settings, reread));
    }
}

void fuzz(const char *bytes, apr_size_t length)
{
    const char *text = apr_pstrndup(rig.pool, bytes, length);
    try_on(&ballast_member_fields, &rig.plan.member_defaults, text);
    try_on(&ballast_balancer_fields, &rig.plan.settings, text);
}
