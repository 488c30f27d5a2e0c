#include "httpd/log.h"

#include "core/text.h"
#include "httpd/runtime.h"

#include <poll.h>
#include <pthread.h>

#define MOST_WAITING 32768
#define LOOK_AGAIN_AFTER apr_time_from_msec(50)

typedef struct line {
    struct line *next;
    const server_rec *server;
    int level;
    char text[];
} line_t;

/* The mutex guards the list and `lost`, and is not held while a line is written. */
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static line_t *first, **end = &first;
static int lost;
static atomic_int waiting;
static atomic_bool writing;
static _Atomic apr_time_t next_look;

void ballast_log(const server_rec *server, int level, const char *format, ...)
{
    char text[2048];
    va_list arguments;
    va_start(arguments, format);
    apr_size_t size = (apr_size_t)apr_vsnprintf(text, sizeof text, format, arguments) + 1;
    va_end(arguments);

    line_t *line = waiting < MOST_WAITING ? malloc(sizeof *line + size) : NULL;
    pthread_mutex_lock(&mutex);
    if (line) {
        *line = (line_t){.server = server, .level = level};
        memcpy(line->text, text, size);
        *end = line;
        end = &line->next;
        waiting++;
    } else {
        lost++;
    }
    pthread_mutex_unlock(&mutex);
    if (ballast.board) {
        ballast_board_settle(ballast.board);
    }
}

/* The parent must not fork with lines left over, and logs without asking in any case. */
static bool has_room(const server_rec *server)
{
    struct pollfd log = {.events = POLLOUT};
    return !ballast.board || ballast.board->is_parent || !server->error_log ||
           apr_os_file_get(&log.fd, server->error_log) != APR_SUCCESS || poll(&log, 1, 0) != 0;
}

static bool write_first_line(void)
{
    pthread_mutex_lock(&mutex);
    line_t *line = first;
    pthread_mutex_unlock(&mutex);
    if (!line || !has_room(line->server)) {
        next_look = line ? ballast_now() + LOOK_AGAIN_AFTER : 0;
        return false;
    }
    ap_log_error(APLOG_MARK, line->level, 0, line->server, "%s", line->text);

    pthread_mutex_lock(&mutex);
    first = line->next;
    end = first ? end : &first;
    int missed = first ? 0 : lost;
    lost -= missed;
    waiting--;
    pthread_mutex_unlock(&mutex);
    free(line);
    if (missed) {
        ap_log_error(APLOG_MARK, APLOG_WARNING, 0, ballast.main_server,
                     "%d lines were left out while the error log was stalled.", missed);
    }
    return true;
}

void ballast_log_flush(void)
{
    while (waiting && ballast_now() >= next_look && !atomic_exchange(&writing, true)) {
        while (write_first_line()) {
        }
        writing = false;
    }
}

/* Empty unless the event is a warning. */
static const char *next_step(const ballast_event_t *event)
{
    const char *state = strcmp(event->what, "state") == 0 ? event->new : "";
    if (strcmp(event->what, "discovery") == 0 && strcmp(event->new, "failing") == 0) {
        return "; the manager shows its members and its last success";
    }
    if (strcmp(event->what, "probing") == 0 && strcmp(event->new, "failing") == 0) {
        state = "down";
    }
    if (strcmp(state, "ejected") == 0) {
        return "; it keeps its sticky sessions, and gets a trial request after a time out";
    }
    return strcmp(state, "down") == 0 ? "; it gets no requests until a trial or a check passes"
                                      : "";
}

#define LABEL_SIZE 512

/* Returns the balancer's server, or NULL if there is no such slot. */
static const server_rec *describe(apr_uint32_t balancer, char label[LABEL_SIZE])
{
    const ballast_balancer_t *record =
        ballast.board ? ballast_balancer_at(ballast.board, balancer) : NULL;
    if (!record) {
        return NULL;
    }
    char vhost[sizeof record->vhost];
    char name[sizeof record->name];
    BALLAST_COPY(vhost, record->vhost);
    BALLAST_COPY(name, record->name);
    ballast_label(label, LABEL_SIZE, vhost, name);
    const ballast_local_balancer_t *local =
        ballast_local_at((ballast_ref_t){balancer, record->generation});
    return local ? local->server : ballast.main_server;
}

void ballast_log_event(const ballast_event_t *event)
{
    char label[LABEL_SIZE];
    const server_rec *server = describe(event->balancer, label);
    if (!server) {
        return;
    }
    char change[300] = "";
    if (*event->old || *event->new) {
        apr_snprintf(change, sizeof change, " changed from \"%s\" to \"%s\"", event->old,
                     event->new);
    }
    const char *next = next_step(event);
    ballast_log(server, *next ? APLOG_WARNING : APLOG_NOTICE, "%s: %s%s%s%s by %s (%s)%s", label,
                event->member, *event->member ? " " : "", event->what, change, event->who,
                event->why, next);
}

void ballast_log_stall(apr_uint32_t balancer, pid_t holder)
{
    char label[LABEL_SIZE];
    const server_rec *server = describe(balancer, label);
    if (server) {
        ballast_log(server, APLOG_WARNING,
                    "%s: process %d has stalled while it holds the balancer's lock, so requests go "
                    "on without it, and counts may not be exact until it continues or ends. Look "
                    "for a debugger, or an lbmethod that blocks.",
                    label, (int)holder);
    }
}
