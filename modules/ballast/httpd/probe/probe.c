#include "httpd/probe/probe.h"

#include "common/urls.h"
#include "httpd/mod_proxy/settings.h"
#include "httpd/probe/tls.h"

#include <errno.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

/* `probehost`; or else the member's name or host, with the port that is probed. */
static const char *authority_of(const ballast_probe_t *probe, const char *own)
{
    const ballast_member_settings_t *settings = &probe->settings;
    if (*settings->probehost) {
        return settings->probehost;
    }
    const char *port = strchr(own + (*own == '[' ? strcspn(own, "]") : 0), ':');
    port = port ? port : own + strlen(own);
    return apr_pstrcat(
        probe->pool,
        *probe->name ? probe->name : apr_pstrmemdup(probe->pool, own, (apr_size_t)(port - own)),
        settings->probeport ? apr_psprintf(probe->pool, ":%d", (int)settings->probeport) : port,
        NULL);
}

static ballast_probe_question_t question_of(const ballast_probe_t *probe)
{
    const ballast_member_settings_t *settings = &probe->settings;
    const char *authority = strstr(probe->member.name_ex, "://");
    authority = authority ? authority + strlen("://") : "localhost";
    apr_size_t length = strcspn(authority, "/");
    char *root = apr_pstrdup(probe->pool, authority + length);
    if (*root && root[strlen(root) - 1] == '/') {
        root[strlen(root) - 1] = '\0';
    }
    return (ballast_probe_question_t){
        ballast_probe_scheme(settings, probe->member.scheme),
        authority_of(probe, apr_pstrmemdup(probe->pool, authority, length)),
        root,
        settings->probe,
        settings->probestatus,
        settings->probedrain,
        settings->probebody};
}

void ballast_probe_init(ballast_probe_t *probe)
{
    probe->socket = -1;
    pthread_mutex_init(&probe->mutex, NULL);
    if (strcmp(probe->settings.probe, "tcp") != 0) {
        probe->question = question_of(probe);
        probe->dialog = ballast_dialog_create(probe->pool, &probe->question);
    }
}

static void fail(ballast_probe_t *probe, const char *why)
{
    probe->result = BALLAST_PROBE_FAILED;
    probe->why = why;
}

const char *ballast_probe_lateness(const ballast_probe_t *probe)
{
    return probe->connected && probe->dialog ? ballast_dialog_lateness(probe->dialog)
                                             : "it did not accept a connection in time";
}

/* Closes the old socket. False if the probe has been interrupted. */
static bool replace_socket(ballast_probe_t *probe, int socket)
{
    pthread_mutex_lock(&probe->mutex);
    if (probe->socket >= 0) {
        close(probe->socket);
    }
    probe->socket = socket;
    bool wanted = !probe->interrupted;
    pthread_mutex_unlock(&probe->mutex);
    return wanted;
}

void ballast_probe_destroy(ballast_probe_t *probe)
{
    replace_socket(probe, -1);
    pthread_mutex_destroy(&probe->mutex);
}

void ballast_probe_interrupt(ballast_probe_t *probe)
{
    pthread_mutex_lock(&probe->mutex);
    probe->interrupted = true;
    if (probe->socket >= 0) {
        shutdown(probe->socket, SHUT_RDWR);
    }
    pthread_mutex_unlock(&probe->mutex);
}

ballast_name_t ballast_probe_name(const ballast_probe_t *probe)
{
    return (ballast_name_t){probe->local, probe->ref, &probe->member};
}

static bool uses_tls(const ballast_probe_t *probe)
{
    return probe->dialog && ballast_scheme_has_tls(probe->question.scheme);
}

static bool uses_socket_file(const ballast_probe_t *probe)
{
    return *probe->member.uds_path && !probe->settings.probeport;
}

bool ballast_probe_blocks(const ballast_probe_t *probe)
{
    ballast_name_t name = ballast_probe_name(probe);
    return uses_tls(probe) || (ballast_has_name(&probe->member) && !ballast_has_addresses(&name));
}

/* The member's socket or host; or for a name, the addresses that requests use. */
static const apr_array_header_t *places_of(const ballast_probe_t *probe)
{
    const proxy_worker_shared *member = &probe->member;
    ballast_name_t name = ballast_probe_name(probe);
    if (ballast_has_name(member)) {
        ballast_addresses_version(&name, false);
        return ballast_addresses(probe->pool, &name);
    }
    apr_array_header_t *places = apr_array_make(probe->pool, 1, sizeof(char *));
    const char *host = *member->uds_path ? "127.0.0.1" : member->hostname_ex;
    APR_ARRAY_PUSH(places, const char *) = uses_socket_file(probe) ? member->uds_path : host;
    return places;
}

