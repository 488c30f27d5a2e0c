#include "httpd/manager/page.h"

#include "core/text.h"
#include "core/values.h"
#include "formats/address.h"
#include "formats/form.h"
#include "formats/html.h"
#include "formats/input.h"
#include "formats/xml.h"
#include "httpd/manager/access.h"
#include "httpd/manager/addition.h"
#include "httpd/manager/assets.h"
#include "httpd/members/members.h"
#include "httpd/members/methods.h"
#include "httpd/members/validate.h"
#include "httpd/mod_proxy/settings.h"

#define LARGEST_FORM ((apr_size_t)64 * 1024)

/* The balancers, and the one that the request is about. */
typedef struct {
    ballast_snapshot_t snapshot;
    const ballast_view_t *view;
    const ballast_balancer_snapshot_t *balancer;
    const ballast_member_snapshot_t *member;
} scene_t;

static const char *short_name(apr_pool_t *pool, const ballast_balancer_snapshot_t *balancer)
{
    const char *plain;
    ap_pstr2_alnum(pool, balancer->name, &plain);
    return apr_psprintf(pool, "p%08x_%s", (unsigned)ballast_hash(balancer->vhost), plain);
}

static void describe(apr_pool_t *pool, const ballast_view_t *view,
                     ballast_balancer_snapshot_t *balancer)
{
    const proxy_balancer_shared *shared = view->balancer->s;
    int most = view->local->plan.member_count + view->balancer->growth;
    balancer->most_members = most > balancer->count ? most : balancer->count;
    balancer->short_name = short_name(pool, balancer);
    balancer->path =
        apr_pstrcat(pool, shared->vhost, *shared->vhost ? " -> " : "", shared->vpath, NULL);
    ballast_members_adopt_all(view->local);
    for (int i = 0; i < balancer->count; i++) {
        ballast_member_describe(pool, &balancer->members[i]);
    }
}

/* Under scope=all several balancers may have one name. Then `vhost` or the nonce must tell which is
 * meant, except for another module, which means its own virtual host's. */
static ballast_problem_t *find_balancer(const ballast_manager_t *manager, const apr_table_t *fields,
                                        const char *name, scene_t *scene)
{
    apr_pool_t *pool = manager->r->pool;
    const char *vhost = apr_table_get(fields, "vhost");
    const char *nonce = apr_table_get(fields, "nonce");
    const ballast_balancer_snapshot_t *first = NULL;
    int named = 0;
    int by_nonce = 0;
    for (int i = 0; i < scene->snapshot.count; i++) {
        const ballast_balancer_snapshot_t *balancer = &scene->snapshot.balancers[i];
        if (ap_cstr_casecmp(balancer->name, name) == 0 &&
            (!vhost || !*vhost || ap_cstr_casecmp(balancer->vhost, vhost) == 0)) {
            first = named++ ? first : balancer;
            if (nonce && strcmp(nonce, balancer->nonce) == 0 && !by_nonce++) {
                scene->balancer = balancer;
            }
        }
    }
    if (by_nonce != 1) {
        scene->balancer = named == 1 || manager->is_for_module ? first : NULL;
    }
    if (named && !scene->balancer) {
        return ballast_problem(pool, BALLAST_MALFORMED, "vhost",
                               "Several virtual hosts have a balancer://%.200s. Follow the link of "
                               "the one that you mean, or add a vhost field.",
                               name);
    }
    return named ? NULL
                 : ballast_problem(pool, BALLAST_NOT_FOUND, "b",
                                   "There is no such balancer here: %.200s.", name);
}

static ballast_problem_t *set_scene(const ballast_manager_t *manager, const apr_table_t *fields,
                                    scene_t *scene)
{
    apr_pool_t *pool = manager->r->pool;
    *scene = (scene_t){.snapshot = ballast_manager_snapshot(manager, NULL, BALLAST_COPIES)};
    for (int i = 0; i < scene->snapshot.count; i++) {
        ballast_balancer_snapshot_t *balancer = &scene->snapshot.balancers[i];
        describe(pool, ballast_manager_view(manager, balancer->ref), balancer);
    }
    const char *name = apr_table_get(fields, "b");
    const char *member = apr_table_get(fields, "w");
    if (!name || !*name) {
        return NULL;
    }
    ballast_problem_t *problem =
        find_balancer(manager, fields, ballast_input_balancer(pool, name), scene);
    if (!scene->balancer) {
        return problem;
    }
    scene->view = ballast_manager_view(manager, scene->balancer->ref);
    if (member && *member &&
        !(scene->member = ballast_form_member(pool, scene->balancer, member))) {
        return ballast_problem(pool, BALLAST_NOT_FOUND, "w",
                               "There is no such member in balancer://%s: %.400s.%s",
                               scene->balancer->name, member, ballast_address_hint(member));
    }
    return NULL;
}

