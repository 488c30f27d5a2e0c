/* For LD_PRELOAD: a resolver and a disk that misbehave as files in the directory $FAULTS say.
 *
 *   NAME.test       the addresses of that name, one to a line; without the file, the lookup fails
 *   lookups         gets a byte for each lookup of such a name
 *   stall-lookup    while it exists, such lookups wait
 *   resolv.conf     stands for /etc/resolv.conf
 *   dns-port        has the port that stands for 53
 *   stall-fsync     while it exists, fsync waits
 *   fail-fsync-dir  while it exists, fsync fails on a directory
 *
 * A call that waits makes the file `waiting`. No name under .test reaches a real resolver.
 */
#include <arpa/inet.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define PATH(name) path_of((char[512]){0}, name)

static const char *path_of(char *buffer, const char *name)
{
    snprintf(buffer, 512, "%s/%s", getenv("FAULTS"), name);
    return buffer;
}

static void mark(const char *name)
{
    int file = open(PATH(name), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0666);
    if (file >= 0) {
        fchmod(file, 0666);
        dprintf(file, ".");
        close(file);
    }
}

static void stall_while(const char *name)
{
    if (access(PATH(name), F_OK) == 0) {
        mark("waiting");
    }
    for (int i = 0; i < 6000 && access(PATH(name), F_OK) == 0; i++) {
        usleep(10000);
    }
}

int getaddrinfo(const char *name, const char *service, const struct addrinfo *hints,
                struct addrinfo **found)
{
    __typeof__(getaddrinfo) *real = dlsym(RTLD_NEXT, "getaddrinfo");
    const char *dot = name ? strrchr(name, '.') : NULL;
    if (!dot || strcmp(dot, ".test") != 0) {
        return real(name, service, hints, found);
    }
    mark("lookups");
    stall_while("stall-lookup");
    FILE *file = fopen(PATH(name), "re");
    struct addrinfo **end = found;
    struct addrinfo numeric = {.ai_flags = AI_NUMERICHOST, .ai_socktype = SOCK_STREAM};
    char address[64];
    while (file && fscanf(file, "%63s", address) == 1 &&
           real(address, service, &numeric, end) == 0) {
        end = &(*end)->ai_next;
    }
    if (file) {
        fclose(file);
    }
    return end == found ? EAI_AGAIN : 0;
}

FILE *fopen(const char *path, const char *mode)
{
    __typeof__(fopen) *real = dlsym(RTLD_NEXT, "fopen");
    return real(strcmp(path, "/etc/resolv.conf") == 0 ? PATH("resolv.conf") : path, mode);
}

int connect(int socket, __CONST_SOCKADDR_ARG address, socklen_t length)
{
    __typeof__(connect) *real = dlsym(RTLD_NEXT, "connect");
    const struct sockaddr_in *given = address.__sockaddr_in__;
    if (given->sin_family != AF_INET || given->sin_port != htons(53)) {
        return real(socket, address, length);
    }
    char port[8] = "";
    int file = open(PATH("dns-port"), O_RDONLY | O_CLOEXEC);
    ssize_t count = read(file, port, sizeof port - 1);
    close(file);
    struct sockaddr_in instead = *given;
    instead.sin_port = htons((uint16_t)strtol(port, NULL, 10));
    return count > 0 ? real(socket, (struct sockaddr *)&instead, length) : -1;
}

int fsync(int file)
{
    __typeof__(fsync) *real = dlsym(RTLD_NEXT, "fsync");
    struct stat info;
    stall_while("stall-fsync");
    if (access(PATH("fail-fsync-dir"), F_OK) == 0 && fstat(file, &info) == 0 &&
        S_ISDIR(info.st_mode)) {
        errno = EIO;
        return -1;
    }
    return real(file);
}
