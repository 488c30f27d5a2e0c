#include "async/port.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>

#define OF_THE_QUEUE APR_UINT64_MAX
#define EVENT_BITS APR_UINT64_C(0xffffffff)

_Static_assert(POLLIN == EPOLLIN && POLLOUT == EPOLLOUT && POLLRDHUP == EPOLLRDHUP &&
                   POLLHUP == EPOLLHUP && POLLERR == EPOLLERR,
               "poll and epoll name their events alike");

/* A thread may still be handling an event when its descriptor has passed to another socket. So
 * both the event and the port have a generation, in their upper halves. */
typedef struct {
    _Atomic apr_uint64_t events;
    ballast_strand_t *_Atomic strand;
    atomic_int wanted;
} port_t;

static int set, port_count;
static port_t *ports;

bool ballast_ports_init(int limit)
{
    struct epoll_event event = {EPOLLIN | EPOLLET, {.u64 = OF_THE_QUEUE}};
    port_count = limit;
    return (ports = calloc((size_t)limit, sizeof *ports)) &&
           (set = epoll_create1(EPOLL_CLOEXEC)) >= 0 &&
           epoll_ctl(set, EPOLL_CTL_ADD, ballast_run_queue_signal(false), &event) == 0;
}

bool ballast_port_open(int fd)
{
    if (fd >= port_count) {
        errno = EMFILE;
        return false;
    }
    apr_uint64_t generation = (ports[fd].events | EVENT_BITS) + 1;
    ports[fd].wanted = 0;
    ports[fd].events = generation;
    struct epoll_event event = {EPOLLIN | EPOLLOUT | EPOLLRDHUP | EPOLLET,
                                {.u64 = generation | (apr_uint64_t)fd}};
    return epoll_ctl(set, EPOLL_CTL_ADD, fd, &event) == 0 ||
           (errno == EEXIST && epoll_ctl(set, EPOLL_CTL_MOD, fd, &event) == 0);
}

int ballast_port_take(int fd, ballast_strand_t *strand, int events)
{
    port_t *port = &ports[fd];
    int wanted = events | POLLERR | (events ? POLLHUP : 0) | (events & POLLIN ? POLLRDHUP : 0);
    port->strand = strand;
    port->wanted = wanted;
    apr_uint64_t taken = (apr_uint64_t)(events & (POLLIN | POLLOUT));
    int come = (int)(atomic_fetch_and(&port->events, ~taken) & (apr_uint64_t)wanted);
    if (come) {
        port->wanted = 0;
    }
    return come;
}

static void deliver(struct epoll_event event)
{
    port_t *port = &ports[event.data.u64 & EVENT_BITS];
    apr_uint64_t seen = port->events;
    do {
        if ((seen ^ event.data.u64) & ~EVENT_BITS) {
            return;
        }
    } while (!atomic_compare_exchange_weak(&port->events, &seen, seen | event.events));
    ballast_strand_t *strand = (apr_uint32_t)port->wanted & event.events ? port->strand : NULL;
    if (strand) {
        ballast_strand_wake(strand);
    }
}

int ballast_ports_await(struct epoll_event *events, int room, int timeout)
{
    return epoll_wait(set, events, room, timeout);
}

void ballast_ports_deliver(const struct epoll_event *events, int count)
{
    for (int i = 0; i < count; i++) {
        if (events[i].data.u64 != OF_THE_QUEUE) {
            deliver(events[i]);
        }
    }
}
