#include "httpd/compat.h"

#include "core/text.h"
#include "core/values.h"

#include <apr_fnmatch.h>

bool ballast_proxy_is_loaded(void)
{
    return &proxy_module != NULL;
}

const char *ballast_compat_obstacle(apr_pool_t *pool)
{
    if (!ballast_proxy_is_loaded()) {
        return "mod_ballast needs mod_proxy. Put \"LoadModule proxy_module\" before the line that "
               "loads mod_ballast.";
    }
    if (!ap_proxy_canon_url) {
        return apr_psprintf(pool,
                            "mod_ballast needs httpd 2.4.62 or later, but the mod_proxy of this %s "
                            "has no ap_proxy_canon_url. Upgrade httpd.",
                            ap_get_server_description());
    }
    return NULL;
}

proxy_server_conf *ballast_proxy_conf(const server_rec *server)
{
    return ap_get_module_config(server->module_config, &proxy_module);
}

void ballast_proxy_conf_make(apr_pool_t *pool, server_rec *server)
{
    if (!ballast_proxy_conf(server)) {
        ap_set_module_config(server->module_config, &proxy_module,
                             proxy_module.create_server_config(pool, server));
    }
}

const char *ballast_balancer_define(apr_pool_t *pool, server_rec *server, const char *name)
{
    ballast_proxy_conf_make(pool, server);
    proxy_server_conf *conf = ballast_proxy_conf(server);
    const char *url = apr_pstrcat(pool, BALANCER_PREFIX, name, NULL);
    proxy_balancer *balancer = ap_proxy_get_balancer(pool, conf, url, 0);
    return balancer ? NULL : ap_proxy_define_balancer(pool, &balancer, conf, url, "/", 0);
}

static const char *status_list(apr_pool_t *pool, const apr_array_header_t *statuses)
{
    const char *list = "";
    for (int i = 0; statuses && i < statuses->nelts; i++) {
        int status = APR_ARRAY_IDX(statuses, i, int);
        if (!ballast_list_has_status(list, status)) {
            list = apr_psprintf(pool, "%s%s%d", list, *list ? "," : "", status);
        }
    }
    return list;
}

bool ballast_read_balancer(apr_pool_t *pool, const proxy_balancer *from,
                           ballast_balancer_settings_t *to)
{
    const proxy_balancer_shared *shared = from->s;
    bool two_names = strcmp(shared->sticky, shared->sticky_path) != 0;
    apr_snprintf(to->stickysession, sizeof to->stickysession, "%s%s%s", shared->sticky,
                 two_names ? "|" : "", two_names ? shared->sticky_path : "");
    const char separator[] = {shared->sticky_separator, '\0'};
    BALLAST_COPY(to->stickysessionsep, *separator ? separator : "Off");
    BALLAST_COPY(to->lbmethod, shared->lbpname);
    to->scolonpathdelim = shared->scolonsep;
    to->nofailover = shared->sticky_force;
    to->timeout = shared->timeout;
    to->maxattempts = shared->max_attempts_set ? shared->max_attempts : BALLAST_AUTO;
    to->forcerecovery = shared->forcerecovery;
    to->failontimeout = from->failontimeout != 0;

    const char *statuses = status_list(pool, from->errstatuses);
    BALLAST_COPY(to->failonstatus, statuses);
    return strlen(statuses) < sizeof to->failonstatus;
}

void ballast_read_worker(const proxy_worker_shared *from, ballast_member_settings_t *to)
{
    BALLAST_COPY(to->route, from->route);
    BALLAST_COPY(to->redirect, from->redirect);
    to->loadfactor = from->lbfactor;
    to->lbset = from->lbset;
    to->retry = from->retry_set ? from->retry : BALLAST_AUTO;
    to->draining = (from->status & PROXY_WORKER_DRAIN) != 0;
    to->disabled = (from->status & PROXY_WORKER_DISABLED) != 0;
    to->stopped = (from->status & (PROXY_WORKER_STOPPED | PROXY_WORKER_IN_SHUTDOWN)) != 0;
    to->standby = (from->status & PROXY_WORKER_HOT_STANDBY) != 0;
    to->spare = (from->status & PROXY_WORKER_HOT_SPARE) != 0;
    to->ignoreerrors = (from->status & PROXY_WORKER_IGNORE_ERRORS) != 0;
    BALLAST_COPY(to->hcmethod, ap_proxy_show_hcmethod(from->method));
    BALLAST_COPY(to->hcuri, from->hcuri);
    BALLAST_COPY(to->hcexpr, from->hcexpr);
    to->hcinterval = from->interval;
    to->hcpasses = from->passes;
    to->hcfails = from->fails;
}

