/* The module: its two names, and what happens at each stage of httpd's life. */
#include "core/board.h"
#include "core/text.h"
#include "httpd/config/async_plan.h"
#include "httpd/config/directives.h"
#include "httpd/config/fleet_line.h"
#include "httpd/config/lint.h"
#include "httpd/config/lint_members.h"
#include "httpd/config/manager_conf.h"
#include "httpd/config/member_lines.h"
#include "httpd/config/plan.h"
#include "httpd/config/rules.h"
#include "httpd/config/spawn_line.h"
#include "httpd/fleet/curl.h"
#include "httpd/fleet/presence.h"
#include "httpd/manager/handler.h"
#include "httpd/members/members.h"
#include "httpd/members/methods.h"
#include "httpd/mod_proxy/handler.h"
#include "httpd/mod_proxy/loading.h"
#include "httpd/mod_proxy/mirror.h"
#include "httpd/mod_proxy/settings.h"
#include "httpd/probe/handshake.h"
#include "httpd/request/request.h"
#include "httpd/spawn/spawn.h"
#include "httpd/startup.h"
#include "httpd/store.h"
#include "httpd/tick.h"

#include "httpd/mod_proxy/sizes.h"

#include <ap_mpm.h>
#include <libxml/parser.h>
#include <mod_status.h>
#include <mpm_common.h>
#include <unistd.h>
#include <util_mutex.h>

/* Under this name other modules order their hooks around ours as they did around the original's. */
#define STOCK_NAME "mod_proxy_balancer.c"

APR_DECLARE_OPTIONAL_FN(module *, ap_find_loaded_module_symbol, (server_rec *, const char *));

static APR_OPTIONAL_FN_TYPE(ap_find_loaded_module_symbol) * find_in_mod_so;
static int times_loaded;

/* <IfModule> and LogLevel ask this for a name that no module has as its own. We stand for the
 * modules whose work we do. */
static module *ap_find_loaded_module_symbol(server_rec *server, const char *name)
{
    static const char *const ours[] = {
        "ballast_module",
        "mod_ballast.c",
        "proxy_balancer_module",
        "lbmethod_byrequests_module",
        "mod_lbmethod_byrequests.c",
        "lbmethod_bytraffic_module",
        "mod_lbmethod_bytraffic.c",
        "lbmethod_bybusyness_module",
        "mod_lbmethod_bybusyness.c",
    };
    module *found = find_in_mod_so ? find_in_mod_so(server, name) : NULL;
    for (int i = 0; !found && i < BALLAST_COUNT_OF(ours); i++) {
        found = strcmp(name, ours[i]) == 0 ? &ballast_module : NULL;
    }
    return found;
}

static const char *find_obstacle(apr_pool_t *pool)
{
    if (times_loaded > 1) {
        return "mod_ballast is loaded twice, as ballast_module and as proxy_balancer_module. "
               "Remove one of the LoadModule lines.";
    }
    for (const module *other = ap_top_module; other; other = other->next) {
        if (other != &ballast_module && strcmp(other->name, STOCK_NAME) == 0) {
            return "mod_ballast replaces mod_proxy_balancer, and both are loaded. Remove the "
                   "LoadModule line of mod_proxy_balancer; on Debian, a2dismod -f proxy_balancer.";
        }
    }
    return ballast_compat_obstacle(pool);
}

static int refuse_to_start(const char *error)
{
    if (error) {
        ap_log_error(APLOG_MARK, APLOG_STARTUP | APLOG_EMERG, 0, NULL, "%s", error);
    }
    return error ? HTTP_INTERNAL_SERVER_ERROR : OK;
}

