/* A PATCH. The first line names a member, or is empty for the balancer; the rest is the body. */
#include "fuzz.h"

#include "formats/patch.h"

void fuzz(const char *bytes, apr_size_t length)
{
    const char *name = fuzz_line(&bytes, &length);
    const ballast_member_snapshot_t *member = NULL;
    json_t *body = NULL;
    ballast_edit_t *edit = ballast_edit_create(rig.pool, "fuzz", "");
    const ballast_problem_t *problem =
        *name ? ballast_patch_member(rig.pool, fuzz_balancer(), name, &member) : NULL;
    problem = problem ? problem : ballast_patch_parse(rig.pool, bytes, length, &body);
    if (!problem) {
        ballast_change_t target = {.balancer = BALLAST_NAME_OF(&rig.plan),
                                   .member = member ? member->url : NULL};
        problem = ballast_patch_changes(body, NULL, target, edit);
    }
    fuzz_submit(edit, problem);
    fuzz_check_state();
}
