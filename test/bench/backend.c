/* Members with a known capacity, which spend time on a request but next to no CPU.
 *
 *   backend ADDRESS SEED LIFETIME PORT:SLOTS:SHAPE:MS[:AT:CHANGE]...
 *
 * SHAPE is fixed or exponential, or one of two that are exponential too: with stalling, 2% of
 * attempts take 200 ms more; with pausing, each second another member stops wholly for 300 ms.
 *
 * A member serves SLOTS requests at once, and the rest wait in order of arrival. AT seconds after
 * the first request to any member, it makes its CHANGE: a time such as 100ms, or 503, reset, hang
 * or close. In a URL, cost=N multiplies the service time and id=N chooses the random draw, which
 * is another each time that id comes again. Requests have no body and are not pipelined. /socket
 * gets a 101 and /events an event stream, both of which then stay silent. /poll gets no answer, and
 * /large gets a megabyte.
 *
 * It prints "ready" once it listens. When its input ends, or after LIFETIME seconds, it prints what
 * each member saw as JSON.
 */
#include "common.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

enum { MOST_FDS = 65536, HEAD_SIZE = 1024, LARGE_SIZE = 1 << 20 };

typedef enum { SERVES, ANSWERS_503, RESETS, HANGS, CLOSED } conduct_t;

typedef enum { FIXED, EXPONENTIAL, STALLING, PAUSING, SHAPES } shape_t;

#define STALL_SHARE 0.02
#define STALL 0.2
#define PAUSE 0.3
#define MOST_IDS (1 << 24)

typedef struct job {
    struct job *next;
    struct member *member;
    int fd;
    uint64_t serial;
    double size; /* in units of the member's mean service time */
    double stall, arrived, ends;
} job_t;

typedef struct member {
    int free_slots;
    shape_t shape;
    double mean, next_mean;
    conduct_t conduct, next_conduct;
    double changes_after;
    job_t *first_waiting, *last_waiting;
    long requests, connections;
} member_t;

typedef struct {
    member_t *member; /* NULL while the descriptor is unused */
    uint64_t serial;  /* tells a job that its descriptor now means another connection */
    char *head;       /* NULL for a listener */
    size_t length;
} endpoint_t;

static const char OK[] = "HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\n"
                         "Content-Length: 3\r\n\r\nok\n";
static const char UNAVAILABLE[] = "HTTP/1.1 503 Service Unavailable\r\nContent-Length: 0\r\n\r\n";

static const char UPGRADED[] = "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\n"
                               "Upgrade: websocket\r\n"
                               "Sec-WebSocket-Accept: ICX+Yqv66kxgM0FcWaLWlFLwTAI=\r\n\r\n";
static const char EVENTS[] = "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n"
                             "Transfer-Encoding: chunked\r\n\r\n3\r\n:\n\n\r\n";

static endpoint_t endpoints[MOST_FDS];
static member_t *members;
static int member_count;
static job_t *in_service, *last_in_service; /* the first to end comes first */
static uint64_t seed, serials, requests;
static double began, next_change = INFINITY;
static bool input_ended;

static void adopt(int fd, member_t *member, char *head)
{
    if (fd >= MOST_FDS) {
        errno = EMFILE;
        die("backend");
    }
    endpoints[fd] = (endpoint_t){.member = member, .serial = ++serials, .head = head};
    loop_watch(fd, EPOLLIN);
}

static void drop(int fd)
{
    free(endpoints[fd].head);
    endpoints[fd] = (endpoint_t){0};
    close(fd);
}

static void reset(int fd)
{
    struct linger abrupt = {.l_onoff = 1};
    setsockopt(fd, SOL_SOCKET, SO_LINGER, &abrupt, sizeof abrupt);
    drop(fd);
}

static void answer(int fd, const char *text)
{
    size_t length = strlen(text);
    if (send(fd, text, length, MSG_NOSIGNAL) != (ssize_t)length) {
        drop(fd);
    }
}

/* When work that begins at `time` ends. */
static double end_of(const member_t *member, double time, double work)
{
    for (long second = member - members; member->shape == PAUSING; second += member_count) {
        double pause = began + (double)second;
        if (pause >= time + work) {
            break;
        }
        if (pause + PAUSE > time) {
            work -= fmax(0, pause - time);
            time = pause + PAUSE;
        }
    }
    return time + work;
}