const char *ballast_configured_nonce(const proxy_balancer *balancer)
{
    return balancer->s->nonce_set ? balancer->s->nonce : NULL;
}

const char *ballast_worker_define(apr_pool_t *pool, const char *url, const proxy_server_conf *conf,
                                  proxy_worker **worker)
{
    const char *error =
        ap_proxy_define_worker_ex(pool, worker, NULL, NULL, url, AP_PROXY_WORKER_IS_PREFIX);
    if (!error) {
        /* mod_proxy sets this on any worker that it defines outside a balancer. */
        (*worker)->s->status &= ~(unsigned)PROXY_WORKER_IGNORE_ERRORS;
        PROXY_COPY_CONF_PARAMS(*worker, conf);
    }
    return error;
}

void ballast_worker_complete(apr_pool_t *pool, proxy_worker_shared *shared, server_rec *server)
{
    proxy_worker worker = {.s = shared, .local_status = PROXY_WORKER_INITIALIZED};
    shared->status &= ~(unsigned)PROXY_WORKER_INITIALIZED;
    ap_proxy_initialize_worker(&worker, server, pool);
}

const char *ballast_scheme_module(const char *scheme)
{
    static const char *const modules[][2] = {
        {"http", "mod_proxy_http.c"}, {"https", "mod_proxy_http.c"},  {"ws", "mod_proxy_http.c"},
        {"wss", "mod_proxy_http.c"},  {"h2", "mod_proxy_http2.c"},    {"h2c", "mod_proxy_http2.c"},
        {"ajp", "mod_proxy_ajp.c"},   {"fcgi", "mod_proxy_fcgi.c"},   {"scgi", "mod_proxy_scgi.c"},
        {"ftp", "mod_proxy_ftp.c"},   {"uwsgi", "mod_proxy_uwsgi.c"}, {"fd", "mod_proxy_fdpass.c"},
    };
    for (int i = 0; i < BALLAST_COUNT_OF(modules); i++) {
        if (strcmp(modules[i][0], scheme) == 0) {
            return modules[i][1];
        }
    }
    return NULL;
}

static void copy_without_markup(char *to, apr_size_t size, const char *from, apr_size_t length)
{
    length = length < size ? length : size - 1;
    for (apr_size_t i = 0; i < length; i++) {
        to[i] = (char)(strchr("<>&\"", from[i]) ? '_' : from[i]);
    }
    to[length] = '\0';
}

#define SHOW(array, text) copy_without_markup((array), sizeof(array), (text), strlen(text))

void ballast_show_balancer(const ballast_balancer_settings_t *from, proxy_balancer_shared *to)
{
    const char *names = from->stickysession;
    apr_size_t bar = strcspn(names, "|");
    copy_without_markup(to->sticky, sizeof to->sticky, names, bar);
    SHOW(to->sticky_path, names[bar] ? names + bar + 1 : names);
    SHOW(to->lbpname, from->lbmethod);
    to->timeout = from->timeout;
}

void ballast_show_member(const ballast_member_settings_t *from, proxy_worker_shared *to)
{
    SHOW(to->route, from->route);
    SHOW(to->redirect, from->redirect);
    BALLAST_COPY(to->hcuri, from->hcuri);
    BALLAST_COPY(to->hcexpr, from->hcexpr);
    to->lbfactor = (int)from->loadfactor;
    to->lbset = (int)from->lbset;
    to->interval = from->hcinterval;
    to->passes = (int)from->hcpasses;
    to->fails = (int)from->hcfails;
    for (const proxy_hcmethods_t *method = proxy_hcmethods; method->name; method++) {
        if (strcmp(method->name, from->hcmethod) == 0) {
            to->method = method->method;
        }
    }
}

unsigned ballast_status_bits(const ballast_member_t *member)
{
    const ballast_member_settings_t *live = &member->live;
    bool stopped = live->stopped || member->presence != BALLAST_PRESENT;
    return PROXY_WORKER_INITIALIZED | (live->ignoreerrors ? PROXY_WORKER_IGNORE_ERRORS : 0) |
           (live->draining ? PROXY_WORKER_DRAIN : 0) |
           (live->disabled ? PROXY_WORKER_DISABLED : 0) | (stopped ? PROXY_WORKER_STOPPED : 0) |
           (live->standby ? PROXY_WORKER_HOT_STANDBY : 0) |
           (live->spare ? PROXY_WORKER_HOT_SPARE : 0) |
           (member->health.fault ? PROXY_WORKER_IN_ERROR : 0) |
           (ballast_failed_its_check(&member->health) ? PROXY_WORKER_HC_FAIL : 0);
}

