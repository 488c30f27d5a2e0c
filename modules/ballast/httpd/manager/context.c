#include "httpd/manager/context.h"

#include "core/edit/steering.h"
#include "core/values.h"
#include "httpd/fleet/submit.h"
#include "httpd/members/members.h"
#include "httpd/members/validate.h"
#include "httpd/mod_proxy/settings.h"
#include "httpd/mod_proxy/sizes.h"
#include "httpd/store.h"

static void write_to_client(void *r, const char *bytes, apr_size_t length)
{
    ap_rwrite(bytes, (int)length, r);
}

ballast_sink_t ballast_manager_respond(const ballast_manager_t *manager, int status,
                                       const char *type)
{
    request_rec *r = manager->r;
    r->status = status;
    ap_set_content_type(r, type);
    apr_table_setn(r->headers_out, "Cache-Control", "no-store");
    apr_table_setn(r->headers_out, "X-Content-Type-Options", "nosniff");
    return (ballast_sink_t){r->pool, write_to_client, r};
}

static ballast_problem_t *too_large(request_rec *r, apr_size_t limit)
{
    return ballast_problem(r->pool, BALLAST_TOO_LARGE, NULL, "The body is larger than %d KB.",
                           (int)(limit / 1024));
}

ballast_problem_t *ballast_manager_read(const ballast_manager_t *manager, apr_size_t limit,
                                        ballast_buffer_t *body)
{
    request_rec *r = manager->r;
    ballast_sink_t sink = ballast_sink_to_buffer(r->pool, body);
    if (ap_setup_client_block(r, REQUEST_CHUNKED_DECHUNK) != OK) {
        return ballast_problem(r->pool, BALLAST_MALFORMED, NULL, "The body's length is not valid.");
    }
    if (r->remaining > (apr_off_t)limit) {
        return too_large(r, limit);
    }
    char piece[HUGE_STRING_LEN];
    long length = 0;
    bool more = ap_should_client_block(r);
    while (more && body->length <= limit &&
           (length = ap_get_client_block(r, piece, sizeof piece)) > 0) {
        sink.write(sink.context, piece, (apr_size_t)length);
    }
    if (length < 0) {
        return ballast_problem(r->pool, BALLAST_MALFORMED, NULL, "The body did not arrive whole.");
    }
    return body->length > limit ? too_large(r, limit) : NULL;
}

const ballast_view_t *ballast_manager_view(const ballast_manager_t *manager, ballast_ref_t balancer)
{
    const ballast_local_balancer_t *local = ballast_local_at(balancer);
    for (int i = 0; local && i < manager->views->nelts; i++) {
        const ballast_view_t *view = APR_ARRAY_IDX(manager->views, i, const ballast_view_t *);
        if (view->local == local) {
            return view;
        }
    }
    return NULL;
}

static void see_through(const ballast_view_t *view, ballast_balancer_snapshot_t *balancer)
{
    const char *nonce = ballast_configured_nonce(view->balancer);
    ballast_values_copy(&ballast_balancer_fields, ~balancer->overridden, &balancer->live,
                        &view->configured);
    balancer->configured = view->configured;
    balancer->nonce = nonce ? nonce : balancer->nonce;
}

ballast_snapshot_t ballast_manager_snapshot(const ballast_manager_t *manager,
                                            const ballast_view_t *view, ballast_depth_t depth)
{
    const ballast_view_t *const *views =
        view ? &view : (const ballast_view_t *const *)manager->views->elts;
    int count = view ? 1 : manager->views->nelts;
    ballast_ref_t *refs = apr_palloc(manager->r->pool, (apr_size_t)count * sizeof *refs);
    for (int i = 0; i < count; i++) {
        refs[i] = views[i]->local->plan.ref;
        ballast_members_refresh(views[i]->local);
    }
    ballast_snapshot_t snapshot =
        ballast_snapshot(manager->r->pool, ballast.board, refs, count, depth);
    for (int i = 0, found = 0; i < count && found < snapshot.count; i++) {
        if (snapshot.balancers[found].ref.slot == refs[i].slot) {
            see_through(views[i], &snapshot.balancers[found++]);
        }
    }
    return snapshot;
}

ballast_edit_t *ballast_manager_edit(const ballast_manager_t *manager, const char *why)
{
    request_rec *r = manager->r;
    const char *who = manager->user
                          ? apr_psprintf(r->pool, "%.64s at %s", manager->user, r->useragent_ip)
                          : r->useragent_ip;
    ballast_edit_t *edit = ballast_edit_create(r->pool, who, why);
    edit->validate = ballast_validate;
    edit->context = r;
    edit->checks_groups = true;
    edit->store = &ballast_state_file;
    return edit;
}

static void overrule_rollouts(const ballast_manager_t *manager, ballast_edit_t *edit)
{
    for (int i = 0; i < manager->views->nelts; i++) {
        ballast_roster_t *roster =
            APR_ARRAY_IDX(manager->views, i, const ballast_view_t *)->local->roster;
        if (roster->balancer->canary.state) {
            ballast_rollout_yield(edit, ballast_situation(edit->pool, roster));
        }
    }
}

ballast_problem_t *ballast_manager_submit(const ballast_manager_t *manager, ballast_edit_t *edit)
{
    if (!ballast.fleet || !manager->is_local) {
        overrule_rollouts(manager, edit);
    }
    if (!ballast.fleet || !edit->changes->nelts) {
        return ballast_edit_submit(ballast.board, edit);
    }
    return manager->is_local ? ballast_fleet_submit_locally(edit) : ballast_fleet_submit(edit);
}

static void list_views(ballast_manager_t *manager)
{
    request_rec *r = manager->r;
    const apr_array_header_t *balancers = ballast_proxy_conf(r->server)->balancers;
    bool *listed = apr_pcalloc(r->pool, ballast.board->capacity.balancers * sizeof *listed);
    manager->views = apr_array_make(r->pool, balancers->nelts, sizeof(void *));
    for (int i = 0; i < balancers->nelts; i++) {
        const ballast_view_t *view =
            ballast_view_of(BALLAST_PROXY_ITEM(balancers, i, proxy_balancer));
        if (view) {
            listed[view->local->plan.ref.slot] = true;
            APR_ARRAY_PUSH(manager->views, const ballast_view_t *) = view;
        }
    }
    for (int i = 0; manager->conf->all_vhosts == true && i < ballast.locals->nelts; i++) {
        const ballast_local_balancer_t *local =
            APR_ARRAY_IDX(ballast.locals, i, ballast_local_balancer_t *);
        if (!listed[local->plan.ref.slot]) {
            APR_ARRAY_PUSH(manager->views, const ballast_view_t *) = local->own_view;
        }
    }
}

ballast_manager_t ballast_manager_open(request_rec *r)
{
    ballast_manager_t manager = {
        .r = r,
        .conf = ap_get_module_config(r->per_dir_config, &ballast_module),
        .query = apr_table_make(r->pool, 4),
        .user = r->user && *r->user ? r->user : NULL,
        .spellings = apr_hash_make(r->pool),
    };
    list_views(&manager);
    return manager;
}
