/* What a keeper runs, and how a process comes to run it. All of it is from the configuration. */
#ifndef BALLAST_PROGRAM_H
#define BALLAST_PROGRAM_H

#include "spawn/yard.h"

#define BALLAST_SOCKET_MARK "{socket}"
#define BALLAST_PORT_MARK "{port}"

typedef enum {
    BALLAST_ON_STDIN,   /* FastCGI's convention */
    BALLAST_LISTEN_FDS, /* systemd's */
    BALLAST_OWN_SOCKET,
    BALLAST_OWN_PORT,
} ballast_handover_t;

typedef struct {
    apr_array_header_t *words, *environment; /* of const char * */
    const char *scheme, *directory;
    ballast_handover_t handover;
    uid_t user, client_user; /* the process's, and httpd's */
    gid_t group, client_group;
} ballast_program_t;

static inline bool ballast_program_binds(const ballast_program_t *program)
{
    return program->handover >= BALLAST_OWN_SOCKET;
}

/* The first of these marks in the text, in any case, or NULL. "${port}" is a shell's and no mark.
 */
const char *ballast_find_mark(const char *text, const char *mark);

/* Equal for programs whose processes can stand in for each other. */
apr_uint64_t ballast_program_digest(apr_pool_t *pool, const ballast_program_t *program);

typedef enum { BALLAST_MAY_RUN, BALLAST_MAY_NOT_ENTER, BALLAST_MAY_NOT_EXECUTE } ballast_access_t;

/* Whether its user may enter its directory and execute its command. Tries in a child process, and
 * gives the benefit of the doubt if the caller cannot become that user. */
ballast_access_t ballast_program_access(const ballast_program_t *program);

/* Starts a process in a session of its own, which dies with the caller. It writes to `output`, also
 * why it could not run the program. `listener` is -1 if it binds. Returns as fork() does. */
pid_t ballast_program_start(const ballast_program_t *program, const ballast_place_t *place,
                            int listener, int output);

/* Closes every descriptor from `first` on, but for the `count` in `kept`. */
void ballast_close_others(int first, const int *kept, int count);

#endif
