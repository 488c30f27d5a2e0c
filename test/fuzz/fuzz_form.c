/* The classic form, from its bytes to the page that answers it. */
#include "fuzz.h"

#include "formats/form.h"
#include "formats/html.h"
#include "formats/xml.h"

#define MARKUP "<ID"

static void check_page(const ballast_problem_t *problem)
{
    static const char *const names[] = {"name", NULL};
    ballast_balancer_snapshot_t *balancer = fuzz_balancer();
    ballast_snapshot_t snapshot = {balancer, 1};
    ballast_page_t page = {"", "", "", "", "", "", .problem = problem, .balancer = balancer};
    page.methods = names;
    ballast_buffer_t text;
    ballast_sink_t sink = ballast_sink_to_buffer(rig.pool, &text);
    ballast_write_page(&sink, &page, &snapshot);
    page.member = balancer->members;
    ballast_write_page(&sink, &page, &snapshot);
    ballast_write_xml(&sink, &snapshot);
    CHECK(!strstr(text.text, MARKUP));
}

void fuzz(const char *bytes, apr_size_t length)
{
    const ballast_balancer_snapshot_t *balancer = fuzz_balancer();
    apr_table_t *fields = apr_table_make(rig.pool, 8);
    ballast_edit_t *edit = ballast_edit_create(rig.pool, "fuzz", "");
    const ballast_problem_t *problem = ballast_form_parse(rig.pool, bytes, length, fields);
    if (!problem && ballast_form_has_edits(fields)) {
        const char *name = apr_table_get(fields, "w");
        problem = ballast_form_changes(
            fields, balancer, name ? ballast_form_member(rig.pool, balancer, name) : NULL, edit);
    }
    fuzz_submit(edit, problem);
    check_page(problem);
    fuzz_check_state();
}