static ballast_problem_t *push_addition(const ballast_manager_t *manager, const apr_table_t *fields,
                                        const scene_t *scene, ballast_edit_t *edit)
{
    const char *url = apr_table_get(fields, "b_nwrkr");
    const char *sure = apr_table_get(fields, "b_wyes");
    bool confirmed = sure && strcmp(sure, "1") == 0;
    if (!url || (!*url && !confirmed)) {
        return NULL;
    }
    if (!confirmed) {
        return ballast_problem(edit->pool, BALLAST_MALFORMED, "b_wyes",
                               "To add a member, also tick \"Are you sure?\" (b_wyes=1).");
    }
    ballast_problem_t *problem = ballast_manager_add(manager, scene->balancer, &url, edit);
    ballast_edit_push(
        edit, (ballast_change_t){.action = BALLAST_SET,
                                 .balancer = BALLAST_NAME_OF(scene->balancer),
                                 .member = url,
                                 .value = "On",
                                 .field = ballast_field_named(&ballast_member_fields, "disabled")});
    return problem;
}

/* A browser posts every field, and that must not give a local edit to the whole fleet. */
static void drop_local_repeats(ballast_edit_t *edit, const scene_t *scene)
{
    ballast_change_t *changes = (ballast_change_t *)edit->changes->elts;
    int kept = 0;
    for (int i = 0; i < edit->changes->nelts; i++) {
        const ballast_change_t *change = &changes[i];
        const ballast_member_snapshot_t *member = change->member ? scene->member : NULL;
        const ballast_fields_t *table = member ? &ballast_member_fields : &ballast_balancer_fields;
        const void *live = member ? (const void *)&member->live : &scene->balancer->live;
        ballast_field_set_t local = member ? member->local.fields : scene->balancer->local;
        bool repeats = change->action == BALLAST_SET && change->value &&
                       local & ballast_field_bit(table, change->field);
        void *posted = repeats ? apr_pmemdup(edit->pool, live, table->size) : NULL;
        if (!repeats || ballast_value_parse(edit->pool, change->field, change->value, posted) ||
            !ballast_value_equal(change->field, posted, live)) {
            changes[kept++] = *change;
        }
    }
    edit->changes->nelts = kept;
}

static ballast_problem_t *apply(const ballast_manager_t *manager, const apr_table_t *fields,
                                const scene_t *scene, const char *why)
{
    ballast_edit_t *edit = ballast_manager_edit(manager, why);
    ballast_problem_t *problem = ballast_form_changes(fields, scene->balancer, scene->member, edit);
    drop_local_repeats(edit, scene);
    problem = problem ? problem : push_addition(manager, fields, scene, edit);
    problem = problem ? problem : ballast_manager_submit(manager, edit);

    /* Existing clients know 400 as the answer to a value or a member that cannot be had. */
    if (problem && (problem->kind == BALLAST_INVALID || problem->kind == BALLAST_CONFLICT)) {
        problem->kind = BALLAST_MALFORMED;
    }
    return problem;
}

static ballast_problem_t *no_balancer(apr_pool_t *pool)
{
    return ballast_problem(pool, BALLAST_MALFORMED, "b",
                           "The form's body needs a b field with the name of a balancer. It must "
                           "be URL-encoded, not multipart or JSON.");
}

int ballast_page_submit(ballast_manager_t *manager, const apr_table_t *fields)
{
    scene_t scene;
    manager->is_for_module = true;
    ballast_problem_t *problem = set_scene(manager, fields, &scene);
    if (!problem) {
        problem = scene.balancer ? apply(manager, fields, &scene, "for another module")
                                 : no_balancer(manager->r->pool);
    }
    if (problem) {
        ap_log_rerror(APLOG_MARK, APLOG_ERR, 0, manager->r, "balancer_manage: %s", problem->detail);
    }
    return problem ? HTTP_BAD_REQUEST : OK;
}

