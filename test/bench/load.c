/* An open-loop load: requests fall due as a Poisson process, whatever the server does.
 *
 *   load ADDRESS PORT SEED RATE WARMUP SECONDS PATIENCE CONNECTIONS DEAR_SHARE DEAR_COST
 *
 * Latency runs from when a request was due, so a wait for one of the CONNECTIONS, or for this
 * program, counts too. It covers the good answers to requests due in the SECONDS after WARMUP.
 * Failures cover the whole run: anything but a complete 200, PATIENCE seconds after the last
 * request was due. Nothing is sent twice. The result is one JSON object.
 */
#include "common.h"

#include <errno.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

enum { MOST_FDS = 16384, MOST_CONNECTIONS = 16000, MOST_REQUESTS = 10000000, ANSWER_SIZE = 4096 };

typedef enum { UNANSWERED, BAD_STATUS, BROKEN, GOOD } outcome_t;

typedef struct {
    double due, taken, ended;
    outcome_t outcome;
} request_t;

typedef struct {
    request_t *request; /* NULL while idle */
    bool connecting;
    char *answer; /* NULL while the descriptor is unused */
    size_t length;
} connection_t;

static struct {
    const char *host;
    struct sockaddr_in address;
    uint64_t seed;
    double rate, warmup, seconds, patience, dear_share, dear_cost;
    int connections;
} plan;

static request_t *requests;
static size_t request_count, taken_count, ended_count;
static connection_t connections[MOST_FDS];
static int idle[MOST_FDS], idle_count, open_count, most_open;
static bool ran_out;

static void end_request(connection_t *connection, outcome_t outcome)
{
    connection->request->outcome = outcome;
    connection->request->ended = now();
    connection->request = NULL;
    connection->length = 0;
    ended_count++;
}

static void drop(int fd)
{
    if (connections[fd].request) {
        end_request(&connections[fd], BROKEN);
    }
    for (int i = 0; i < idle_count; i++) {
        if (idle[i] == fd) {
            idle[i] = idle[--idle_count];
        }
    }
    free(connections[fd].answer);
    connections[fd] = (connection_t){0};
    close(fd);
    open_count--;
}

static void send_request(int fd)
{
    size_t id = (size_t)(connections[fd].request - requests);
    double cost = uniform(plan.seed, STREAM_DEAR, id) < plan.dear_share ? plan.dear_cost : 1;
    char text[160];
    int length = snprintf(text, sizeof text, "GET /?id=%zu&cost=%g HTTP/1.1\r\nHost: %s\r\n\r\n",
                          id, cost, plan.host);
    if (send(fd, text, (size_t)length, MSG_NOSIGNAL) != length) {
        drop(fd);
    }
}

static void open_for(request_t *request)
{
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);
    if (fd < 0 || fd >= MOST_FDS) {
        die("socket");
    }
    connections[fd] =
        (connection_t){.request = request, .connecting = true, .answer = zeroed(ANSWER_SIZE, 1)};
    if (++open_count > most_open) {
        most_open = open_count;
    }
    if (connect(fd, (struct sockaddr *)&plan.address, sizeof plan.address) != 0 &&
        errno != EINPROGRESS) {
        drop(fd);
        return;
    }
    loop_watch(fd, EPOLLOUT);
}

static bool has_room(void)
{
    return idle_count > 0 || open_count < plan.connections;
}

static void take_due_requests(void)
{
    while (taken_count < request_count && requests[taken_count].due <= now()) {
        if (!has_room()) {
            ran_out = true;
            return;
        }
        request_t *request = &requests[taken_count++];
        request->taken = now();
        if (idle_count > 0) {
            int fd = idle[--idle_count];
            connections[fd].request = request;
            send_request(fd);
        } else {
            open_for(request);
        }
    }
}

static const char *header(const char *answer, const char *body, const char *start)
{
    const char *found = strcasestr(answer, start);
    return found && found < body ? found + strlen(start) : NULL;
}

/* Where the body starts, or NULL while some of the answer is missing. */
static const char *whole_body(const connection_t *connection, bool closed)
{
    const char *body = strstr(connection->answer, "\r\n\r\n");
    if (!body) {
        return NULL;
    }
    body += 4;
    const char *end = connection->answer + connection->length;
    const char *length = header(connection->answer, body, "\nContent-Length:");
    if (length) {
        return end - body >= strtol(length, NULL, 10) ? body : NULL;
    }
    if (header(connection->answer, body, "\nTransfer-Encoding: chunked")) {
        return strcmp(end - 7, "\r\n0\r\n\r\n") == 0 ? body : NULL;
    }
    return closed ? body : NULL;
}

