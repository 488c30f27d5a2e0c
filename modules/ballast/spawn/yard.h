/* Spawning: running a balancer's members as local processes.
 *
 *   httpd's parent   maps the yard, and starts a supervisor for each configuration
 *   the supervisor   decides what to start and stop (policy.h), and makes the scoreboard's members
 *                    follow (crew.h)
 *   a keeper         owns one place: a socket, and the process behind it (keeper.h)
 *
 * Why it has this shape
 *   Keepers outlive reloads and supervisors; the supervisor outlives nothing. It is forked anew
 *   with each configuration, so it always has the current code, scoreboard, commands and error
 *   log, and none of those is ever sent anywhere. All that must last is in the yard, so the death
 *   of a supervisor interrupts no request.
 *
 *   A keeper holds its socket open while it replaces a process that has exited. A request that
 *   arrives meanwhile waits in the backlog, so php-cgi's routine exits lose no POST and change no
 *   member. It also adopts every orphan of its process, and can therefore end them all.
 *
 *   A member exists only while its process is known to accept connections. So no request waits
 *   behind a slow start, and a command that cannot start never displaces one that works.
 *
 * Trust
 *   The supervisor and the keepers run as root. The yard is left out of every other fork, so
 *   httpd's children cannot write it. They can move numbers in the scoreboard and send notes,
 *   which at most starts or stops the configured commands, within the bounds that policy.h gives,
 *   or puts a line in the error log.
 */
#ifndef BALLAST_YARD_H
#define BALLAST_YARD_H

#include "core/scoreboard.h"

#include <apr_general.h>

/* Raise this with any change to the structures below, which keepers of an older release share. */
#define BALLAST_YARD_LAYOUT 2

#define BALLAST_PLACES 4096
#define BALLAST_YARD_IS_FULL "a server may have at most " APR_STRINGIFY(BALLAST_PLACES) " processes"
#define BALLAST_SOCKET_SIZE 96 /* mod_proxy's limit, terminator included */
#define BALLAST_SOCKET_NAME "/socket"
#define BALLAST_NOTE_SIZE 2048

typedef enum {
    BALLAST_VACANT,
    BALLAST_STARTING,
    BALLAST_READY,
    BALLAST_FAILING, /* until a later start succeeds */
    BALLAST_ENDED,
} ballast_phase_t;

typedef struct {
    /* The supervisor's. */
    apr_uint64_t owner, digest; /* of the balancer's name, and of the program */
    pid_t keeper;
    bool outdated;      /* to be replaced, though its program is the configured one */
    bool relieves;      /* an outdated one may go once this is ready */
    apr_time_t retired; /* when it stopped being a member for good, or 0 */
    atomic_bool dismissed;
    apr_uint16_t port; /* 0 for a unix socket */
    uid_t directory_user;
    char socket[BALLAST_SOCKET_SIZE], url[160];

    /* The keeper's. */
    ballast_word_t phase;
    _Atomic pid_t process;
    char failure[BALLAST_FAILURE_SIZE];
} ballast_place_t;

typedef struct {
    atomic_bool closed;  /* all keepers stop. First in every layout. */
    apr_uint32_t used;   /* places from here on are untouched */
    apr_uint32_t serial; /* names the next socket */
    ballast_place_t places[BALLAST_PLACES];
} ballast_yard_t;

/* A datagram to the supervisor. Any of them wakes it; a shorter one does nothing else. */
typedef struct {
    apr_uint32_t place;
    apr_uint32_t is_trouble; /* the keeper's own words, rather than a line of output */
    char text[BALLAST_NOTE_SIZE];
} ballast_note_t;

/* What keepers inherit. */
typedef struct {
    ballast_yard_t *yard;
    int notes;    /* a datagram socket */
    int httpd;    /* a pidfd of httpd's parent */
    int lifeline; /* a pipe that hangs up once no process of httpd has this module */
    apr_time_t (*now)(void);
} ballast_spawn_context_t;

/* NULL, with errno set, if there is no memory. No child process inherits it. */
ballast_yard_t *ballast_yard_create(void);

/* fork(), for a child that does inherit the yard. */
pid_t ballast_yard_fork(ballast_yard_t *yard);

/* A zeroed place, which stays vacant until given a phase. NULL if all are taken. */
ballast_place_t *ballast_yard_claim(ballast_yard_t *yard);

/* Tells the keeper to stop its process and end. */
void ballast_place_dismiss(ballast_place_t *place);

/* Wakes the supervisor. Never blocks. */
void ballast_ring(int notes);

#endif
