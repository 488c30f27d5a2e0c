/* Adding a member, for the form and the API. Core knows a member by its exact URL, so this is where
 * another spelling of that URL is kept from becoming a second member. */
#include "httpd/manager.h"

#include "formats/address.h"
#include "formats/input.h"
#include "httpd/validate.h"

typedef struct {
    apr_hash_t *urls; /* by ballast_address_key() */
    bool slashless;   /* members are configured, and none ends with a slash */
} spellings_t;

static bool ends_with_slash(const char *url)
{
    return *url && url[strlen(url) - 1] == '/';
}

static void learn(apr_pool_t *pool, spellings_t *spellings, const char *url)
{
    apr_hash_set(spellings->urls, ballast_address_key(pool, url), APR_HASH_KEY_STRING, url);
}

/* Configured members count even while they are removed, since adding one undoes that. */
static spellings_t *spellings_of(const ballast_manager_t *manager,
                                 const ballast_local_balancer_t *local,
                                 const ballast_balancer_snapshot_t *balancer)
{
    apr_pool_t *pool = manager->r->pool;
    spellings_t *spellings =
        apr_hash_get(manager->spellings, &local->plan.ref, sizeof local->plan.ref);
    if (spellings) {
        return spellings;
    }
    spellings = apr_palloc(pool, sizeof *spellings);
    apr_hash_set(manager->spellings, &local->plan.ref, sizeof local->plan.ref, spellings);
    *spellings = (spellings_t){apr_hash_make(pool), apr_hash_count(local->configured) > 0};
    for (apr_hash_index_t *at = apr_hash_first(pool, local->configured); at;
         at = apr_hash_next(at)) {
        learn(pool, spellings, apr_hash_this_key(at));
        spellings->slashless &= !ends_with_slash(apr_hash_this_key(at));
    }
    for (int i = 0; i < balancer->count; i++) {
        learn(pool, spellings, balancer->members[i].url);
    }
    return spellings;
}

static const char *spell(apr_pool_t *pool, spellings_t *spellings, const char *url)
{
    const char *known =
        apr_hash_get(spellings->urls, ballast_address_key(pool, url), APR_HASH_KEY_STRING);
    if (known) {
        return known;
    }

    /* mod_proxy appends the request's path, so this one alone would be asked for "//path". */
    ballast_address_t address = ballast_address_of(url);
    if (spellings->slashless && address.host.length) {
        url =
            apr_pstrmemdup(pool, url, (apr_size_t)(address.path.text + address.path.length - url));
    }
    learn(pool, spellings, url);
    return url;
}

ballast_problem_t *ballast_manager_add(const ballast_manager_t *manager,
                                       const ballast_balancer_snapshot_t *balancer,
                                       const char **url, ballast_edit_t *edit)
{
    apr_pool_t *pool = edit->pool;
    const ballast_view_t *view = ballast_manager_view(manager, balancer->ref);
    const ballast_local_balancer_t *local = view->local;
    ballast_problem_t *problem = ballast_access_membership(manager, view);
    if (problem) {
        return problem;
    }
    *url = ballast_input_clean(pool, *url);
    if ((problem = ballast_validate_url(pool, local, url))) {
        problem->detail = apr_pstrcat(pool, problem->detail, ballast_address_hint(*url), NULL);
        return problem;
    }
    if (!apr_hash_get(local->configured, *url, APR_HASH_KEY_STRING)) {
        *url = spell(pool, spellings_of(manager, local, balancer), *url);
    }
    int most =
        ballast_access_is_trusted(manager) ? 0 : local->plan.member_count + view->balancer->growth;
    ballast_edit_push(edit, (ballast_change_t){.action = BALLAST_ADD,
                                               .balancer = balancer->ref,
                                               .member = *url,
                                               .most = (apr_uint32_t)most});
    return NULL;
}