static void start_job(job_t *job, double time)
{
    job->member->free_slots--;
    job->ends = end_of(job->member, time, job->size * job->member->mean + job->stall);
    job_t **place =
        in_service && last_in_service->ends <= job->ends ? &last_in_service->next : &in_service;
    while (*place && (*place)->ends <= job->ends) {
        place = &(*place)->next;
    }
    job->next = *place;
    *place = job;
    last_in_service = job->next ? last_in_service : job;
}

static void end_job(job_t *job)
{
    member_t *member = job->member;
    if (endpoints[job->fd].serial == job->serial) {
        answer(job->fd, OK);
    }
    member->free_slots++;
    job_t *waiting = member->first_waiting;
    if (waiting) {
        member->first_waiting = waiting->next;
        /* From when the slot was due to be free, so that waking late costs no capacity. */
        start_job(waiting, fmax(job->ends, waiting->arrived));
    }
    free(job);
}

static void end_due_jobs(void)
{
    while (in_service && in_service->ends <= now()) {
        job_t *job = in_service;
        in_service = job->next;
        end_job(job);
    }
}

static double parameter(const char *line, const char *key, double otherwise)
{
    const char *found = strstr(line, key);
    double value = found ? strtod(found + strlen(key), NULL) : otherwise;
    return value >= 0 && value < 1e15 ? value : otherwise;
}

static void draw_job(job_t *job, char *head)
{
    static unsigned char times_seen[MOST_IDS];
    head[strcspn(head, "\r")] = '\0';
    uint64_t id = (uint64_t)parameter(head, "id=", (double)requests);
    id += (uint64_t)times_seen[id % MOST_IDS]++ << 32;
    shape_t shape = job->member->shape;
    job->size =
        (shape == FIXED ? 1 : exponential(seed, STREAM_SERVICE, id)) * parameter(head, "cost=", 1);
    job->stall = shape == STALLING && uniform(seed, STREAM_STALL, id) < STALL_SHARE ? STALL : 0;
}

static void admit(int fd)
{
    member_t *member = endpoints[fd].member;
    job_t *job = zeroed(1, sizeof *job);
    *job = (job_t){.member = member, .fd = fd, .serial = endpoints[fd].serial, .arrived = now()};
    draw_job(job, endpoints[fd].head);
    if (member->free_slots > 0) {
        start_job(job, job->arrived);
        return;
    }
    *(member->first_waiting ? &member->last_waiting->next : &member->first_waiting) = job;
    member->last_waiting = job;
}

/* It blocks, which is brief, as a proxy under test reads on. */
static void answer_at_length(int fd)
{
    static char text[LARGE_SIZE + HEAD_SIZE];
    if (!*text) {
        int head = sprintf(text, "HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n", LARGE_SIZE);
        memset(text + head, 'x', LARGE_SIZE);
    }
    fcntl(fd, F_SETFL, 0);
    answer(fd, text);
    fcntl(fd, F_SETFL, O_NONBLOCK);
}

static bool serve_by_path(int fd)
{
    const char *path = endpoints[fd].head + strlen("GET ");
    if (strncmp(path, "/socket", strlen("/socket")) == 0) {
        answer(fd, UPGRADED);
    } else if (strncmp(path, "/events", strlen("/events")) == 0) {
        answer(fd, EVENTS);
    } else if (strncmp(path, "/large", strlen("/large")) == 0) {
        answer_at_length(fd);
    } else {
        return strncmp(path, "/poll", strlen("/poll")) == 0;
    }
    return true;
}

static void take_request(int fd)
{
    member_t *member = endpoints[fd].member;
    member->requests++;
    if (serve_by_path(fd)) {
        return;
    }
    if (requests++ == 0) {
        began = next_change = now();
    }
    if (member->conduct == ANSWERS_503) {
        answer(fd, UNAVAILABLE);
    } else if (member->conduct == RESETS) {
        reset(fd);
    } else if (member->conduct == SERVES && member->mean == 0) {
        answer(fd, OK);
    } else if (member->conduct == SERVES) {
        admit(fd);
    }
}

static void receive(int fd)
{
    endpoint_t *from = &endpoints[fd];
    ssize_t got = recv(fd, from->head + from->length, HEAD_SIZE - 1 - from->length, 0);
    if (got <= 0) {
        if (got == 0 || errno != EAGAIN) {
            drop(fd);
        }
        return;
    }
    from->length += (size_t)got;
    from->head[from->length] = '\0';
    if (strstr(from->head, "\r\n\r\n")) {
        from->length = 0;
        take_request(fd);
    }
}

