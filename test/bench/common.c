#include "common.h"

#include <arpa/inet.h>
#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/timerfd.h>
#include <time.h>

enum { BATCH = 256 };

static int poller, timer;
static double armed;

void die(const char *what)
{
    perror(what);
    exit(1);
}

void refuse(const char *text, const char *wanted)
{
    fprintf(stderr, "\"%s\" is not %s\n", text ? text : "", wanted);
    exit(2);
}

void *zeroed(size_t count, size_t size)
{
    void *memory = calloc(count ? count : 1, size);
    if (!memory) {
        die("calloc");
    }
    return memory;
}

double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

/* The mixing step of the SplitMix64 algorithm. */
static uint64_t mix(uint64_t bits)
{
    bits += 0x9e3779b97f4a7c15U;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9U;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111ebU;
    return bits ^ bits >> 31;
}

double uniform(uint64_t seed, stream_t stream, uint64_t index)
{
    return (double)(mix(mix(mix(seed) + stream) + index) >> 11) * 0x1p-53;
}

double exponential(uint64_t seed, stream_t stream, uint64_t index)
{
    return -log1p(-uniform(seed, stream, index));
}

double number(const char *text, double least, double most)
{
    char *end = NULL;
    double value = text ? strtod(text, &end) : NAN;
    if (!end || end == text || *end || !(value >= least && value <= most)) {
        char wanted[64];
        snprintf(wanted, sizeof wanted, "a number from %g to %g", least, most);
        refuse(text, wanted);
    }
    return value;
}

struct sockaddr_in loopback(const char *address, const char *port)
{
    struct sockaddr_in result = {.sin_family = AF_INET};
    result.sin_port = htons((uint16_t)number(port, 1, 65535));
    if (inet_pton(AF_INET, address, &result.sin_addr) != 1 ||
        ntohl(result.sin_addr.s_addr) >> 24 != IN_LOOPBACKNET) {
        refuse(address, "a loopback address");
    }
    return result;
}

void loop_open(void)
{
    poller = epoll_create1(0);
    /* epoll's own timeout counts whole milliseconds, which would show in a 10 ms service time. */
    timer = timerfd_create(CLOCK_MONOTONIC, 0);
    if (poller < 0 || timer < 0) {
        die("opening the event loop");
    }
    loop_watch(timer, EPOLLIN);
}

void loop_watch(int fd, uint32_t events)
{
    struct epoll_event event = {.events = events, .data.fd = fd};
    if (epoll_ctl(poller, EPOLL_CTL_ADD, fd, &event) != 0 &&
        (errno != EEXIST || epoll_ctl(poller, EPOLL_CTL_MOD, fd, &event) != 0)) {
        die("epoll_ctl");
    }
}

static void arm(double deadline)
{
    struct itimerspec setting = {.it_value.tv_sec = (time_t)deadline};
    setting.it_value.tv_nsec = (long)((deadline - floor(deadline)) * 1e9);
    if (timerfd_settime(timer, TFD_TIMER_ABSTIME, &setting, NULL) != 0) {
        die("timerfd_settime");
    }
    armed = deadline;
}

void loop_turn(double deadline, void (*ready)(int fd))
{
    if (deadline != armed) {
        arm(deadline);
    }
    struct epoll_event events[BATCH];
    int count = epoll_wait(poller, events, BATCH, -1);
    if (count < 0 && errno != EINTR) {
        die("epoll_wait");
    }
    for (int i = 0; i < count; i++) {
        if (events[i].data.fd != timer) {
            ready(events[i].data.fd);
        }
    }
}
