#include "httpd/members/methods.h"

#include "core/text.h"
#include "httpd/members/members.h"
#include "httpd/mod_proxy/sizes.h"
#include "methods/methods.h"

#define FOREIGN_CONTEXT "ballast-foreign-method"

typedef struct {
    ballast_lbmethod_t method; /* first, so that a method leads back to its entry */
    proxy_balancer_method *provider;
    bool foreign;
} entry_t;

typedef struct {
    const ballast_view_t *view;
    const entry_t *entry;
} foreign_context_t;

static apr_hash_t *entries;

/* A foreign method gets mod_proxy's structures, holding only the members that may be chosen, and
 * each in the plain state that makes its own test of eligibility pass. */
typedef struct {
    proxy_balancer *balancer;
    ballast_candidate_t *const *candidates;
    proxy_worker **workers;
    int count;
} stage_t;

static void set_stage(stage_t *stage, request_rec *r, const foreign_context_t *context)
{
    stage->balancer = apr_pmemdup(r->pool, context->view->balancer, ballast_proxy_sizes.balancer);
    stage->balancer->lbmethod = context->entry->provider;
    stage->balancer->workers = apr_array_make(r->pool, stage->count, sizeof(void *));
    stage->workers = apr_palloc(r->pool, (apr_size_t)stage->count * sizeof(void *));
    for (int i = 0; i < stage->count; i++) {
        stage->workers[i] = ballast_member_lend(ballast_member_of(stage->candidates[i]));
        if (stage->workers[i]) {
            APR_ARRAY_PUSH(stage->balancer->workers, proxy_worker *) = stage->workers[i];
        }
    }
    ballast_balancer_t *record = context->view->local->roster->balancer;
    if (record->method_reset && context->entry->provider->reset) {
        context->entry->provider->reset(stage->balancer, r->server);
    }
    record->method_reset = false;
}

static void clear_stage(const stage_t *stage, const foreign_context_t *context)
{
    for (int i = 0; i < stage->count; i++) {
        if (stage->workers[i]) {
            ballast_member_take_back(ballast_member_of(stage->candidates[i]));
        }
    }
    context->view->balancer->context = stage->balancer->context;
}

static const foreign_context_t *foreign_context_of(const request_rec *r)
{
    void *context = NULL;
    apr_pool_userdata_get(&context, FOREIGN_CONTEXT, r->pool);
    return context;
}

static int choose_foreign(const ballast_choice_t *choice)
{
    request_rec *r = choice->request;
    const foreign_context_t *context = foreign_context_of(r);
    stage_t stage = {.candidates = choice->candidates, .count = choice->count};
    set_stage(&stage, r, context);
    const proxy_worker *found = context->entry->provider->finder(stage.balancer, r);
    clear_stage(&stage, context);

    for (int i = 0; found && i < stage.count; i++) {
        if (stage.workers[i] == found) {
            return i;
        }
    }
    return BALLAST_CHOOSE_NONE;
}

/* An internal redirect keeps the pool, and with it what an earlier balancer has left there. */
void ballast_method_prepare(request_rec *r, const ballast_view_t *view,
                            const ballast_lbmethod_t *method)
{
    foreign_context_t context = {view, (const entry_t *)method};
    if (context.entry->foreign || foreign_context_of(r)) {
        apr_pool_userdata_setn(
            context.entry->foreign ? apr_pmemdup(r->pool, &context, sizeof context) : NULL,
            FOREIGN_CONTEXT, NULL, r->pool);
    }
}

void ballast_method_note_sticky(request_rec *r, ballast_member_t *member)
{
    const foreign_context_t *context = foreign_context_of(r);
    if (!context || !context->entry->provider->updatelbstatus) {
        return;
    }
    ballast_roster_t *roster = context->view->local->roster;
    ballast_roster_lock(roster, ballast_now());
    stage_t stage = {.candidates = roster->open.candidates, .count = roster->open.count};
    set_stage(&stage, r, context);
    proxy_worker *elected = ballast_member_lend(member);
    if (elected) {
        context->entry->provider->updatelbstatus(stage.balancer, elected, r->server);
        ballast_member_take_back(member);
    }
    clear_stage(&stage, context);
    ballast_roster_unlock(roster);
}

/* Only the name of this provider is ever used. */
static proxy_worker *find_nothing(proxy_balancer *balancer, request_rec *r)
{
    (void)balancer;
    (void)r;
    return NULL;
}