static void receive(int fd)
{
    connection_t *from = &connections[fd];
    ssize_t got = recv(fd, from->answer + from->length, ANSWER_SIZE - 1 - from->length, 0);
    if (got < 0 && errno == EAGAIN) {
        return;
    }
    bool keep = got > 0 && from->request;
    from->length += got > 0 ? (size_t)got : 0;
    from->answer[from->length] = '\0';
    const char *body = from->request ? whole_body(from, got == 0) : NULL;
    if (body) {
        keep = keep && !header(from->answer, body, "\nConnection: close");
        end_request(from, strncmp(from->answer, "HTTP/1.1 200 ", 13) == 0 ? GOOD : BAD_STATUS);
    }
    if (!keep) {
        drop(fd);
    } else if (body) {
        idle[idle_count++] = fd;
    }
}

static void ready(int fd)
{
    if (connections[fd].connecting) {
        connections[fd].connecting = false;
        loop_watch(fd, EPOLLIN);
        send_request(fd);
    } else if (connections[fd].answer) {
        receive(fd);
    }
}

static double gap(size_t index)
{
    return exponential(plan.seed, STREAM_GAP, index) / plan.rate;
}

/* Returns when the load begins. */
static double schedule(void)
{
    double time = gap(0);
    while (time < plan.warmup + plan.seconds) {
        time += gap(++request_count);
    }
    requests = zeroed(request_count, sizeof *requests);
    /* The delay leaves time to fill in the schedule before any of it is due. */
    double start = now() + 0.01 + (double)request_count * 1e-7;
    time = start;
    for (size_t i = 0; i < request_count; i++) {
        time += gap(i);
        requests[i].due = time;
    }
    return start;
}

static void run(double end)
{
    while (ended_count < request_count && now() < end) {
        bool can_take = taken_count < request_count && has_room();
        loop_turn(can_take ? requests[taken_count].due : end, ready);
        take_due_requests();
    }
}

static int ascending(const void *left, const void *right)
{
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

static double percentile(const double *sorted, size_t count, size_t percent)
{
    return sorted[(count * percent + 99) / 100 - 1];
}

static void print_spread(const char *name, double *values, size_t count)
{
    if (count == 0) {
        printf("\"%s\": null, ", name);
        return;
    }
    qsort(values, count, sizeof *values, ascending);
    double sum = 0;
    for (size_t i = 0; i < count; i++) {
        sum += values[i];
    }
    printf("\"%s\": {\"mean\": %.3f, \"min\": %.3f, \"p50\": %.3f, \"p99\": %.3f, \"max\": %.3f}, ",
           name, sum / (double)count, values[0], percentile(values, count, 50),
           percentile(values, count, 99), values[count - 1]);
}

static void report(double measured_from)
{
    double *latency = zeroed(request_count, sizeof *latency);
    double *lateness = zeroed(request_count, sizeof *lateness);
    size_t measured = 0, outcomes[GOOD + 1] = {0};
    for (size_t i = 0; i < request_count; i++) {
        outcomes[requests[i].outcome]++;
        if (requests[i].outcome == GOOD && requests[i].due >= measured_from) {
            latency[measured] = (requests[i].ended - requests[i].due) * 1e3;
            lateness[measured++] = (requests[i].taken - requests[i].due) * 1e3;
        }
    }
    printf("{\"requests\": %zu, \"measured\": %zu, ", request_count, measured);
    print_spread("latency_ms", latency, measured);
    print_spread("sent_late_ms", lateness, measured);
    printf("\"failed\": %zu, \"bad_status\": %zu, \"broken\": %zu, \"unanswered\": %zu, ",
           request_count - outcomes[GOOD], outcomes[BAD_STATUS], outcomes[BROKEN],
           outcomes[UNANSWERED]);
    printf("\"connections\": %d, \"ran_out\": %s}\n", most_open, ran_out ? "true" : "false");
    free(latency);
    free(lateness);
}

static void parse(char **argv)
{
    plan.host = argv[1];
    plan.address = loopback(argv[1], argv[2]);
    plan.seed = (uint64_t)number(argv[3], 0, 1e15);
    plan.warmup = number(argv[5], 0, 60);
    plan.seconds = number(argv[6], 0.01, 600);
    plan.rate = number(argv[4], 1, MOST_REQUESTS / (plan.warmup + plan.seconds));
    plan.patience = number(argv[7], 0, 60);
    plan.connections = (int)number(argv[8], 1, MOST_CONNECTIONS);
    plan.dear_share = number(argv[9], 0, 1);
    plan.dear_cost = number(argv[10], 0, 1000);
}

int main(int argc, char **argv)
{
    if (argc != 11) {
        fputs("usage: load ADDRESS PORT SEED RATE WARMUP SECONDS PATIENCE CONNECTIONS DEAR_SHARE "
              "DEAR_COST\n",
              stderr);
        return 2;
    }
    parse(argv);
    loop_open();
    double measured_from = schedule() + plan.warmup;
    run(measured_from + plan.seconds + plan.patience);
    report(measured_from);
    return 0;
}