/* Only the body is read as the form, so that an address alone can never edit. */
static ballast_problem_t *take_post(const ballast_manager_t *manager, apr_table_t *fields,
                                    scene_t *scene)
{
    apr_pool_t *pool = manager->r->pool;
    ballast_buffer_t body;
    ballast_problem_t *unread = ballast_manager_read(manager, LARGEST_FORM, &body);
    unread = unread ? unread : ballast_form_parse(pool, body.text, body.length, fields);
    unread = unread ? unread : ballast_form_drop_unchanged(pool, fields);
    ballast_problem_t *problem = set_scene(manager, fields, scene);
    if (unread || problem) {
        return unread ? unread : problem;
    }
    if (ballast_form_has_edits(manager->query) && !ballast_form_has_edits(fields)) {
        return ballast_problem(pool, BALLAST_MALFORMED, NULL,
                               "The form belongs in the body, not in the address.");
    }
    if (!scene->balancer) {
        bool only_looking =
            !body.length || (apr_table_get(fields, "xml") && !ballast_form_has_edits(fields));
        return only_looking ? NULL : no_balancer(pool);
    }
    problem = ballast_access_form(manager, scene->balancer->nonce, apr_table_get(fields, "nonce"));
    problem = problem ? problem : apply(manager, fields, scene, "in the manager's form");
    if (!problem) {
        set_scene(manager, fields, scene);
    }
    return problem;
}

static void write_expressions(void *r)
{
    (APR_RETRIEVE_OPTIONAL_FN(hc_show_exprs))(r);
}

static void write_expression_options(void *r, const char *selected)
{
    (APR_RETRIEVE_OPTIONAL_FN(hc_select_exprs))(r, selected);
}

static bool is_persistent(const ballast_manager_t *manager)
{
    for (int i = 0; i < manager->views->nelts; i++) {
        if (APR_ARRAY_IDX(manager->views, i, ballast_view_t *)->local->plan.keeping !=
            BALLAST_KEEP_ON_DISK) {
            return false;
        }
    }
    return manager->views->nelts > 0;
}

static bool is_for_browser(const request_rec *r)
{
    const char *accepted = apr_table_get(r->headers_in, "Accept");
    return accepted && strstr(accepted, "text/html");
}

/* Scripts need links from the root, and have had them under an origin= without a path. */
static bool may_have_prefix(const ballast_manager_t *manager)
{
    apr_uri_t origin;
    return manager->conf->origin &&
           apr_uri_parse(manager->r->pool, manager->conf->origin, &origin) == APR_SUCCESS &&
           ((origin.path && origin.path[strspn(origin.path, "/")]) || is_for_browser(manager->r));
}

static void send_page(const ballast_manager_t *manager, const scene_t *scene,
                      const ballast_problem_t *problem)
{
    request_rec *r = manager->r;
    const proxy_server_conf *conf = ballast_proxy_conf(r->server);
    ballast_page_t page = {
        .host = ap_get_server_name(r),
        .version = ap_get_server_description(),
        .built = ap_get_server_built(),
        .path = r->uri,
        .is_for_browser = is_for_browser(r),
        .is_relative = may_have_prefix(manager),
        .assets = ballast_assets_address(r),
        .signature = ap_psignature("", r),
        .persistent = is_persistent(manager),
        .inherits_balancers = conf->inherit,
        .inherits_passes = conf->ppinherit,
        .read_only = manager->conf->read_only == true,
        .may_add = scene->view && !ballast_access_membership(manager, scene->view),
        .problem = problem,
        .balancer = scene->balancer,
        .member = scene->member,
        .methods = ballast_method_names(r->pool),
        .check_methods = ballast_check_methods(r->pool),
        .write_expressions = write_expressions,
        .write_expression_options = write_expression_options,
    };
    ballast_sink_t sink = ballast_manager_respond(manager, problem ? (int)problem->kind : HTTP_OK,
                                                  "text/html; charset=utf-8");
    ballast_assets_confine(r);
    ballast_write_page(&sink, &page, &scene->snapshot);
}

int ballast_page_handle(ballast_manager_t *manager)
{
    request_rec *r = manager->r;
    if (r->method_number != M_GET && r->method_number != M_POST) {
        ap_allow_standard_methods(r, REPLACE_ALLOW, M_GET, M_POST, -1);
        return HTTP_METHOD_NOT_ALLOWED;
    }
    scene_t scene;
    bool posted = r->method_number == M_POST;
    apr_table_t *fields = posted ? apr_table_make(r->pool, 16) : manager->query;
    ballast_problem_t *problem =
        posted ? take_post(manager, fields, &scene) : set_scene(manager, fields, &scene);
    if (!problem && apr_table_get(fields, "xml")) {
        ballast_sink_t sink = ballast_manager_respond(manager, HTTP_OK, "text/xml");
        ballast_write_xml(&sink, &scene.snapshot);
    } else {
        send_page(manager, &scene, problem);
    }
    return OK;
}
