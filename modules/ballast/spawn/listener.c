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

#define PORT_TRIES 100
#define DEEPEST_LITTER 16
#define SOCKET_ENTRY (&BALLAST_SOCKET_NAME[1])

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

static address_t through(int fd, const char *name)
{
    address_t address = {.path.sun_family = AF_UNIX};
    apr_snprintf(address.path.sun_path, sizeof address.path.sun_path, "/proc/self/fd/%d%s", fd,
                 name);
    return address;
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

/* Binds the port for a moment, as a server would. Port 0 becomes one that is free. */
static bool try_port(apr_uint16_t *port)
{
    address_t address = loopback(*port);
    socklen_t size = sizeof address.port;
    int reuse = *port != 0;
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    bool is_free = fd >= 0 && setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &reuse, sizeof reuse) == 0 &&
                   bind(fd, &address.any, size) == 0 && getsockname(fd, &address.any, &size) == 0;
    *port = ntohs(address.port.sin_port);
    return finish(fd, is_free);
}

static bool is_promised(const ballast_yard_t *yard, apr_uint16_t port)
{
    for (apr_uint32_t i = 0; i < yard->used; i++) {
        if (yard->places[i].phase != BALLAST_VACANT && yard->places[i].port == port) {
            return true;
        }
    }
    return false;
}

/* The kernel takes a port for free until its process has come to bind it. */
static bool find_port(const ballast_yard_t *yard, apr_uint16_t *port)
{
    for (int i = 0; i < PORT_TRIES; i++) {
        *port = 0;
        if (!try_port(port)) {
            return false;
        }
        if (!is_promised(yard, *port)) {
            return true;
        }
    }
    errno = EADDRINUSE;
    return false;
}

bool ballast_listener_name(ballast_yard_t *yard, ballast_place_t *place,
                           const ballast_program_t *program, const char *prefix)
{
    if (program->handover == BALLAST_OWN_PORT) {
        bool found = find_port(yard, &place->port);
        apr_snprintf(place->url, sizeof place->url, "%s://127.0.0.1:%u", program->scheme,
                     place->port);
        return found;
    }
    place->directory_user = ballast_program_binds(program) ? program->user : geteuid();
    apr_snprintf(place->socket, sizeof place->socket, "%s%08x" BALLAST_SOCKET_NAME, prefix,
                 yard->serial++);
    apr_snprintf(place->url, sizeof place->url, "unix:%s|%s://localhost", place->socket,
                 program->scheme);
    return true;
}

static const char *directory_of(const ballast_place_t *place, char path[BALLAST_SOCKET_SIZE])
{
    apr_cpystrn(path, place->socket, strlen(place->socket) - strlen(BALLAST_SOCKET_NAME) + 1);
    return path;
}

/* Follows no link, and opens only what is of this type and belongs to `user`. */
static int open_owned(int directory, const char *name, mode_t type, uid_t user)
{
    struct stat info;
    int fd = openat(directory, name, O_NOFOLLOW | (type == S_IFDIR ? O_DIRECTORY : O_PATH));
    if (fd >= 0 &&
        (fstat(fd, &info) < 0 || (info.st_mode & S_IFMT) != type || info.st_uid != user)) {
        close(fd);
        errno = EADDRINUSE;
        return -1;
    }
    return fd;
}

static DIR *list(int directory)
{
    int fd = openat(directory, ".", O_DIRECTORY);
    DIR *entries = fd < 0 ? NULL : fdopendir(fd);
    if (!entries) {
        finish(fd, false);
    }
    return entries;
}

static const char *next_name(DIR *entries)
{
    const struct dirent *entry;
    do {
        entry = readdir(entries);
    } while (entry && (strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0));
    return entry ? entry->d_name : NULL;
}

static bool is_empty(int directory)
{
    DIR *entries = list(directory);
    if (!entries) {
        return false;
    }
    bool empty = !next_name(entries);
    closedir(entries);
    errno = EADDRINUSE;
    return empty;
}