/* Returns 0 or an errno, which is EINPROGRESS while the connection is being made. */
static int connect_to(ballast_probe_t *probe, const apr_sockaddr_t *address)
{
    const apr_sockaddr_t *source = ballast_proxy_conf(probe->local->server)->source_address;
    int made = socket(address->family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (made < 0) {
        probe->inconclusive = errno == EMFILE || errno == ENFILE;
        return errno;
    }
    if (!replace_socket(probe, made)) {
        return ETIMEDOUT;
    }
    if (source && source->family == address->family &&
        bind(made, (const struct sockaddr *)&source->sa, source->salen) < 0) {
        return errno;
    }
    return connect(made, (const struct sockaddr *)&address->sa, address->salen) < 0 ? errno : 0;
}

static void note_connect(ballast_probe_t *probe, apr_status_t error)
{
    probe->connected = !error;
    probe->result = BALLAST_PROBE_PASSED;
    if (error && probe->settings.probeport) {
        fail(probe, apr_psprintf(probe->pool, "no connection to port %d: %pm",
                                 (int)probe->settings.probeport, &error));
    } else if (error) {
        fail(probe, apr_psprintf(probe->pool, "no connection: %pm", &error));
    }
}

/* Tries the places in turn. Returns true while it waits for one. */
static bool advance_connect(ballast_probe_t *probe)
{
    apr_port_t port =
        probe->settings.probeport ? (apr_port_t)probe->settings.probeport : probe->member.port;
    if (probe->places) {
        int error = 0;
        getsockopt(probe->socket, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof error});
        note_connect(probe, error);
    } else {
        probe->places = places_of(probe);
        fail(probe, "its name does not resolve");
    }
    while (!probe->connected && probe->next_place < probe->places->nelts) {
        apr_sockaddr_t *address;
        const char *place = APR_ARRAY_IDX(probe->places, probe->next_place++, const char *);

        /* Without a family, the C library would ask the kernel for all its interfaces each time. */
        int family = uses_socket_file(probe) ? APR_UNIX : strchr(place, ':') ? APR_INET6 : APR_INET;
        if (apr_sockaddr_info_get(&address, place, family, port, 0, probe->pool) != APR_SUCCESS) {
            continue;
        }
        int error = connect_to(probe, address);
        if (error == EINPROGRESS) {
            return true;
        }
        note_connect(probe, error);
    }
    return false;
}

/* Returns true while there is more than the socket takes. A failure shows in the next read. */
static bool advance_send(const ballast_probe_t *probe)
{
    ballast_buffer_t *output = ballast_dialog_output(probe->dialog);
    ssize_t sent = send(probe->socket, output->text, output->length, MSG_NOSIGNAL);
    if (sent < 0 && errno != EAGAIN) {
        output->length = 0;
    } else if (sent > 0) {
        output->length -= (apr_size_t)sent;
        memmove(output->text, output->text + sent, output->length);
    }
    return output->length != 0;
}

static int advance_dialog(ballast_probe_t *probe)
{
    if (ballast_dialog_output(probe->dialog)->length) {
        return advance_send(probe) ? POLLOUT : POLLIN;
    }
    char bytes[HUGE_STRING_LEN];
    ssize_t length = recv(probe->socket, bytes, sizeof bytes, 0);
    if (length < 0 && errno == EAGAIN) {
        return POLLIN;
    }
    probe->result =
        ballast_dialog_read(probe->dialog, bytes, length > 0 ? (apr_size_t)length : 0, &probe->why);
    if (probe->result == BALLAST_PROBE_PENDING) {
        return ballast_dialog_output(probe->dialog)->length ? POLLOUT : POLLIN;
    }
    return 0;
}

int ballast_probe_advance(ballast_probe_t *probe)
{
    if (!probe->connected && advance_connect(probe)) {
        return POLLOUT;
    }
    return probe->connected && probe->dialog && !uses_tls(probe) ? advance_dialog(probe) : 0;
}

void ballast_probe_run(ballast_probe_t *probe)
{
    for (int wanted; (wanted = ballast_probe_advance(probe));) {
        apr_interval_time_t left = probe->deadline - ballast_now();
        struct pollfd ready = {probe->socket, (short)wanted, 0};
        if (left <= 0 || poll(&ready, 1, (int)apr_time_as_msec(left) + 1) != 1) {
            fail(probe, ballast_probe_lateness(probe));
            return;
        }
    }
    if (probe->connected && uses_tls(probe)) {
        ballast_tls_probe_t tls = {probe->pool, probe->local, &probe->question, probe->socket,
                                   probe->deadline};
        probe->result = ballast_tls_converse(&tls, probe->dialog, &probe->why);
    }
}