static apr_int64_t if_set(bool set, apr_int64_t value)
{
    return set ? value : BALLAST_AUTO;
}

void ballast_describe_transport(apr_pool_t *pool, const proxy_worker_shared *from,
                                ballast_transport_t *to)
{
    static const char *const flushes[] = {
        [flush_off] = "Off", [flush_on] = "On", [flush_auto] = "Auto"};
    *to = (ballast_transport_t){
        .name = BALLAST_DUP(pool, from->name_ex),
        .scheme = BALLAST_DUP(pool, from->scheme),
        .hostname = BALLAST_DUP(pool, from->hostname_ex),
        .flushpackets = flushes[from->flush_packets % BALLAST_COUNT_OF(flushes)],
        .port = from->port,
        .min = from->min,
        .smax = from->smax,
        .max = from->hmax,
        .ttl = apr_time_sec(from->ttl),
        .timeout = if_set(from->timeout_set, apr_time_sec(from->timeout)),
        .acquire = if_set(from->acquire_set, apr_time_as_msec(from->acquire)),
        .recv_buffer_size = if_set(from->recv_buffer_size_set, (apr_int64_t)from->recv_buffer_size),
        .io_buffer_size = if_set(from->io_buffer_size_set, (apr_int64_t)from->io_buffer_size),
        .keepalive = if_set(from->keepalive_set, from->keepalive),
        .flushwait = if_set(from->flush_packets == flush_auto, from->flush_wait),
        .ping = if_set(from->ping_timeout_set, apr_time_as_msec(from->ping_timeout)),
        .disablereuse = if_set(from->disablereuse_set, from->disablereuse),
        .connectiontimeout = if_set(from->conn_timeout_set, apr_time_as_msec(from->conn_timeout)),
        .passed_checks = from->pcount,
        .failed_checks = from->fcount,
    };
}

ap_conf_vector_t *ballast_section_config(apr_pool_t *pool, const server_rec *server,
                                         const char *name)
{
    const char *url = apr_pstrcat(pool, BALANCER_PREFIX, name, "/", NULL);
    const apr_array_header_t *sections = ballast_proxy_conf(server)->sec_proxy;
    ap_conf_vector_t *merged = server->lookup_defaults;
    for (int i = 0; i < sections->nelts; i++) {
        ap_conf_vector_t *section = APR_ARRAY_IDX(sections, i, ap_conf_vector_t *);
        const proxy_dir_conf *scope = ap_get_module_config(section, &proxy_module);
        if (scope->r
                ? ap_regexec(scope->r, url, 0, NULL, 0) == 0
                : apr_fnmatch(apr_pstrcat(pool, scope->p, scope->p_is_fnmatch ? "" : "*", NULL),
                              url, 0) == APR_SUCCESS) {
            merged = ap_merge_per_dir_configs(pool, merged, section);
        }
    }
    return merged;
}

void ballast_name_tls_peer(conn_rec *c, const proxy_worker_shared *member)
{
    apr_table_set(c->notes, "proxy-request-hostname", member->hostname_ex);
    if (strcmp(member->scheme, "h2") == 0) {
        apr_table_setn(c->notes, "proxy-request-alpn-protos", "h2");
    }
}

apr_status_t ballast_lane_worker_init(proxy_worker *worker, proxy_worker_shared *shared,
                                      server_rec *server, apr_pool_t *pool)
{
    shared->min = shared->smax = shared->hmax = 0;
    shared->status = PROXY_WORKER_INITIALIZED;
    worker->s = shared;
    worker->hash = shared->hash;
    return ap_proxy_initialize_worker(worker, server, pool);
}

void ballast_lane_worker_reset(proxy_worker *worker, apr_interval_time_t down_for)
{
    worker->s->status = PROXY_WORKER_INITIALIZED;
    worker->s->transferred = 0;
    worker->s->read = 0;
    worker->s->retry = down_for;
}