static bool listen_in(int directory, const ballast_program_t *program, int *listener)
{
    address_t address = through(directory, BALLAST_SOCKET_NAME);
    int fd = socket(AF_UNIX, SOCK_STREAM, 0);
    if (fd >= 0 && bind(fd, &address.any, sizeof address.path) == 0 &&
        fchmodat(directory, SOCKET_ENTRY, 0600, 0) == 0 &&
        fchownat(directory, SOCKET_ENTRY, program->client_user, program->client_group, 0) == 0 &&
        listen(fd, SOMAXCONN) == 0) {
        *listener = fd;
        return true;
    }
    return finish(fd, false);
}

bool ballast_listener_open(const ballast_place_t *place, const ballast_program_t *program,
                           int *listener)
{
    char path[BALLAST_SOCKET_SIZE];
    if (place->port) {
        return try_port(&(apr_uint16_t){place->port});
    }
    ballast_listener_remove(place);
    if (mkdir(directory_of(place, path), 0700) < 0) {
        errno = errno == EEXIST ? EADDRINUSE : errno;
        return false;
    }

    /* Any empty directory of ours is as good as the new one, if it is still empty when nobody
     * else can write it. */
    int fd = open_owned(AT_FDCWD, path, S_IFDIR, geteuid());
    mode_t mode = place->directory_user == program->client_user ? 0700 : 0710;
    return finish(fd, fd >= 0 && is_empty(fd) && fchmod(fd, mode) == 0 && is_empty(fd) &&
                          fchown(fd, place->directory_user, program->client_group) == 0 &&
                          (ballast_program_binds(program) || listen_in(fd, program, listener)));
}

/* A connect waits while the backlog is full. */
static int knock_at(address_t address)
{
    struct timeval patience = {.tv_usec = 100000};
    socklen_t size = address.any.sa_family == AF_UNIX ? sizeof address.path : sizeof address.port;
    int fd = socket(address.any.sa_family, SOCK_STREAM, 0);
    if (fd >= 0 && setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience) == 0 &&
        connect(fd, &address.any, size) == 0 && shutdown(fd, SHUT_WR) == 0) {
        return fd;
    }
    finish(fd, false);
    return -1;
}

int ballast_listener_knock(const ballast_place_t *place, const ballast_program_t *program)
{
    char path[BALLAST_SOCKET_SIZE];
    if (place->port) {
        return knock_at(loopback(place->port));
    }
    uid_t user = ballast_program_binds(program) ? program->user : program->client_user;
    int directory = open_owned(AT_FDCWD, directory_of(place, path), S_IFDIR, place->directory_user);
    int entry = directory < 0 ? -1 : open_owned(directory, SOCKET_ENTRY, S_IFSOCK, user);
    address_t address = through(entry, "");

    /* Another user's socket is opened to httpd. Its directory keeps everyone else out. */
    bool is_open =
        entry >= 0 && (user == program->client_user || chmod(address.path.sun_path, 0666) == 0);
    int fd = is_open ? knock_at(address) : -1;
    finish(entry, false);
    finish(directory, false);
    return fd;
}

/* A program may leave files beside its socket. Root removes only those that `user` could, and from
 * a directory of its own only the socket. */
static void remove_directory(int parent, const char *name, uid_t user, int depth)
{
    int fd = depth > DEEPEST_LITTER ? -1 : open_owned(parent, name, S_IFDIR, user);
    if (fd >= 0) {
        unlinkat(fd, SOCKET_ENTRY, 0);
        DIR *entries = user ? list(fd) : NULL;
        for (const char *entry; entries && (entry = next_name(entries));) {
            if (unlinkat(fd, entry, 0) < 0) {
                remove_directory(fd, entry, user, depth + 1);
            }
        }
        if (entries) {
            closedir(entries);
        }
        close(fd);
    }
    unlinkat(parent, name, AT_REMOVEDIR);
}

void ballast_listener_remove(const ballast_place_t *place)
{
    char path[BALLAST_SOCKET_SIZE];
    if (*place->socket) {
        remove_directory(AT_FDCWD, directory_of(place, path), place->directory_user, 0);
    }
}
