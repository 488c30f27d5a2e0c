#include "httpd/members/listing.h"

#include "core/values.h"
#include "formats/member_list.h"
#include "httpd/members/url.h"
#include "httpd/members/validate.h"

static ballast_problem_t *take_settings(apr_pool_t *pool, const ballast_listing_t *listing,
                                        const ballast_listed_t *listed, ballast_member_plan_t *plan)
{
    ballast_problem_t *problem = NULL;
    for (int i = 0; !problem && i < ballast_member_fields.count; i++) {
        const ballast_field_t *field = &ballast_member_fields.fields[i];
        if (listed->declared >> i & 1 &&
            !ballast_value_equal(field, &plan->settings, listed->settings)) {
            ballast_value_copy(field, &plan->settings, listed->settings);
            problem = ballast_validate(pool, listing->r, listing->local->plan.ref, field,
                                       ballast_value_text(pool, field, &plan->settings));
        }
    }
    return problem;
}

/* DNS may well have two names for one address, and then the first counts. */
static ballast_problem_t *check_duplicate(apr_pool_t *pool, const ballast_member_plan_t *first,
                                          const ballast_member_plan_t *second)
{
    return first->name ||
                   ballast_values_equal(&ballast_member_fields, &first->settings, &second->settings)
               ? NULL
               : ballast_problem(pool, BALLAST_INVALID, "url",
                                 "%s is listed twice, with different settings.", first->url);
}

ballast_problem_t *ballast_listing_plan(apr_pool_t *pool, const ballast_listing_t *listing,
                                        ballast_membership_t *membership)
{
    ballast_spellings_t *spellings =
        ballast_spellings_create(pool, listing->local, listing->balancer);
    apr_hash_t *seen = apr_hash_make(pool);
    membership->members =
        apr_palloc(pool, (apr_size_t)listing->listed->nelts * sizeof *membership->members);
    membership->count = 0;
    for (int i = 0; i < listing->listed->nelts; i++) {
        const ballast_listed_t *listed = &APR_ARRAY_IDX(listing->listed, i, ballast_listed_t);
        ballast_member_plan_t *plan = &membership->members[membership->count];
        *plan = (ballast_member_plan_t){listed->url, .declared = listed->declared,
                                        .name = listed->name, .untrusted = listing->untrusted};
        ballast_problem_t *problem = ballast_url_check(pool, spellings, &plan->url);
        plan->settings = ballast_plan_settings(&listing->local->plan, membership->source,
                                               membership->discovery, plan->url);
        problem = problem ? problem : take_settings(pool, listing, listed, plan);
        const ballast_member_plan_t *first = apr_hash_get(seen, plan->url, APR_HASH_KEY_STRING);
        if (problem || (first && (problem = check_duplicate(pool, first, plan)))) {
            return ballast_problem_on_line(pool, problem,
                                           ballast_listed_line(pool, listing->text, listed));
        }
        if (!first) {
            apr_hash_set(seen, plan->url, APR_HASH_KEY_STRING, plan);
            membership->count++;
        }
    }
    return membership->count <= BALLAST_MAX_ADDED
               ? NULL
               : ballast_problem(pool, BALLAST_CONFLICT, "url",
                                 "It lists %d members, and there can be at most %d.",
                                 membership->count, BALLAST_MAX_ADDED);
}
