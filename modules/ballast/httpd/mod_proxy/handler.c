#include "httpd/mod_proxy/handler.h"

#include "async/fiber.h"
#include "core/lock.h"
#include "core/text.h"
#include "httpd/mod_proxy/error_trap.h"
#include "httpd/mod_proxy/http2.h"
#include "httpd/mod_proxy/lane_worker.h"
#include "httpd/mod_proxy/naming.h"
#include "httpd/mod_proxy/settings.h"
#include "httpd/mod_proxy/sizes.h"

/* Under these keys in the request's pool, transports keep the body that they have read ahead. */
#define HTTP_PREFETCHED "proxy-req-input"
#define FCGI_PREFETCHED "proxy-fcgi-input"

int ballast_aim_request(request_rec *r, const proxy_worker_shared *member, const char *path)
{
    r->filename = apr_pstrcat(r->pool, "proxy:", member->name_ex, path, NULL);
    return ap_proxy_canon_url
               ? ap_proxy_canon_url(r)
               : proxy_run_canon_handler(r, apr_pstrdup(r->pool, r->filename + strlen("proxy:")));
}

bool ballast_speaks(const proxy_worker *worker, const char *module_name)
{
    const char *own = ballast_scheme_module(worker->s->scheme);
    return own && strcmp(own, module_name) == 0;
}

/* php-cgi knows nothing of the "proxy:fcgi://" that php-fpm strips from SCRIPT_FILENAME. So we
 * put "proxy:balancer://" in its place, which mod_proxy_fcgi always strips. */
