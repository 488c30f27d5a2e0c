/* The part of compat.h about one attempt. */
#include "httpd/compat.h"

#include "core/text.h"
#include "httpd/compat_http2.h"

/* Under these keys in the request's pool, transports keep the body that they have read ahead. */
#define HTTP_PREFETCHED "proxy-req-input"
#define FCGI_PREFETCHED "proxy-fcgi-input"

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
    bool http2 = speaks(worker, "mod_proxy_http2.c");
    proxy_worker *outer = ballast_http2_send_once(http2 && once ? worker : NULL, r->server);
    ballast_muffler_t *muffler = http2 ? ballast_muffler_insert(r) : NULL;

    /* mod_proxy_ajp says 503 for a failed ping, but also for a sent request that it thinks safe to
     * repeat. It thinks that of none with a query, which it takes from `url` in any case. */
    bool disguised = !r->args && worker->s->ping_timeout_set && speaks(worker, "mod_proxy_ajp.c");
    r->args = disguised ? apr_pstrdup(r->pool, "") : r->args;

    int status = run_through_remote(r, worker, conf, url);
    if (status == DECLINED) {
        status = proxy_run_scheme_handler(r, worker, conf, url, NULL, 0);
    }
    r->args = disguised ? NULL : r->args;
    if (muffler) {
        ballast_muffler_remove(muffler);
    }
    ballast_http2_resume(outer);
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

/* An HTTP ping holds the body back. If that is empty, however it came, the member has had the whole
 * request. */
static bool holds_body_back(request_rec *r)
{
    void *data = NULL;
    apr_pool_userdata_get(&data, HTTP_PREFETCHED, r->pool);
    apr_bucket_brigade *prefetched = data;
    apr_off_t length = 0;
    if (!prefetched || !ap_request_has_body(r)) {
        return false;
    }
    apr_brigade_length(prefetched, 0, &length);
    return length || APR_BRIGADE_EMPTY(prefetched) ||
           !APR_BUCKET_IS_EOS(APR_BRIGADE_LAST(prefetched));
}

/* mod_proxy_http reconnects only while it holds the body back for "100 Continue". mod_proxy_http2
 * counts its farewell to an old connection too, but leaves the note only with a request. */
static bool sent_before_reconnecting(const request_rec *r, const proxy_worker *worker)
{
    if (speaks(worker, "mod_proxy_http2.c") && !apr_table_get(r->notes, "proxy-source-port")) {
        return false;
    }
    return !speaks(worker, "mod_proxy_http.c") && worker->s->transferred;
}

static bool is_members_status(const request_rec *r, const proxy_worker *worker, int status)
{
    if (speaks(worker, "mod_proxy_uwsgi.c")) {
        return worker->s->read > 0 && ballast_overrides(r->per_dir_config, status);
    }

    /* httpd has tested the request's conditions against the member's headers. */
    if (speaks(worker, "mod_proxy_scgi.c")) {
        return status == HTTP_NOT_MODIFIED || status == HTTP_PRECONDITION_FAILED;
    }
    return apr_table_get(r->notes, "proxy-error-override") != NULL;
}

ballast_transport_end_t ballast_transport_end(request_rec *r, const proxy_worker *worker,
                                              int status, apr_interval_time_t waited)
{
    ballast_transport_end_t end = {
        .overridden = is_members_status(r, worker, status),
        /* Only mod_proxy_http always leaves the note. */
        .timed_out = apr_table_get(r->notes, "proxy_timedout") || status == HTTP_GATEWAY_TIME_OUT ||
                     waited >= timeout_of(r, worker) * 19 / 20,
    };
    bool http = speaks(worker, "mod_proxy_http.c");
    if (end.overridden) {
        return end;
    }
    if (worker->s->status & PROXY_WORKER_IN_ERROR) {
        end.unreachable = "the connection failed";
        end.unsent = !sent_before_reconnecting(r, worker);
    } else if ((end.unreachable = setup_failure(r))) {
        end.unsent = true;
    } else if (status == HTTP_SERVICE_UNAVAILABLE && worker->s->ping_timeout_set &&
               (http ? holds_body_back(r) : speaks(worker, "mod_proxy_ajp.c"))) {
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
    static const char *const keys[] = {HTTP_PREFETCHED, FCGI_PREFETCHED};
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