static const char *enter_native(apr_pool_t *pool, const char *name,
                                const ballast_lbmethod_t *method)
{
    if (method->version != BALLAST_LBMETHOD_VERSION) {
        return apr_psprintf(pool,
                            "The method \"%s\" was built for version %d of ballast_lbmethod.h, but "
                            "this mod_ballast has version %d. Rebuild its module.",
                            name, method->version, BALLAST_LBMETHOD_VERSION);
    }
    if (strlen(name) >= BALLAST_METHOD_SIZE || !method->choose) {
        return apr_psprintf(
            pool,
            "The method \"%s\" must have a choose function, and a name of at most %d "
            "characters.",
            name, BALLAST_METHOD_SIZE - 1);
    }
    entry_t *entry = apr_pcalloc(pool, sizeof *entry);
    entry->method = *method;
    entry->provider = apr_pcalloc(pool, sizeof *entry->provider);
    entry->provider->name = name;
    entry->provider->finder = find_nothing;
    apr_hash_set(entries, name, APR_HASH_KEY_STRING, entry);
    ap_register_provider(pool, PROXY_LBMETHOD, name, "0", entry->provider);
    return NULL;
}

static void enter_foreign(apr_pool_t *pool, const char *name)
{
    entry_t *entry = apr_pcalloc(pool, sizeof *entry);
    entry->method = (ballast_lbmethod_t){
        .version = BALLAST_LBMETHOD_VERSION, .name = name, .choose = choose_foreign};
    entry->provider = ap_lookup_provider(PROXY_LBMETHOD, name, "0");
    entry->foreign = true;
    apr_hash_set(entries, name, APR_HASH_KEY_STRING, entry);
}

static int by_name(const void *one, const void *other)
{
    return strcmp(*(const char *const *)one, *(const char *const *)other);
}

const char *const *ballast_method_names(apr_pool_t *pool)
{
    const apr_array_header_t *providers = ap_list_provider_names(pool, PROXY_LBMETHOD, "0");
    const char **offered = apr_pcalloc(pool, ((apr_size_t)providers->nelts + 1) * sizeof *offered);
    for (int i = 0; i < providers->nelts; i++) {
        offered[i] = APR_ARRAY_IDX(providers, i, ap_list_provider_names_t).provider_name;
    }
    qsort(offered, (size_t)providers->nelts, sizeof *offered, by_name);
    return offered;
}

void ballast_methods_complete(apr_pool_t *pool)
{
    for (const char *const *name = ballast_method_names(pool); *name; name++) {
        const entry_t *entry = apr_hash_get(entries, *name, APR_HASH_KEY_STRING);
        if (!entry || entry->provider != ap_lookup_provider(PROXY_LBMETHOD, *name, "0")) {
            enter_foreign(pool, *name);
        }
    }
}

const char *ballast_methods_register(apr_pool_t *pool)
{
    static const ballast_lbmethod_t *const built_in[] = {&ballast_byrequests, &ballast_bytraffic,
                                                         &ballast_bybusyness, &ballast_least_load,
                                                         &ballast_byhash};
    for (int i = 0; i < BALLAST_COUNT_OF(built_in); i++) {
        ap_register_provider(pool, BALLAST_LBMETHOD_GROUP, built_in[i]->name, "0", built_in[i]);
    }
    entries = apr_hash_make(pool);
    const char *error = NULL;
    const apr_array_header_t *natives = ap_list_provider_names(pool, BALLAST_LBMETHOD_GROUP, "0");
    for (int i = 0; !error && i < natives->nelts; i++) {
        const char *name = APR_ARRAY_IDX(natives, i, ap_list_provider_names_t).provider_name;
        error = enter_native(pool, name, ap_lookup_provider(BALLAST_LBMETHOD_GROUP, name, "0"));
    }
    return error;
}

const ballast_lbmethod_t *ballast_method_named(const char *name)
{
    return apr_hash_get(entries, name, APR_HASH_KEY_STRING);
}

/* An older child may not have a method that a newer configuration brought. */
const ballast_lbmethod_t *ballast_view_method(const ballast_view_t *view,
                                              const ballast_balancer_settings_t *settings)
{
    const ballast_lbmethod_t *method =
        settings == &view->configured ? NULL : ballast_method_named(settings->lbmethod);
    return method ? method : view->method;
}

proxy_balancer_method *ballast_method_provider(const ballast_lbmethod_t *method)
{
    return ((const entry_t *)method)->provider;
}
