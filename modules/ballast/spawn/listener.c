#include "spawn/listener.h"

#include "core/text.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

typedef union {
    struct sockaddr any;
    struct sockaddr_in port;
    struct sockaddr_un path;
} address_t;

static address_t loopback(apr_uint16_t port)
{
    return (address_t){.port = {.sin_family = AF_INET,
                                .sin_port = htons(port),
                                .sin_addr.s_addr = htonl(INADDR_LOOPBACK)}};
}

static address_t address_of(const ballast_place_t *place)
{
    address_t address = {.path.sun_family = AF_UNIX};
    BALLAST_COPY(address.path.sun_path, place->socket);
    return place->port ? loopback(place->port) : address;
}

/* Closes the descriptor without losing the errno of what went before. */
static bool finish(int fd, bool result)
{
    int error = errno;
    if (fd >= 0) {
        close(fd);
    }
    errno = error;
    return result;
}

static bool find_port(apr_uint16_t *port)
{
    address_t address = loopback(0);
    socklen_t size = sizeof address.port;
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    bool found =
        fd >= 0 && bind(fd, &address.any, size) == 0 && getsockname(fd, &address.any, &size) == 0;
    *port = ntohs(address.port.sin_port);
    return finish(fd, found);
}

bool ballast_listener_name(ballast_place_t *place, const ballast_program_t *program,
                           const char *prefix, apr_uint32_t serial)
{
    if (program->handover == BALLAST_OWN_PORT) {
        bool found = find_port(&place->port);
        apr_snprintf(place->url, sizeof place->url, "%s://127.0.0.1:%u", program->scheme,
                     place->port);
        return found;
    }
    apr_snprintf(place->socket, sizeof place->socket, "%s%08x" BALLAST_SOCKET_NAME, prefix, serial);
    apr_snprintf(place->url, sizeof place->url, "unix:%s|%s://localhost", place->socket,
                 program->scheme);
    return true;
}

static const char *directory_of(const ballast_place_t *place, char path[BALLAST_SOCKET_SIZE])
{
    apr_cpystrn(path, place->socket, strlen(place->socket) - strlen(BALLAST_SOCKET_NAME) + 1);
    return path;
}

static int listen_at(const ballast_place_t *place, const ballast_program_t *program)
{
    address_t address = address_of(place);
    int fd = socket(AF_UNIX, SOCK_STREAM, 0);
    if (fd >= 0 && bind(fd, &address.any, sizeof address.path) == 0 &&
        chmod(place->socket, 0600) == 0 &&
        lchown(place->socket, program->client_user, program->client_group) == 0 &&
        listen(fd, SOMAXCONN) == 0) {
        return fd;
    }
    finish(fd, false);
    return -1;
}

/* The directory changes hands last, so that nobody can swap what root is working on. */
bool ballast_listener_open(const ballast_place_t *place, const ballast_program_t *program,
                           int *listener)
{
    char path[BALLAST_SOCKET_SIZE];
    if (place->port) {
        return true;
    }
    ballast_listener_remove(place);
    if (mkdir(directory_of(place, path), 0700) < 0) {
        return false;
    }
    if (!ballast_program_binds(program)) {
        return (*listener = listen_at(place, program)) >= 0 &&
               lchown(path, program->client_user, program->client_group) == 0;
    }
    return chmod(path, program->user == program->client_user ? 0700 : 0710) == 0 &&
           lchown(path, program->user, program->client_group) == 0;
}

/* The process owns the directory and could have put a link there, so the path is resolved once, and
 * only a socket of its own is touched. */
static bool open_to_httpd(const ballast_place_t *place, const ballast_program_t *program)
{
    char pinned[32];
    struct stat info;
    int fd = open(place->socket, O_PATH | O_NOFOLLOW);
    apr_snprintf(pinned, sizeof pinned, "/proc/self/fd/%d", fd);
    return finish(fd, fd >= 0 && fstat(fd, &info) == 0 && S_ISSOCK(info.st_mode) &&
                          info.st_uid == program->user &&
                          (program->user == program->client_user || chmod(pinned, 0666) == 0));
}

int ballast_listener_knock(const ballast_place_t *place, const ballast_program_t *program)
{
    if (program->handover == BALLAST_OWN_SOCKET && !open_to_httpd(place, program)) {
        return -1;
    }

    /* Over loopback a connect ends at once. One to a unix socket waits while the backlog is full.
     */
    address_t address = address_of(place);
    int fd = socket(address.any.sa_family, SOCK_STREAM | (place->port ? 0 : SOCK_NONBLOCK), 0);
    if (fd >= 0 &&
        connect(fd, &address.any, place->port ? sizeof address.port : sizeof address.path) == 0 &&
        shutdown(fd, SHUT_WR) == 0) {
        return fd;
    }
    finish(fd, false);
    return -1;
}

/* A program may leave a lock file beside its socket. */
void ballast_listener_remove(const ballast_place_t *place)
{
    char path[BALLAST_SOCKET_SIZE];
    if (!*place->socket) {
        return;
    }
    int fd = open(directory_of(place, path), O_RDONLY | O_DIRECTORY | O_NOFOLLOW);
    DIR *directory = fd < 0 ? NULL : fdopendir(fd);
    if (!directory) {
        finish(fd, false);
        return;
    }
    for (const struct dirent *entry; (entry = readdir(directory));) {
        unlinkat(fd, entry->d_name, 0);
    }
    closedir(directory);
    rmdir(path);
}
