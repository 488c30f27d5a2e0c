#include "httpd/probe/tls.h"

#include "httpd/mod_proxy/tls.h"
#include "httpd/probe/handshake.h"

#include <apr_portable.h>
#include <unistd.h>

typedef struct {
    const ballast_tls_probe_t *probe;
    apr_socket_t *socket;
    conn_rec *c;
    apr_bucket_brigade *brigade;
    ballast_handshake_t handshake;
} channel_t;

/* APR rounds a timeout down to milliseconds, and must not give up before the deadline. */
static apr_status_t allow_remaining_time(const channel_t *channel)
{
    apr_interval_time_t left = channel->probe->deadline - ballast_now();
    return left > 0 ? apr_socket_timeout_set(channel->socket, left + apr_time_from_msec(1))
                    : APR_TIMEUP;
}

static bool bind_tls(channel_t *channel, server_rec *server)
{
    const ballast_tls_probe_t *probe = channel->probe;
    apr_bucket_alloc_t *buckets = apr_bucket_alloc_create(probe->pool);
    conn_rec *c = ap_run_create_connection(probe->pool, server, channel->socket, 0, NULL, buckets);
    if (!c) {
        return false;
    }
    c->outgoing = 1;
    if (ap_run_ssl_bind_outgoing(
            c, ballast_section_config(probe->pool, server, probe->local->plan.name), 1) != OK) {
        return false;
    }
    ballast_set_tls_name(c, channel->handshake.name, channel->handshake.is_http2);
    ap_run_pre_connection(c, channel->socket);
    channel->c = c;
    channel->brigade = apr_brigade_create(probe->pool, buckets);
    return true;
}

/* A balancer of the main server is often used only by a virtual host, which alone has
 * SSLProxyEngine. */
static bool start_tls(channel_t *channel)
{
    const apr_array_header_t *servers = channel->probe->local->servers;
    bool bound = false;
    for (int i = 0; !bound && i < servers->nelts; i++) {
        bound = bind_tls(channel, APR_ARRAY_IDX(servers, i, server_rec *));
    }
    return bound;
}

static apr_status_t send_all(const channel_t *channel, ballast_buffer_t *output)
{
    apr_status_t status = output->length ? allow_remaining_time(channel) : APR_SUCCESS;
    if (status != APR_SUCCESS || !output->length) {
        return status;
    }
    apr_brigade_cleanup(channel->brigade);
    apr_brigade_write(channel->brigade, NULL, NULL, output->text, output->length);
    output->length = 0;
    return ap_fflush(channel->c->output_filters, channel->brigade);
}

static apr_status_t receive(const channel_t *channel, char *bytes, apr_size_t *length)
{
    apr_status_t status = allow_remaining_time(channel);
    if (status != APR_SUCCESS) {
        return status;
    }
    apr_brigade_cleanup(channel->brigade);
    status = ap_get_brigade(channel->c->input_filters, channel->brigade, AP_MODE_READBYTES,
                            APR_BLOCK_READ, (apr_off_t)*length);
    status = status == APR_SUCCESS ? apr_brigade_flatten(channel->brigade, bytes, length) : status;
    return status == APR_SUCCESS && !*length ? APR_EOF : status;
}

static const char *host_of(apr_pool_t *pool, const char *authority)
{
    return *authority == '[' ? apr_pstrndup(pool, authority + 1, strcspn(authority + 1, "]"))
                             : apr_pstrndup(pool, authority, strcspn(authority, ":"));
}

static ballast_probe_result_t converse(channel_t *channel, ballast_dialog_t *dialog,
                                       const char **why)
{
    ballast_probe_result_t result = BALLAST_PROBE_PENDING;
    bool shook_hands = send_all(channel, ballast_dialog_output(dialog)) == APR_SUCCESS;
    apr_status_t status = shook_hands ? APR_SUCCESS : APR_EGENERAL;
    while (status == APR_SUCCESS && result == BALLAST_PROBE_PENDING) {
        char bytes[HUGE_STRING_LEN];
        apr_size_t length = sizeof bytes;
        if ((status = receive(channel, bytes, &length)) == APR_SUCCESS) {
            result = ballast_dialog_read(dialog, bytes, length, why);
            send_all(channel, ballast_dialog_output(dialog));
        }
    }
    if (result != BALLAST_PROBE_PENDING) {
        return result;
    }
    if (ballast_now() >= channel->probe->deadline) {
        *why = shook_hands ? ballast_dialog_lateness(dialog)
                           : "it did not finish the TLS handshake in time";
        return BALLAST_PROBE_FAILED;
    }
    if (shook_hands && !channel->handshake.alert) {
        return ballast_dialog_read(dialog, NULL, 0, why);
    }
    *why = ballast_handshake_failure(&channel->handshake);
    return BALLAST_PROBE_FAILED;
}

ballast_probe_result_t ballast_tls_converse(const ballast_tls_probe_t *probe,
                                            ballast_dialog_t *dialog, const char **why)
{
    channel_t channel = {
        probe, .handshake = {probe->pool, host_of(probe->pool, probe->question->authority),
                             .is_http2 = strcmp(probe->question->scheme, "h2") == 0}};

    /* Unlike apr_os_sock_make(), this leaves the closing to us. */
    apr_os_sock_t socket = probe->socket;
    apr_os_sock_put(&channel.socket, &socket, probe->pool);
    ballast_probe_result_t result = BALLAST_PROBE_FAILED;
    *why = "it needs mod_ssl and SSLProxyEngine On";
    ballast_handshake_watch(&channel.handshake);
    if (start_tls(&channel)) {
        result = converse(&channel, dialog, why);
        apr_brigade_destroy(channel.brigade);
    }
    ballast_handshake_watch(NULL);
    return result;
}