static void accept_one(int listener)
{
    int fd = accept4(listener, NULL, NULL, SOCK_NONBLOCK);
    if (fd >= 0) {
        endpoints[listener].member->connections++;
        adopt(fd, endpoints[listener].member, zeroed(HEAD_SIZE, 1));
    } else if (errno != EAGAIN && errno != ECONNABORTED) {
        die("accept");
    }
}

static void ready(int fd)
{
    if (fd == STDIN_FILENO) {
        input_ended = true;
    } else if (endpoints[fd].head) {
        receive(fd);
    } else if (endpoints[fd].member) {
        accept_one(fd);
    }
}

static void change(member_t *member)
{
    member->mean = member->next_mean;
    member->conduct = member->next_conduct;
    member->changes_after = INFINITY;
    for (int fd = 0; member->conduct == CLOSED && fd < MOST_FDS; fd++) {
        if (endpoints[fd].member == member) {
            drop(fd);
        }
    }
}

static void make_due_changes(void)
{
    double time = now();
    if (time < next_change) {
        return;
    }
    next_change = INFINITY;
    for (int i = 0; i < member_count; i++) {
        if (began + members[i].changes_after <= time) {
            change(&members[i]);
        }
        next_change = fmin(next_change, began + members[i].changes_after);
    }
}

static void listen_on(struct sockaddr_in address, member_t *member)
{
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);
    int on = 1;
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) != 0 ||
        bind(fd, (struct sockaddr *)&address, sizeof address) != 0 || listen(fd, SOMAXCONN) != 0) {
        die("listen");
    }
    adopt(fd, member, NULL);
}

/* A new service time ends in "ms", which tells 503 ms from the status. */
static void parse_change(member_t *member, char *text)
{
    static const char *const words[] = {
        [ANSWERS_503] = "503", [RESETS] = "reset", [HANGS] = "hang", [CLOSED] = "close"};
    member->next_mean = member->mean;
    for (conduct_t conduct = ANSWERS_503; text && conduct <= CLOSED; conduct++) {
        if (strcmp(text, words[conduct]) == 0) {
            member->next_conduct = conduct;
            return;
        }
    }
    char *unit = text ? strstr(text, "ms") : NULL;
    if (!unit) {
        refuse(text, "a time in ms, 503, reset, hang or close");
    }
    *unit = '\0';
    member->next_mean = number(text, 0, 6e4) / 1e3;
}

static void parse_member(member_t *member, const char *address, char *text)
{
    listen_on(loopback(address, strsep(&text, ":")), member);
    member->free_slots = (int)number(strsep(&text, ":"), 1, 1e5);
    const char *shape = strsep(&text, ":");
    static const char *const shapes[SHAPES] = {"fixed", "exponential", "stalling", "pausing"};
    while (member->shape < SHAPES && (!shape || strcmp(shape, shapes[member->shape]) != 0)) {
        member->shape++;
    }
    if (member->shape == SHAPES) {
        refuse(shape, "fixed, exponential, stalling or pausing");
    }
    member->mean = number(strsep(&text, ":"), 0, 6e4) / 1e3;
    member->changes_after = INFINITY;
    if (text) {
        member->changes_after = number(strsep(&text, ":"), 0, 3600);
        parse_change(member, text);
    }
}

static void report(void)
{
    for (int i = 0; i < member_count; i++) {
        printf("%s{\"requests\": %ld, \"connections\": %ld}", i ? ", " : "[", members[i].requests,
               members[i].connections);
    }
    puts("]");
}

int main(int argc, char **argv)
{
    if (argc < 5) {
        fputs("usage: backend ADDRESS SEED LIFETIME PORT:SLOTS:SHAPE:MS[:AT:CHANGE]...\n", stderr);
        return 2;
    }
    seed = (uint64_t)number(argv[2], 0, 1e15);
    double end = now() + number(argv[3], 0, 3600);
    loop_open();
    loop_watch(STDIN_FILENO, EPOLLIN);
    member_count = argc - 4;
    members = zeroed((size_t)member_count, sizeof *members);
    for (int i = 0; i < member_count; i++) {
        parse_member(&members[i], argv[1], argv[4 + i]);
    }
    puts("ready");
    fflush(stdout);
    while (!input_ended && now() < end) {
        loop_turn(fmin(fmin(end, next_change), in_service ? in_service->ends : end), ready);
        make_due_changes();
        end_due_jobs();
    }
    report();
    return 0;
}
