/* A list of members, from its bytes to the scoreboard and the state file. */
#include "fuzz.h"

#include "core/values.h"
#include "formats/member_list.h"

static void plan_members(const apr_array_header_t *listed, const char *text,
                         ballast_membership_t *membership)
{
    membership->members =
        apr_palloc(rig.pool, (apr_size_t)listed->nelts * sizeof *membership->members);
    for (int i = 0; i < listed->nelts; i++) {
        const ballast_listed_t *member = &APR_ARRAY_IDX(listed, i, ballast_listed_t);
        ballast_member_plan_t *plan = &membership->members[membership->count++];
        *plan = (ballast_member_plan_t){member->url, rig.plan.member_defaults,
                                        .declared = member->declared};
        ballast_values_copy(&ballast_member_fields, member->declared, &plan->settings,
                            member->settings);
        CHECK(strstr(member->url, "://") && ballast_listed_line(rig.pool, text, member) >= 0);
    }
}

void fuzz(const char *bytes, apr_size_t length)
{
    const char *text = apr_pstrmemdup(rig.pool, bytes, length);
    apr_array_header_t *listed;
    const ballast_problem_t *problem =
        ballast_member_list_read(rig.pool, text, length, "http", &listed);
    ballast_membership_t membership = {BALLAST_SOURCE_API, BALLAST_WANT_ONLY, .is_live = true};
    if (!problem) {
        plan_members(listed, text, &membership);
    }
    ballast_edit_t *edit = ballast_edit_create(rig.pool, "fuzz", "");
    ballast_edit_push(edit, (ballast_change_t){BALLAST_DECLARE, BALLAST_NAME_OF(&rig.plan),
                                               .membership = &membership});
    fuzz_submit(edit, problem);
    fuzz_check_state();
}
