#include "httpd/manager/addition.h"

#include "formats/input.h"
#include "formats/member_list.h"
#include "httpd/manager/access.h"
#include "httpd/members/listing.h"
#include "httpd/members/url.h"

static ballast_spellings_t *spellings_of(const ballast_manager_t *manager,
                                         const ballast_local_balancer_t *local,
                                         const ballast_balancer_snapshot_t *balancer)
{
    const ballast_ref_t *key = &local->plan.ref;
    ballast_spellings_t *spellings = apr_hash_get(manager->spellings, key, sizeof *key);
    if (!spellings) {
        spellings = ballast_spellings_create(manager->r->pool, local, balancer);
        apr_hash_set(manager->spellings, key, sizeof *key, spellings);
    }
    return spellings;
}

/* The members that this client may bring the balancer to, or 0 for any number. */
static apr_uint32_t most_for(const ballast_manager_t *manager, const ballast_view_t *view)
{
    return ballast_access_is_trusted(manager)
               ? 0
               : (apr_uint32_t)(view->local->plan.member_count + view->balancer->growth);
}

ballast_problem_t *ballast_manager_add(const ballast_manager_t *manager,
                                       const ballast_balancer_snapshot_t *balancer,
                                       const char **url, ballast_edit_t *edit)
{
    const ballast_view_t *view = ballast_manager_view(manager, balancer->ref);
    const ballast_local_balancer_t *local = view->local;
    ballast_problem_t *problem = ballast_access_membership(manager, view);
    if (problem) {
        return problem;
    }
    *url = ballast_input_clean(edit->pool, *url);
    if ((problem = ballast_url_check(edit->pool, spellings_of(manager, local, balancer), url))) {
        return problem;
    }
    ballast_member_plan_t *plan = apr_palloc(edit->pool, sizeof *plan);
    *plan = (ballast_member_plan_t){
        *url, ballast_plan_settings(&local->plan, BALLAST_SOURCE_API, 0, *url),
        .untrusted = !ballast_access_is_trusted(manager)};
    ballast_edit_push(edit, (ballast_change_t){.action = BALLAST_ADD,
                                               .balancer = BALLAST_NAME_OF(balancer),
                                               .member = *url,
                                               .most = most_for(manager, view),
                                               .plan = plan});
    return NULL;
}

ballast_problem_t *ballast_manager_declare(const ballast_manager_t *manager,
                                           const ballast_balancer_snapshot_t *balancer,
                                           const ballast_buffer_t *list, ballast_edit_t *edit)
{
    const ballast_view_t *view = ballast_manager_view(manager, balancer->ref);
    apr_array_header_t *listed;
    ballast_problem_t *problem = ballast_access_membership(manager, view);
    if (problem || (problem = ballast_member_list_read(edit->pool, list->text, list->length, "http",
                                                       &listed))) {
        return problem;
    }
    ballast_membership_t *membership = apr_palloc(edit->pool, sizeof *membership);
    *membership = (ballast_membership_t){BALLAST_SOURCE_API, BALLAST_WANT_ONLY,
                                         .most = most_for(manager, view), .is_live = true};
    ballast_edit_push(edit, (ballast_change_t){BALLAST_DECLARE, BALLAST_NAME_OF(balancer),
                                               .membership = membership});
    ballast_listing_t listing = {
        view->local, balancer, listed, list->text, !ballast_access_is_trusted(manager), manager->r};
    return ballast_listing_plan(edit->pool, &listing, membership);
}
