/* The part of compat.h about loading, configuration, mirrors and probes. */
#include "httpd/compat.h"

#include "core/text.h"
#include "core/values.h"

#include <apr_fnmatch.h>

bool ballast_proxy_is_loaded(void)
{
    return &proxy_module != NULL;
}

/* mod_proxy reveals this size only by how much it copies. */
static bool shared_part_has_our_size(apr_pool_t *pool)
{
    enum { OURS = sizeof(proxy_worker_shared), ROOM = 4 * OURS, UNTOUCHED = 0xff };
    unsigned char *copy = memset(apr_palloc(pool, ROOM), UNTOUCHED, ROOM);
    proxy_worker *worker = apr_pcalloc(pool, 4 * sizeof *worker);
    worker->s = apr_pcalloc(pool, ROOM);
    ap_proxy_share_worker(worker, (proxy_worker_shared *)copy, 0);
    return copy[OURS - 1] != UNTOUCHED && copy[OURS] == UNTOUCHED;
}

/* Releases of 2.4 have added to these structures, which we allocate, copy and index. */
static bool structures_have_our_sizes(apr_pool_t *pool)
{
    const proxy_server_conf *conf = proxy_module.create_server_config(pool, ap_server_conf);
    return conf->workers->elt_size == sizeof(proxy_worker) &&
           conf->balancers->elt_size == sizeof(proxy_balancer) &&
           conf->proxies->elt_size == sizeof(struct proxy_remote) && shared_part_has_our_size(pool);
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
    if (!structures_have_our_sizes(pool)) {
        return "mod_ballast was built for " AP_SERVER_BASEVERSION ", and the structures of this "
               "httpd's mod_proxy differ. Rebuild mod_ballast against this httpd.";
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

void ballast_describe_connection(apr_pool_t *pool, const proxy_worker_shared *from,
                                 ballast_connection_params_t *to)
{
    static const char *const flushes[] = {
        [flush_off] = "Off", [flush_on] = "On", [flush_auto] = "Auto"};
    *to = (ballast_connection_params_t){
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

void ballast_set_tls_name(conn_rec *c, const proxy_worker_shared *member)
{
    apr_table_set(c->notes, "proxy-request-hostname", member->hostname_ex);
    if (strcmp(member->scheme, "h2") == 0) {
        apr_table_setn(c->notes, "proxy-request-alpn-protos", "h2");
    }
}