static int pre_config(apr_pool_t *config, apr_pool_t *logs, apr_pool_t *scratch)
{
    (void)logs;
    const char *error = find_obstacle(scratch);
    if (error) {
        return refuse_to_start(error);
    }
    ballast = (ballast_runtime_t){
        .pool = config,
        .locals = apr_array_make(config, 4, sizeof(void *)),
        .views = apr_hash_make(config),
        .spawn_lines = apr_array_make(config, 0, sizeof(void *)),
        .discover_lines = apr_array_make(config, 0, sizeof(void *)),
        .resolvers = apr_array_make(config, 0, sizeof(char *)),
        .warnings = apr_array_make(config, 0, sizeof(char *)),
    };
    ballast_directives_begin(scratch);

    /* We have no such mutex, but existing Mutex lines name it. */
    ap_mutex_register(config, "proxy-balancer-shm", NULL, APR_LOCK_DEFAULT, 0);
    return refuse_to_start(ballast_methods_register(config));
}

static apr_status_t destroy_pool(void *pool)
{
    apr_pool_destroy(pool);
    return APR_SUCCESS;
}

/* httpd never returns its own scratch memory to the system, and a large plan takes megabytes. */
static apr_pool_t *returnable(apr_pool_t *scratch)
{
    apr_pool_t *own = ballast_pool_create();
    apr_pool_cleanup_register(scratch, own, destroy_pool, apr_pool_cleanup_null);
    return own;
}

static int check_config(apr_pool_t *config, apr_pool_t *logs, apr_pool_t *scratch,
                        server_rec *server)
{
    (void)logs;
    ballast.main_server = server;
    ballast_methods_complete(config);
    const char *error = ballast_plan_build(returnable(scratch));
    error = error ? error : ballast_member_lines_resolve(scratch);
    error = error ? error : ballast_spawn_lines_resolve(scratch);
    error = error ? error : ballast_rules_resolve(scratch);
    error = error ? error : ballast_fleet_line_resolve(scratch);
    error = error || !ballast.fleet ? error : ballast_curl_load(scratch);
    if (!error) {
        ballast_async_plan(scratch);
        ballast_lint_plan(scratch);
        ballast_lint_members(scratch);
        ballast_store_lint();
    }
    return refuse_to_start(error);
}

static void log_warnings(apr_pool_t *config, server_rec *server)
{
    (void)config;
    for (int i = 0; i < ballast.warnings->nelts; i++) {
        ap_log_error(APLOG_MARK, APLOG_WARNING, 0, server, "%s",
                     APR_ARRAY_IDX(ballast.warnings, i, const char *));
    }
}

static int post_config(apr_pool_t *config, apr_pool_t *logs, apr_pool_t *scratch,
                       server_rec *server)
{
    (void)logs;
    if (ap_state_query(AP_SQ_MAIN_STATE) == AP_SQ_MS_CREATE_PRE_CONFIG) {
        return OK;
    }
    ballast.parent = getpid();
    xmlInitParser();
    log_warnings(config, server);
    const char *error = ballast_startup(returnable(scratch));
    error = error ? error : ballast_spawn_startup(scratch);
    if (error) {
        ap_log_error(APLOG_MARK, APLOG_EMERG, 0, server, "%s", error);
        return HTTP_INTERNAL_SERVER_ERROR;
    }
    ap_log_error(APLOG_MARK, APLOG_NOTICE, 0, server,
                 "mod_ballast " APR_STRINGIFY(BALLAST_VERSION) " runs %d balancer%s.",
                 ballast.locals->nelts, ballast.locals->nelts == 1 ? "" : "s");
    ballast_async_announce(scratch);
    ballast_presence_prepare();
    return OK;
}

static void child_init(apr_pool_t *child, server_rec *server)
{
    (void)server;
    ballast.board->pid = getpid();
    ballast.board->is_parent = false;
    ballast.started = ballast_now();
    ballast_tick_start(child);
}

static void child_status(server_rec *server, pid_t pid, ap_generation_t generation, int slot,
                         mpm_child_status status)
{
    (void)server;
    (void)generation;
    (void)slot;
    if (status == MPM_CHILD_EXITED && ballast.board) {
        ballast_board_forget(ballast.board, pid);
    }
}