static void name_script_plainly(request_rec *r, const proxy_worker *worker)
{
    static const char prefix[] = "proxy:fcgi://";
    if (!ballast_speaks(worker, "mod_proxy_fcgi.c") ||
        strncmp(r->filename, prefix, strlen(prefix)) != 0) {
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
        struct dirconn_entry *entry = BALLAST_PROXY_ITEM(conf->dirconn, i, struct dirconn_entry);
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

bool ballast_goes_through_remote(request_rec *r, const proxy_server_conf *conf)
{
    for (int i = 0; i < conf->proxies->nelts; i++) {
        if (remote_applies(BALLAST_PROXY_ITEM(conf->proxies, i, struct proxy_remote),
                           r->filename + strlen("proxy:"))) {
            return !bypasses_remotes(r, conf);
        }
    }
    return false;
}

static int run_through_remote(request_rec *r, proxy_worker *worker, proxy_server_conf *conf,
                              char *url)
{
    int status = DECLINED;
    for (int i = 0; status == DECLINED && i < conf->proxies->nelts; i++) {
        const struct proxy_remote *remote =
            BALLAST_PROXY_ITEM(conf->proxies, i, struct proxy_remote);
        apr_table_unset(r->notes, "proxy-basic-creds");
        if (remote_applies(remote, url) && !bypasses_remotes(r, conf)) {
#ifdef HAVE_PROXY_CREDS
            if (remote->creds) {
                apr_table_setn(r->notes, "proxy-basic-creds", remote->creds);
            }
#endif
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

/* Only mod_proxy knows the size of this, so it makes the copy. */
static proxy_dir_conf *without_override(apr_pool_t *pool, proxy_dir_conf *conf)
{
    proxy_dir_conf *nothing = proxy_module.create_dir_config(pool, NULL);
    proxy_dir_conf *copy = proxy_module.merge_dir_config(pool, conf, nothing);
    copy->p = conf->p;
    copy->p_is_fnmatch = conf->p_is_fnmatch;
    copy->r = conf->r;
    copy->refs = conf->refs;
    copy->error_override = 0;
    return copy;
}

ap_conf_vector_t *ballast_take_over_override(request_rec *r, const proxy_worker *worker)
{
    ap_conf_vector_t *own = r->per_dir_config;
    proxy_dir_conf *conf = ap_get_module_config(own, &proxy_module);
    bool mishandled =
        conf->error_override &&
        ((ballast_speaks(worker, "mod_proxy_fcgi.c") && ap_is_initial_req(r)) ||
         (ballast_speaks(worker, "mod_proxy_ajp.c") && ballast_overrides(own, r->status)));
    if (!mishandled) {
        return NULL;
    }
    r->per_dir_config = ap_create_per_dir_config(r->pool);
    for (const module *each = ap_top_module; each; each = each->next) {
        ap_set_module_config(r->per_dir_config, each, ap_get_module_config(own, each));
    }
    ap_set_module_config(r->per_dir_config, &proxy_module, without_override(r->pool, conf));
    return own;
}

/* The transport that is running. Attempts can nest. */
static ballast_sending_t *running(void)
{
    return *ballast_fiber_local(BALLAST_FIBER_SENDING);
}

static bool has_unread_bytes(conn_rec *c)
{
    int descriptor;
    char byte;
    return apr_os_sock_get(&descriptor, ap_get_conn_socket(c)) == APR_SUCCESS &&
           recv(descriptor, &byte, 1, MSG_PEEK | MSG_DONTWAIT) > 0;
}

/* mod_proxy closes the connection before it returns. That has mod_ssl's verdict, and perhaps an
 * answer that came before the whole body had gone. */
static apr_status_t note_closing(void *data)
{
    conn_rec *c = data;
    ballast_sending_t *current = running();
    if (current && current->connection == c) {
        const char *verdict = apr_table_get(c->notes, "SSL_connect_rv");
        current->handshake_failed = verdict && strcmp(verdict, "err") == 0;
        current->left_unread = ap_request_has_body(current->r) &&
                               ballast_speaks(current->worker, "mod_proxy_http.c") &&
                               has_unread_bytes(c);
        current->connection = NULL;
    }
    return APR_SUCCESS;
}

static ap_filter_rec_t *first_write_filter;

/* mod_ssl shakes hands during this write. */
static apr_status_t time_first_write(ap_filter_t *filter, apr_bucket_brigade *brigade)
{
    ballast_sending_t *current = running();
    ap_remove_output_filter(filter);
    apr_status_t status = ap_pass_brigade(filter->next, brigade);
    if (current && current->connection == filter->c) {
        current->ready = ballast_now();
    }
    return status;
}

static int watch_connection(conn_rec *c, void *socket)
{
    (void)socket;
    ballast_sending_t *current = running();
    if (current && c->outgoing) {
        current->connected = true;
        current->connection = c;
        apr_pool_cleanup_register(c->pool, c, note_closing, apr_pool_cleanup_null);
        ap_add_output_filter_handle(first_write_filter, NULL, NULL, c);
        ballast_http2_watch(c);
    }
    return DECLINED;
}

/* This runs just before the handler, once mod_proxy no longer needs the file name. */
static int steer_handler(request_rec *r, proxy_worker *worker, proxy_server_conf *conf, char *url,
                         const char *proxy_host, apr_port_t proxy_port)
{
    (void)conf;
    (void)url;
    (void)proxy_host;
    (void)proxy_port;
    const ballast_sending_t *current = running();
    if (current && current->worker == worker && current->plain_script_name) {
        name_script_plainly(r, worker);
    }
    return DECLINED;
}

/* Of the handlers that run this hook, only mod_proxy_http has made room for the body by then. */
static int interpose(request_rec *r)
{
    ballast_sending_t *current = running();
    void *prefetched = NULL;
    if (current && current->interposer && current->r == r) {
        apr_pool_userdata_get(&prefetched, HTTP_PREFETCHED, r->pool);
    }
    if (prefetched) {
        ballast_interpose(current->interposer, r);
        current->interposer = NULL;
    }
    return DECLINED;
}

void ballast_handler_register(void)
{
    first_write_filter = ap_register_output_filter("BALLAST_FIRST_WRITE", time_first_write, NULL,
                                                   (ap_filter_type)(AP_FTYPE_CONNECTION + 1));
    ballast_interposer_register();
    APR_OPTIONAL_HOOK(proxy, fixups, interpose, NULL, NULL, APR_HOOK_REALLY_LAST);
    proxy_hook_scheme_handler(steer_handler, NULL, NULL, APR_HOOK_FIRST - 1);
    ap_hook_pre_connection(watch_connection, NULL, NULL, APR_HOOK_MIDDLE);
    ballast_naming_register();
}

static void run_scheme_handler(ballast_sending_t *sending)
{
    request_rec *r = sending->r;
    proxy_worker *worker = sending->worker;
    char *url = apr_pstrdup(r->pool, r->filename + strlen("proxy:"));

    /* mod_proxy_ajp says 503 for a failed ping, but also for a sent request that it thinks safe to
     * repeat. It never thinks so of a request with a query, and takes the real one from `url`. */
    bool disguised =
        !r->args && worker->s->ping_timeout_set && ballast_speaks(worker, "mod_proxy_ajp.c");
    r->args = disguised ? apr_pstrdup(r->pool, "") : r->args;

    ballast_naming_t naming = {r, worker->s, sending->name, url};
    const ballast_naming_t *outer = ballast_naming_begin(*sending->name ? &naming : NULL);
    sending->status = run_through_remote(r, worker, sending->conf, url);
    if (sending->status == DECLINED) {
        sending->status = proxy_run_scheme_handler(r, worker, sending->conf,
                                                   ballast_naming_url(worker, url), NULL, 0);
    }
    ballast_naming_resume(outer);
    r->args = disguised ? NULL : r->args;
}

void ballast_prepare_transport(const ballast_sending_t *sending)
{
    request_rec *r = sending->r;
    proxy_worker *worker = sending->worker;

    /* Of the transports, only mod_proxy_http knows this variable. */
    if (sending->needs_new_connection ||
        (!r->connection->keepalives &&
         apr_table_get(r->subprocess_env, "proxy-initial-not-pooled"))) {
        ballast_lane_worker_disconnect(worker, r->server);
        worker->s->transferred = 0;
    }
}

void ballast_run_transport(ballast_sending_t *sending)
{
    request_rec *r = sending->r;
    proxy_worker *worker = sending->worker;
    bool http2 = ballast_speaks(worker, "mod_proxy_http2.c");
    proxy_worker *outer_worker = ballast_http2_send_once(http2 ? worker : NULL, r->server);
    ballast_error_trap_t *trap = http2 ? ballast_error_trap_insert(r) : NULL;
    sending->had_connection = worker->cp->conn && worker->cp->conn->sock;
    sending->content_type = r->content_type;

    /* mod_proxy zeroes this count when it connects, which mod_proxy_http2 asks it to every time. */
    worker->s->retries = 1;
    ballast_sending_t *outer = running();
    *ballast_fiber_local(BALLAST_FIBER_SENDING) = sending;
    run_scheme_handler(sending);
    *ballast_fiber_local(BALLAST_FIBER_SENDING) = outer;
    sending->connected |= !http2 && !worker->s->retries;

    if (trap) {
        ballast_error_trap_remove(trap);
    }
    ballast_http2_resume(outer_worker);
}

bool ballast_holds_body_back(request_rec *r)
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

bool ballast_transport_stops_quietly(const proxy_worker *worker)
{
    return ballast_speaks(worker, "mod_proxy_http.c");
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
