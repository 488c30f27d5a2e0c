#include "httpd/manager/addition.h"

#include "formats/input.h"
#include "httpd/manager/access.h"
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
    int most =
        ballast_access_is_trusted(manager) ? 0 : local->plan.member_count + view->balancer->growth;
    ballast_edit_push(edit, (ballast_change_t){.action = BALLAST_ADD,
                                               .balancer = BALLAST_NAME_OF(balancer),
                                               .member = *url,
                                               .most = (apr_uint32_t)most});
    return NULL;
}
