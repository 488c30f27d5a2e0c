#include "httpd/probe/probe.h"

#include "formats/probe.h"
#include "formats/sink.h"
#include "httpd/members/addresses.h"
#include "httpd/mod_proxy/settings.h"
#include "httpd/mod_proxy/tls.h"

#define LONGEST_REPLY 16384

typedef struct {
    ballast_probe_t *probe;
    apr_socket_t *socket;
    conn_rec *tls; /* NULL for a plain connection */
    apr_bucket_brigade *brigade;
} channel_t;

static bool publish(ballast_probe_t *probe, apr_socket_t *socket)
{
    pthread_mutex_lock(&probe->mutex);
    probe->socket = socket;
    bool wanted = !probe->interrupted;
    pthread_mutex_unlock(&probe->mutex);
    return wanted;
}

void ballast_probe_interrupt(ballast_probe_t *probe)
{
    pthread_mutex_lock(&probe->mutex);
    probe->interrupted = true;
    if (probe->socket) {
        apr_socket_shutdown(probe->socket, APR_SHUTDOWN_READWRITE);
    }
    pthread_mutex_unlock(&probe->mutex);
}

/* APR rounds a timeout down to milliseconds, and must not give up before the deadline. */
static apr_status_t allow_remaining_time(const channel_t *channel)
{
    apr_interval_time_t left = channel->probe->deadline - ballast_now();
    return left > 0 ? apr_socket_timeout_set(channel->socket, left + apr_time_from_msec(1))
                    : APR_TIMEUP;
}

static apr_status_t connect_to(channel_t *channel, apr_sockaddr_t *address)
{
    ballast_probe_t *probe = channel->probe;
    const apr_sockaddr_t *source = ballast_proxy_conf(probe->local->server)->source_address;
    apr_status_t status =
        apr_socket_create(&channel->socket, address->family, SOCK_STREAM, 0, probe->pool);
    probe->inconclusive = APR_STATUS_IS_EMFILE(status) || APR_STATUS_IS_ENFILE(status);
    if (status != APR_SUCCESS) {
        return status;
    }
    if (source && source->family == address->family) {
        apr_sockaddr_t *copy = apr_pmemdup(probe->pool, source, sizeof *source);
        copy->pool = probe->pool;
        apr_socket_bind(channel->socket, copy);
    }
    status = publish(probe, channel->socket) ? allow_remaining_time(channel) : APR_TIMEUP;
    return status == APR_SUCCESS ? apr_socket_connect(channel->socket, address) : status;
}

static ballast_name_t name_of(const ballast_probe_t *probe)
{
    return (ballast_name_t){probe->local, probe->ref, &probe->member};
}

void ballast_probe_refresh_addresses(const ballast_probe_t *probe, bool failed)
{
    ballast_name_t name = name_of(probe);
    if (ballast_has_name(&probe->member) && failed) {
        ballast_addresses_doubt(&name);
    } else if (ballast_has_name(&probe->member)) {
        ballast_addresses_version(&name, true);
    }
}

/* The member's socket or host; or for a name, the addresses that requests use. */
static const apr_array_header_t *places_of(const ballast_probe_t *probe)
{
    const proxy_worker_shared *member = &probe->member;
    ballast_name_t name = name_of(probe);
    if (ballast_has_name(member)) {
        ballast_addresses_version(&name, false);
        return ballast_addresses(probe->pool, &name);
    }
    apr_array_header_t *places = apr_array_make(probe->pool, 1, sizeof(char *));
    APR_ARRAY_PUSH(places, const char *) =
        *member->uds_path ? member->uds_path : member->hostname_ex;
    return places;
}

static const char *open_channel(channel_t *channel)
{
    const ballast_probe_t *probe = channel->probe;
    const proxy_worker_shared *member = &probe->member;
    const apr_array_header_t *places = places_of(probe);
    const char *failure = "its name does not resolve";
    for (int i = 0; failure && i < places->nelts; i++) {
        apr_sockaddr_t *address;
        if (apr_sockaddr_info_get(&address, APR_ARRAY_IDX(places, i, const char *),
                                  *member->uds_path ? APR_UNIX : APR_UNSPEC, member->port, 0,
                                  probe->pool) == APR_SUCCESS) {
            apr_status_t status = connect_to(channel, address);
            failure = status == APR_SUCCESS
                          ? NULL
                          : apr_psprintf(probe->pool, "no connection: %pm", &status);
        }
    }
    return failure;
}

static bool bind_tls(channel_t *channel, server_rec *server)
{
    const ballast_probe_t *probe = channel->probe;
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
    ballast_set_tls_name(c, &probe->member);
    ap_run_pre_connection(c, channel->socket);
    channel->tls = c;
    channel->brigade = apr_brigade_create(probe->pool, buckets);
    return true;
}

