#include "httpd/manager/deploy_routes.h"

#include "core/closing.h"
#include "core/values.h"
#include "formats/export.h"
#include "formats/json.h"
#include "formats/patch.h"
#include "httpd/manager/access.h"

ballast_problem_t *ballast_push_closing(ballast_api_call_t *call)
{
    static const ballast_field_t over = {.name = "over",
                                         .type = BALLAST_DURATION,
                                         .max = BALLAST_LONGEST_CLOSING,
                                         .initial = "auto"};
    const json_t *value = json_object_get(call->body, over.name);
    if (!json_is_object(call->body) || json_object_size(call->body) > (value ? 1 : 0)) {
        return ballast_problem(call->pool, BALLAST_INVALID, over.name,
                               "The body must be {} or {\"over\": DURATION}.");
    }
    ballast_change_t change = ballast_api_call_target(call);
    change.action = BALLAST_CLOSE;
    change.span = BALLAST_AUTO;
    const char *text = NULL;
    ballast_problem_t *problem =
        value ? ballast_patch_value(call->pool, &over, value, &text) : NULL;
    if (!problem && text) {
        problem = ballast_value_parse(call->pool, &over, text, &change.span);
    }
    ballast_edit_push(call->edit, change);

    /* There is nothing to save, and a spawned process is this server's own. */
    call->edit->store = NULL;
    call->manager->is_local |= ballast_rules_of(call->member->source)->is_local;
    return problem;
}

ballast_problem_t *ballast_push_reset(ballast_api_call_t *call)
{
    if (!json_is_object(call->body) || json_object_size(call->body)) {
        return ballast_problem(call->pool, BALLAST_INVALID, NULL, "The body must be {}.");
    }
    const ballast_balancer_snapshot_t *balancer = call->balancer;
    bool changes_members = balancer->removed_count;
    for (int i = 0; i < balancer->count; i++) {
        changes_members |= balancer->members[i].source == BALLAST_SOURCE_API;
    }
    ballast_change_t change = {.action = BALLAST_RESET};
    change.balancer = BALLAST_NAME_OF(balancer);
    ballast_edit_push(call->edit, change);
    return changes_members ? ballast_access_membership(call->manager, call->view) : NULL;
}

ballast_problem_t *ballast_get_export(ballast_api_call_t *call)
{
    const apr_array_header_t *lines =
        ballast_export(call->pool, call->balancer, &call->view->local->line_defaults);
    json_t *list = json_array();
    for (int i = 0; i < lines->nelts; i++) {
        json_array_append_new(list, ballast_json_text(call->pool, APR_ARRAY_IDX(lines, i, char *)));
    }
    call->reply = json_pack("{so}", "lines", list);
    return NULL;
}