/* Children that crash on the garbage are replaced by ones that do the same, so say why. */
static int watch_scoreboard(apr_pool_t *pool, server_rec *server)
{
    static bool told;
    (void)pool;
    if (!told && ballast.board && !ballast_header_is_sound(ballast.board)) {
        told = true;
        ap_log_error(APLOG_MARK, APLOG_CRIT, 0, server,
                     "The scoreboard has been overwritten, and balanced requests will fail. Reload "
                     "httpd, then look for a module that corrupts memory.");
    }
    ballast_tick_supervise();
    return DECLINED;
}

/* Runs just before mod_proxy prints its part of mod_status's page from the mirrors. */
static int refresh_status(request_rec *r, int flags)
{
    (void)flags;
    const proxy_server_conf *conf = ballast_proxy_conf(r->server);
    for (int i = 0; conf->proxy_status != status_off && i < conf->balancers->nelts; i++) {
        proxy_balancer *balancer = BALLAST_PROXY_ITEM(conf->balancers, i, proxy_balancer);
        const ballast_view_t *view = ballast_view_of(balancer);
        if (view) {
            const ballast_balancer_settings_t *settings = ballast_view_settings(r->pool, view);
            ballast_members_adopt_all(view->local);
            ballast_members_exchange(view->local, true);
            ballast_show_balancer(settings, balancer->s);
            balancer->lbmethod = ballast_method_provider(ballast_view_method(view, settings));
        }
    }
    return OK;
}

static apr_status_t count_unloading(void *unused)
{
    (void)unused;
    times_loaded = 0;
    return APR_SUCCESS;
}

static void register_hooks(apr_pool_t *pool)
{
    static const char *const proxy[] = {"mod_proxy.c", NULL};
    static const char *const watchdog[] = {"mod_watchdog.c", NULL};
    if (times_loaded++) {
        return;
    }
    apr_pool_cleanup_register(pool, NULL, count_unloading, apr_pool_cleanup_null);
    find_in_mod_so = APR_RETRIEVE_OPTIONAL_FN(ap_find_loaded_module_symbol);
    APR_REGISTER_OPTIONAL_FN(ap_find_loaded_module_symbol);
    ap_hook_pre_config(pre_config, NULL, proxy, APR_HOOK_MIDDLE);
    if (!ballast_proxy_is_loaded()) {
        return;
    }
    ap_hook_check_config(check_config, NULL, NULL, APR_HOOK_LAST);
    ap_hook_test_config(log_warnings, NULL, NULL, APR_HOOK_MIDDLE);
    ap_hook_post_config(post_config, proxy, watchdog, APR_HOOK_MIDDLE);
    ap_hook_child_init(child_init, NULL, watchdog, APR_HOOK_FIRST + 1);
    ap_hook_child_status(child_status, NULL, NULL, APR_HOOK_MIDDLE);
    ap_hook_monitor(watch_scoreboard, NULL, NULL, APR_HOOK_MIDDLE);
    APR_OPTIONAL_HOOK(ap, status_hook, refresh_status, NULL, NULL, APR_HOOK_FIRST);
    ballast_handler_register();
    ballast_handshake_register();
    ballast_request_register();
    ballast_manager_register();
    ballast_spawn_register();
}

module AP_MODULE_DECLARE_DATA ballast_module = {
    .version = MODULE_MAGIC_NUMBER_MAJOR,
    .minor_version = MODULE_MAGIC_NUMBER_MINOR,
    .module_index = -1,
    .name = STOCK_NAME,
    .magic = MODULE_MAGIC_COOKIE,
    .create_dir_config = ballast_manager_conf_create,
    .merge_dir_config = ballast_manager_conf_merge,
    .cmds = ballast_directives,
    .register_hooks = register_hooks,
};

extern module proxy_balancer_module __attribute__((alias("ballast_module")));
