#include "httpd/fleet/document.h"

#include "core/values.h"
#include "httpd/fleet/etcd.h"
#include "httpd/members/url.h"
#include "httpd/members/validate.h"

static apr_status_t release(void *data)
{
    const ballast_document_t *document = data;
    json_decref(document->body);
    return APR_SUCCESS;
}

ballast_document_t *ballast_document_create(apr_pool_t *pool, ballast_local_balancer_t *local)
{
    ballast_document_t *document = apr_pcalloc(pool, sizeof *document);
    document->local = local;
    document->key =
        apr_pstrcat(pool, BALLAST_DOCUMENTS, local->plan.vhost, "/", local->plan.name, NULL);
    apr_pool_cleanup_register(pool, document, release, apr_pool_cleanup_null);
    return document;
}

void ballast_document_take(ballast_document_t *document, apr_pool_t *scratch, const json_t *pair)
{
    json_auto_t *body = pair ? json_loads(ballast_etcd_value(scratch, pair), 0, NULL) : NULL;
    json_decref(document->body);
    document->is_newer = false;
    document->error = pair ? ballast_wishes_check(body, &document->is_newer) : NULL;
    document->body = document->error ? NULL : json_incref(body);
    document->revision = ballast_etcd_number(pair, "mod_revision");
    document->wishes = NULL;
}

ballast_edit_t *ballast_fleet_edit(apr_pool_t *pool)
{
    ballast_edit_t *edit = ballast_edit_create(pool, "fleet", "as the fleet has it");
    edit->validate = ballast_validate;
    return edit;
}

static void note(const ballast_document_t *document, const char *url, const char *detail)
{
    apr_array_header_t *problems = document->wishes->problems;
    APR_ARRAY_PUSH(problems, const char *) =
        apr_pstrcat(problems->pool, url ? url : "", url ? ": " : "", detail, NULL);
}

static ballast_member_plan_t *plan_member(apr_pool_t *pool, const ballast_document_t *document,
                                          const ballast_wish_t *wish)
{
    const ballast_balancer_plan_t *balancer = &document->local->plan;
    ballast_member_plan_t *plan = apr_palloc(pool, sizeof *plan);
    *plan = (ballast_member_plan_t){
        wish->url, ballast_plan_settings(balancer, BALLAST_SOURCE_API, 0, wish->url),
        .untrusted = wish->untrusted};
    for (int i = 0; i < wish->declared->nelts; i++) {
        const ballast_wished_value_t *each =
            &APR_ARRAY_IDX(wish->declared, i, ballast_wished_value_t);
        const ballast_field_t *field = each->field;
        if (!each->value) {
            continue;
        }
        ballast_member_settings_t settings = plan->settings;
        const ballast_problem_t *problem = ballast_value_parse(pool, field, each->value, &settings);
        if (!problem && !ballast_value_equal(field, &settings, &plan->settings)) {
            problem = ballast_validate(pool, NULL, balancer->ref, field,
                                       ballast_value_text(pool, field, &settings));
        }
        if (problem) {
            note(document, wish->url, problem->detail);
        } else {
            plan->settings = settings;
            plan->declared |= ballast_field_bit(&ballast_member_fields, field);
        }
    }
    return plan;
}

/* What comes from etcd is checked as any new member is, and gets this server's spelling. */
static void check_members(apr_pool_t *pool, const ballast_document_t *document)
{
    const ballast_local_balancer_t *local = document->local;
    const apr_array_header_t *members = document->wishes->members;
    ballast_spellings_t *spellings =
        members->nelts ? ballast_spellings_create(pool, local, NULL) : NULL;
    for (int i = 0; i < members->nelts; i++) {
        ballast_wish_t *wish = &APR_ARRAY_IDX(members, i, ballast_wish_t);
        const ballast_problem_t *problem =
            apr_hash_get(local->configured, wish->key, APR_HASH_KEY_STRING)
                ? NULL
                : ballast_url_check(pool, spellings, &wish->url);
        if (wish->membership == BALLAST_WISHED_ADDED && problem) {
            note(document, NULL, problem->detail);
            wish->membership = BALLAST_WISH_UNREADABLE;
        } else if (wish->membership == BALLAST_WISHED_ADDED) {
            wish->plan = plan_member(pool, document, wish);
        }
    }
}

void ballast_document_push(ballast_document_t *document, ballast_edit_t *edit)
{
    document->wishes = document->body ? ballast_wishes_read(edit->pool, document->body) : NULL;
    if (document->wishes) {
        check_members(edit->pool, document);
        ballast_edit_push(edit, (ballast_change_t){BALLAST_FOLLOW,
                                                   BALLAST_NAME_OF(&document->local->plan),
                                                   .wishes = document->wishes});
    }
}

ballast_problem_t *ballast_documents_submit(const ballast_edit_t *edit)
{
    ballast_problem_t *problem = ballast_edit_submit(ballast.board, edit);
    if (!problem || !problem->field || strcmp(problem->field, "url") != 0) {
        return problem;
    }
    for (int i = 0; i < edit->changes->nelts; i++) {
        ballast_wishes_t *wishes = APR_ARRAY_IDX(edit->changes, i, ballast_change_t).wishes;
        if (wishes) {
            wishes->adds_nothing = true;
            APR_ARRAY_PUSH(wishes->problems, const char *) = problem->detail;
        }
    }
    return ballast_edit_submit(ballast.board, edit);
}