int ballast_aim_request(request_rec *r, const proxy_worker *worker, const char *path)
{
    r->filename = apr_pstrcat(r->pool, "proxy:", worker->s->name_ex, path, NULL);
    return ap_proxy_canon_url(r);
}

static bool speaks(const proxy_worker *worker, const char *module_name)
{
    const char *own = ballast_scheme_module(worker->s->scheme);
    return own && strcmp(own, module_name) == 0;
}

/* mod_proxy_fcgi strips this one prefix whatever the backend's type. */
void ballast_name_script_plainly(request_rec *r, const proxy_worker *worker)
{
    static const char prefix[] = "proxy:fcgi://";
    if (!speaks(worker, "mod_proxy_fcgi.c") || strncmp(r->filename, prefix, strlen(prefix)) != 0) {
        return;
    }
    r->filename =
        apr_pstrcat(r->pool, "proxy:" BALANCER_PREFIX, r->filename + strlen(prefix), NULL);
    char *query = strchr(r->filename, '?');
    if (query && r->args && strcmp(query + 1, r->args) == 0) {
        *query = '\0';
    }
}

/* mod_proxy_http2 reconnects and sends again if a connection ends before any DATA frame has passed,
 * even after a POST. It closes the old connection first, and that is when its worker is barred. */
static _Thread_local proxy_worker *sending_once;

static apr_status_t bar_second_send(void *data)
{
    proxy_worker *worker = data;
    if (worker == sending_once && worker->s->transferred) {
        worker->s->status |= PROXY_WORKER_DISABLED;
    }
    return APR_SUCCESS;
}

int ballast_watch_backend_connection(conn_rec *c, void *socket)
{
    (void)socket;
    if (sending_once && c->outgoing) {
        apr_pool_cleanup_register(c->pool, sending_once, bar_second_send, apr_pool_cleanup_null);
    }
    return DECLINED;
}

static void watch_open_connection(proxy_worker *worker)
{
    const proxy_conn_rec *open = worker->cp->conn;
    if (open && open->connection) {
        apr_pool_cleanup_kill(open->connection->pool, worker, bar_second_send);
        ballast_watch_backend_connection(open->connection, NULL);
    }
}

static bool bypasses_remotes(request_rec *r, const proxy_server_conf *conf)
{
    for (int i = 0; i < conf->dirconn->nelts; i++) {
        struct dirconn_entry *entry = &APR_ARRAY_IDX(conf->dirconn, i, struct dirconn_entry);
        if (entry->matcher(entry, r)) {
            return true;
        }
    }
    return false;
}

/* A bare scheme is compared with that of the URL as configured, which is ours. */
static bool remote_applies(const struct proxy_remote *remote, const char *url)
{
    if (remote->use_regex && ap_regexec(remote->regexp, url, 0, NULL, 0) == 0) {
        return true;
    }
    if (strchr(remote->scheme, ':')) {
        return ap_cstr_casecmpn(url, remote->scheme, strlen(remote->scheme)) == 0;
    }
    return strcmp(remote->scheme, "*") == 0 || ap_cstr_casecmp(remote->scheme, "balancer") == 0;
}

static int run_through_remote(request_rec *r, proxy_worker *worker, proxy_server_conf *conf,
                              char *url)
{
    int status = DECLINED;
    for (int i = 0; status == DECLINED && i < conf->proxies->nelts; i++) {
        const struct proxy_remote *remote = &APR_ARRAY_IDX(conf->proxies, i, struct proxy_remote);
        apr_table_unset(r->notes, "proxy-basic-creds");
        if (remote_applies(remote, url) && !bypasses_remotes(r, conf)) {
            if (remote->creds) {
                apr_table_setn(r->notes, "proxy-basic-creds", remote->creds);
            }
            status = proxy_run_scheme_handler(r, worker, conf, url, remote->hostname, remote->port);
            apr_table_unset(r->notes, "proxy-basic-creds");
        }
    }
    return status;
}

bool ballast_overrides(const ap_conf_vector_t *config, int status)
{
    return ap_proxy_should_override(ap_get_module_config(config, &proxy_module), status);
}

ap_conf_vector_t *ballast_take_over_override(request_rec *r, const proxy_worker *worker)
{
    ap_conf_vector_t *own = r->per_dir_config;
    proxy_dir_conf *conf = ap_get_module_config(own, &proxy_module);
    if (!conf->error_override || !speaks(worker, "mod_proxy_fcgi.c") || !ap_is_initial_req(r)) {
        return NULL;
    }
    r->per_dir_config = ap_create_per_dir_config(r->pool);
    for (const module *each = ap_top_module; each; each = each->next) {
        ap_set_module_config(r->per_dir_config, each, ap_get_module_config(own, each));
    }
    conf = apr_pmemdup(r->pool, conf, sizeof *conf);
    conf->error_override = 0;
    ap_set_module_config(r->per_dir_config, &proxy_module, conf);
    return own;
}

