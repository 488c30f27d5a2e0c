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
    document->error = pair ? ballast_desired_check(body, &document->is_newer) : NULL;
    document->body = document->error ? NULL : json_incref(body);
    document->revision = ballast_etcd_number(pair, "mod_revision");
    document->desired = NULL;
}

ballast_edit_t *ballast_fleet_edit(apr_pool_t *pool)
{
    ballast_edit_t *edit = ballast_edit_create(pool, "fleet", "as the fleet has it");
    edit->validate = ballast_validate;
    return edit;
}

static void note(const ballast_document_t *document, const char *url, const char *detail)
{
    apr_array_header_t *problems = document->desired->problems;
    APR_ARRAY_PUSH(problems, const char *) =
        apr_pstrcat(problems->pool, url ? url : "", url ? ": " : "", detail, NULL);
}

static ballast_member_plan_t *plan_member(apr_pool_t *pool, const ballast_document_t *document,
                                          const ballast_desired_member_t *desired_member)
{
    const ballast_balancer_plan_t *balancer = &document->local->plan;
    ballast_member_plan_t *plan = apr_palloc(pool, sizeof *plan);
    *plan = (ballast_member_plan_t){
        desired_member->url,
        ballast_plan_settings(balancer, BALLAST_SOURCE_API, 0, desired_member->url),
        .untrusted = desired_member->untrusted};
    for (int i = 0; i < desired_member->declared->nelts; i++) {
        const ballast_desired_value_t *each =
            &APR_ARRAY_IDX(desired_member->declared, i, ballast_desired_value_t);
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
            note(document, desired_member->url, problem->detail);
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
    const apr_array_header_t *members = document->desired->members;
    ballast_spellings_t *spellings =
        members->nelts ? ballast_spellings_create(pool, local, NULL) : NULL;
    for (int i = 0; i < members->nelts; i++) {
        ballast_desired_member_t *desired_member =
            &APR_ARRAY_IDX(members, i, ballast_desired_member_t);
        const ballast_problem_t *problem =
            apr_hash_get(local->configured, desired_member->key, APR_HASH_KEY_STRING)
                ? NULL
                : ballast_url_check(pool, spellings, &desired_member->url);
        if (desired_member->membership == BALLAST_DESIRED_ADDED && problem) {
            note(document, NULL, problem->detail);
            desired_member->membership = BALLAST_DESIRED_UNREADABLE;
        } else if (desired_member->membership == BALLAST_DESIRED_ADDED) {
            desired_member->plan = plan_member(pool, document, desired_member);
        }
    }
}

void ballast_document_push(ballast_document_t *document, ballast_edit_t *edit)
{
    document->desired = document->body ? ballast_desired_read(edit->pool, document->body) : NULL;
    if (document->desired) {
        check_members(edit->pool, document);
        ballast_edit_push(edit, (ballast_change_t){BALLAST_FOLLOW,
                                                   BALLAST_NAME_OF(&document->local->plan),
                                                   .desired = document->desired});
    }
}

ballast_problem_t *ballast_documents_submit(const ballast_edit_t *edit)
{
    ballast_problem_t *problem = ballast_edit_submit(ballast.board, edit);
    if (!problem || !problem->field || strcmp(problem->field, "url") != 0) {
        return problem;
    }
    for (int i = 0; i < edit->changes->nelts; i++) {
        ballast_desired_t *desired = APR_ARRAY_IDX(edit->changes, i, ballast_change_t).desired;
        if (desired) {
            desired->adds_nothing = true;
            APR_ARRAY_PUSH(desired->problems, const char *) = problem->detail;
        }
    }
    return ballast_edit_submit(ballast.board, edit);
}