/* A balancer of the main server is often used only by a virtual host, which alone has
 * SSLProxyEngine. */
static const char *start_tls(channel_t *channel)
{
    const apr_array_header_t *servers = channel->probe->local->servers;
    for (int i = 0; i < servers->nelts; i++) {
        if (bind_tls(channel, APR_ARRAY_IDX(servers, i, server_rec *))) {
            return NULL;
        }
    }
    return "it needs mod_ssl and SSLProxyEngine On";
}

static apr_status_t send_all(const channel_t *channel, const char *bytes, apr_size_t length)
{
    apr_status_t status = allow_remaining_time(channel);
    if (status == APR_SUCCESS && channel->tls) {
        apr_brigade_write(channel->brigade, NULL, NULL, bytes, length);
        return ap_fflush(channel->tls->output_filters, channel->brigade);
    }
    for (apr_size_t sent; status == APR_SUCCESS && length; bytes += sent, length -= sent) {
        sent = length;
        status = apr_socket_send(channel->socket, bytes, &sent);
    }
    return status;
}

static apr_status_t receive(const channel_t *channel, char *bytes, apr_size_t *length)
{
    apr_status_t status = allow_remaining_time(channel);
    if (status != APR_SUCCESS || !channel->tls) {
        return status == APR_SUCCESS ? apr_socket_recv(channel->socket, bytes, length) : status;
    }
    apr_brigade_cleanup(channel->brigade);
    status = ap_get_brigade(channel->tls->input_filters, channel->brigade, AP_MODE_READBYTES,
                            APR_BLOCK_READ, (apr_off_t)*length);
    status = status == APR_SUCCESS ? apr_brigade_flatten(channel->brigade, bytes, length) : status;
    return status == APR_SUCCESS && !*length ? APR_EOF : status;
}

static ballast_buffer_t compose(const ballast_probe_t *probe,
                                const ballast_probe_protocol_t *protocol)
{
    const char *authority = strstr(probe->member.name_ex, "://");
    authority = authority ? authority + strlen("://") : "localhost";
    apr_size_t length = strcspn(authority, "/");
    char *root = apr_pstrdup(probe->pool, authority + length);
    if (*root && root[strlen(root) - 1] == '/') {
        root[strlen(root) - 1] = '\0';
    }
    ballast_probe_question_t question = {
        probe->member.scheme, apr_pstrmemdup(probe->pool, authority, length), root, probe->target};
    ballast_buffer_t bytes;
    ballast_sink_t sink = ballast_sink_to_buffer(probe->pool, &bytes);
    protocol->ask(&sink, &question);
    return bytes;
}

static const char *converse(const channel_t *channel, const ballast_probe_protocol_t *protocol)
{
    apr_pool_t *pool = channel->probe->pool;
    ballast_buffer_t question = compose(channel->probe, protocol);
    apr_status_t status = send_all(channel, question.text, question.length);
    if (status != APR_SUCCESS && channel->tls && ballast_now() < channel->probe->deadline) {
        return "the TLS handshake failed";
    }
    char *reply = apr_palloc(pool, LONGEST_REPLY);
    apr_size_t filled = 0;
    int verdict = BALLAST_PROBE_NEEDS_MORE;
    while (status == APR_SUCCESS && verdict == BALLAST_PROBE_NEEDS_MORE && filled < LONGEST_REPLY) {
        apr_size_t length = LONGEST_REPLY - filled;
        if ((status = receive(channel, reply + filled, &length)) == APR_SUCCESS) {
            filled += length;
            verdict = protocol->read((const unsigned char *)reply, filled);
        }
    }
    if (verdict > 0) {
        return verdict < HTTP_BAD_REQUEST ? NULL : apr_psprintf(pool, "it answered %d", verdict);
    }
    return status == APR_SUCCESS
               ? apr_psprintf(pool, "its answer is not %s", channel->probe->member.scheme)
               : "it closed the connection";
}

const char *ballast_probe_run(ballast_probe_t *probe)
{
    const char *scheme = probe->member.scheme;
    const ballast_probe_protocol_t *protocol =
        *probe->target == '/' ? ballast_probe_protocol(scheme) : NULL;
    channel_t channel = {.probe = probe};
    const char *failure = open_channel(&channel);
    if (!failure && protocol &&
        (strcmp(scheme, "https") == 0 || strcmp(scheme, "wss") == 0 || strcmp(scheme, "h2") == 0)) {
        failure = start_tls(&channel);
    }
    if (!failure && protocol) {
        failure = converse(&channel, protocol);
    }
    publish(probe, NULL);
    if (channel.brigade) {
        apr_brigade_destroy(channel.brigade);
    }
    return failure;
}