int ballast_run_transport(request_rec *r, proxy_worker *worker, proxy_server_conf *conf, bool once)
{
    char *url = apr_pstrdup(r->pool, r->filename + strlen("proxy:"));
    proxy_worker *outer = sending_once;
    sending_once = once && speaks(worker, "mod_proxy_http2.c") ? worker : NULL;
    if (sending_once) {
        watch_open_connection(worker);
    }

    /* mod_proxy_ajp says 503 for a failed ping, but also for a sent request that it thinks safe to
     * repeat. It thinks that of none with a query, which it takes from `url` in any case. */
    bool disguised = !r->args && worker->s->ping_timeout_set && speaks(worker, "mod_proxy_ajp.c");
    r->args = disguised ? apr_pstrdup(r->pool, "") : r->args;

    int status = run_through_remote(r, worker, conf, url);
    if (status == DECLINED) {
        status = proxy_run_scheme_handler(r, worker, conf, url, NULL, 0);
    }
    r->args = disguised ? NULL : r->args;
    sending_once = outer;
    return status;
}

static apr_interval_time_t timeout_of(request_rec *r, const proxy_worker *worker)
{
    const proxy_server_conf *conf = ballast_proxy_conf(r->server);
    if (worker->s->timeout_set) {
        return worker->s->timeout;
    }
    return conf->timeout_set ? conf->timeout : r->server->timeout;
}

/* mod_proxy tells of these two only in the text of its error page. */
static const char *setup_failure(const request_rec *r)
{
    const char *page = apr_table_get(r->notes, "error-notes");
    if (page && strstr(page, "<strong>DNS lookup failure")) {
        return "its name does not resolve";
    }
    return page && strstr(page, "<strong>Error during SSL Handshake") ? "the TLS handshake failed"
                                                                      : NULL;
}

ballast_transport_end_t ballast_transport_end(request_rec *r, const proxy_worker *worker,
                                              int status, apr_interval_time_t waited)
{
    ballast_transport_end_t end = {
        .overridden = apr_table_get(r->notes, "proxy-error-override") ||
                      (speaks(worker, "mod_proxy_uwsgi.c") && worker->s->read > 0 &&
                       ballast_overrides(r->per_dir_config, status)),
        /* Only mod_proxy_http always leaves the note. */
        .timed_out = apr_table_get(r->notes, "proxy_timedout") || status == HTTP_GATEWAY_TIME_OUT ||
                     waited >= timeout_of(r, worker) * 19 / 20,
    };
    bool http = speaks(worker, "mod_proxy_http.c");
    if (end.overridden) {
        return end;
    }
    if (worker->s->status & PROXY_WORKER_IN_ERROR) {
        /* mod_proxy_http reconnects only while it holds the body back for "100 Continue". */
        end.unreachable = "the connection failed";
        end.unsent = http || !worker->s->transferred;
    } else if ((end.unreachable = setup_failure(r))) {
        end.unsent = true;
    } else if (status == HTTP_SERVICE_UNAVAILABLE && worker->s->ping_timeout_set &&
               (http ? ap_request_has_body(r) : speaks(worker, "mod_proxy_ajp.c"))) {
        /* An HTTP ping holds the body back. Without one, the member has had the whole request. */
        end.unreachable = "it did not answer the ping";
        end.unsent = true;
    }
    return end;
}

bool ballast_transport_stops_quietly(const proxy_worker *worker)
{
    return speaks(worker, "mod_proxy_http.c");
}

apr_bucket_brigade *ballast_take_prefetched(request_rec *r)
{
    static const char *const keys[] = {"proxy-req-input", "proxy-fcgi-input"};
    apr_bucket_brigade *prefetched = NULL;
    for (int i = 0; i < BALLAST_COUNT_OF(keys); i++) {
        void *brigade = NULL;
        apr_pool_userdata_get(&brigade, keys[i], r->pool);
        if (brigade) {
            prefetched = brigade;
            apr_pool_userdata_setn(NULL, keys[i], NULL, r->pool);
        }
    }
    return prefetched;
}
