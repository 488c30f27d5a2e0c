#include "httpd/spawn/supervisor.h"

#include "core/text.h"
#include "httpd/config/spawn_line.h"
#include "spawn/crew.h"
#include "spawn/vacate.h"

#include <ap_listen.h>
#include <poll.h>
#include <signal.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <unistd.h>

#define ROUND_EVERY_MS 100
#define VACATE_EVERY apr_time_from_msec(250)
#define NOTES_PER_ROUND 1024

static void log_line(const ballast_crew_t *crew, const ballast_place_t *place, bool is_trouble,
                     const char *text)
{
    const ballast_local_balancer_t *local =
        crew ? ((const ballast_spawn_line_t *)crew)->local : NULL;
    ap_log_error(APLOG_MARK, is_trouble ? APLOG_WARNING : APLOG_NOTICE, 0,
                 local ? local->server : ballast.main_server, "%s: %s%s%s",
                 local ? BALLAST_LABEL(&local->plan) : "a former balancer", place ? place->url : "",
                 !place       ? ""
                 : is_trouble ? " "
                              : " wrote: ",
                 text);
}

/* Returns whether all have been read. */
static bool read_notes(const ballast_supervisor_t *supervisor, int inbox)
{
    const ballast_yard_t *yard = supervisor->context.yard;
    for (int i = 0; i < NOTES_PER_ROUND; i++) {
        ballast_note_t note;
        ssize_t size = recv(inbox, &note, sizeof note - 1, MSG_DONTWAIT);
        if (size < 0) {
            return true;
        }
        ssize_t length = size - (ssize_t)offsetof(ballast_note_t, text);
        if (length > 0 && note.place < yard->used) {
            const ballast_place_t *place = &yard->places[note.place];
            note.text[length] = '\0';
            log_line(ballast_crew_of(supervisor, place), place, note.is_trouble, note.text);
        }
    }
    return false;
}

static ballast_supervisor_t *take_office(const ballast_spawn_context_t *context)
{
    ap_close_listeners();
    prctl(PR_SET_NAME, "ballast-spawn");
    (void)signal(SIGCHLD, SIG_IGN);
    ballast.board->pid = getpid();
    ballast.board->is_parent = true;

    ballast_supervisor_t *supervisor = ap_calloc(1, sizeof *supervisor);
    supervisor->context = *context;
    supervisor->board = ballast.board;
    supervisor->socket_prefix = ballast_socket_prefix(ballast.pool);
    supervisor->crews = (ballast_crew_t **)ballast.spawn_lines->elts;
    supervisor->count = ballast.spawn_lines->nelts;
    supervisor->log = log_line;
    return supervisor;
}

_Noreturn void ballast_supervise(const ballast_spawn_context_t *context, int inbox)
{
    ballast_supervisor_t *supervisor = take_office(context);
    apr_pool_t *scratch = ballast_pool_create();
    sigset_t stop;
    sigemptyset(&stop);
    sigaddset(&stop, SIGTERM);
    struct pollfd watched[] = {
        {signalfd(-1, &stop, 0), POLLIN, 0}, {context->httpd, POLLIN, 0}, {inbox, POLLIN, 0}};

    apr_time_t next_vacate = 0;
    while (!watched[0].revents && !watched[1].revents && !context->yard->closed) {
        /* A note names its place by number, so that is not freed while any are unread. */
        if (read_notes(supervisor, inbox) && ballast_now() >= next_vacate) {
            next_vacate = ballast_now() + VACATE_EVERY;
            for (apr_uint32_t i = 0; i < context->yard->used; i++) {
                ballast_place_vacate(&context->yard->places[i]);
            }
        }
        ballast_crews_tend(supervisor, scratch);
        apr_pool_clear(scratch);
        poll(watched, BALLAST_COUNT_OF(watched), ROUND_EVERY_MS);
    }
    _exit(0);
}
