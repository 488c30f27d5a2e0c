#include "httpd/manager/api_call.h"

#include "formats/input.h"
#include "formats/patch.h"
#include "httpd/manager/access.h"
#include "httpd/manager/addition.h"
#include "httpd/members/members.h"

const char *ballast_api_call_query(const ballast_api_call_t *call, const char *name)
{
    const char *value = apr_table_get(call->manager->query, name);
    return value && *value ? value : NULL;
}

bool ballast_is_vhost(const char *own, const char *wanted)
{
    if (!wanted) {
        return true;
    }
    apr_size_t length = strlen(wanted);
    return ap_cstr_casecmpn(own, wanted, length) == 0 &&
           (!own[length] || strchr(":@", own[length]));
}

ballast_problem_t *ballast_api_call_find_view(ballast_api_call_t *call, const char *name,
                                              const char *vhost)
{
    const apr_array_header_t *views = call->manager->views;
    const char *vhosts = NULL;
    int matches = 0;
    name = ballast_input_balancer(call->pool, name);
    for (int i = 0; i < views->nelts; i++) {
        const ballast_view_t *view = APR_ARRAY_IDX(views, i, const ballast_view_t *);
        const ballast_balancer_plan_t *plan = &view->local->plan;
        if (ap_cstr_casecmp(plan->name, name) != 0 || !ballast_is_vhost(plan->vhost, vhost)) {
            continue;
        }
        call->view = view;
        if (vhost && ap_cstr_casecmp(plan->vhost, vhost) == 0) {
            return NULL;
        }
        vhosts = matches++ ? apr_pstrcat(call->pool, vhosts, ", ", plan->vhost, NULL) : plan->vhost;
    }
    if (matches > 1) {
        return ballast_problem(
            call->pool, BALLAST_CONFLICT, "vhost",
            "Several virtual hosts have a balancer://%s. Set vhost to one of %s.", name, vhosts);
    }
    return matches ? NULL
                   : ballast_problem(call->pool, BALLAST_NOT_FOUND, "balancer",
                                     "This manager sees no balancer \"%.200s\"%s%.200s.%s", name,
                                     vhost ? " of " : "", vhost ? vhost : "",
                                     call->manager->conf->all_vhosts == true
                                         ? ""
                                         : " To see those of other virtual hosts, it needs "
                                           "BallastManager scope=all.");
}

ballast_problem_t *ballast_api_call_look(ballast_api_call_t *call, const char *member)
{
    ballast_snapshot_t snapshot = ballast_manager_snapshot(
        call->manager, call->view,
        member || call->needs_members ? BALLAST_COPIES : BALLAST_COPIES_IF_FEW);
    if (!snapshot.count) {
        return ballast_problem(call->pool, BALLAST_NOT_FOUND, "balancer",
                               "The balancer is no longer in the configuration.");
    }
    if (snapshot.balancers->members) {
        ballast_members_show_parameters(call->pool, snapshot.balancers);
    }
    call->balancer = snapshot.balancers;
    return member ? ballast_patch_member(call->pool, call->balancer, member, &call->member) : NULL;
}

/* Tags are revisions. A filter such as mod_deflate may have made one weak, or added to its end. */
bool ballast_tags_include(const char *tags, apr_uint64_t revision)
{
    while (*(tags += strcspn(tags, "0123456789"))) {
        char *end;
        if ((apr_uint64_t)apr_strtoi64(tags, &end, 10) == revision) {
            return true;
        }
        tags = end + strspn(end, "0123456789");
    }
    return false;
}

const char *ballast_api_call_condition(const ballast_api_call_t *call)
{
    const char *tags = apr_table_get(call->manager->r->headers_in, "If-Match");
    return tags && strcmp(tags, "*") != 0 ? tags : NULL;
}

ballast_change_t ballast_api_call_target(const ballast_api_call_t *call)
{
    return (ballast_change_t){.balancer = BALLAST_NAME_OF(call->balancer),
                              .member = call->member ? call->member->url : NULL};
}

apr_uint64_t ballast_api_call_revision(const ballast_api_call_t *call)
{
    return call->member ? call->member->revision : call->balancer->revision;
}

/* The revision is compared again under the edit lock. No record has revision 0. */
void ballast_api_call_expect(ballast_api_call_t *call, const char *tags)
{
    if (tags) {
        apr_uint64_t revision = ballast_api_call_revision(call);
        ballast_change_t change = ballast_api_call_target(call);
        change.action = BALLAST_EXPECT;
        change.revision = ballast_tags_include(tags, revision) ? revision : 0;
        ballast_edit_push(call->edit, change);
    }
}

ballast_problem_t *ballast_api_call_remove(ballast_api_call_t *call)
{
    ballast_change_t change = ballast_api_call_target(call);
    change.action = BALLAST_REMOVE;
    ballast_edit_push(call->edit, change);
    return ballast_access_membership(call->manager, call->view);
}

ballast_problem_t *ballast_api_call_add(ballast_api_call_t *call, const json_t *object,
                                        ballast_change_t *target)
{
    *target = (ballast_change_t){.balancer = BALLAST_NAME_OF(call->balancer),
                                 .member = json_string_value(json_object_get(object, "url"))};
    if (!target->member) {
        return ballast_problem(call->pool, BALLAST_INVALID, "url",
                               "A new member needs a url, such as \"http://app1.example:8080\".");
    }
    return ballast_manager_add(call->manager, call->balancer, &target->member, call->edit);
}

apr_uint64_t ballast_latest_revision(const ballast_snapshot_t *snapshot)
{
    apr_uint64_t latest = 0;
    for (int i = 0; i < snapshot->count; i++) {
        latest =
            snapshot->balancers[i].revision > latest ? snapshot->balancers[i].revision : latest;
    }
    return latest;
}
