#include "spawn/program.h"

#include "core/text.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define FIRST_LISTEN_FD 3
#define CANNOT_RUN 127

apr_uint64_t ballast_program_digest(apr_pool_t *pool, const ballast_program_t *program)
{
    return ballast_hash(apr_psprintf(
        pool, "%s\n\n%s\n\n%s\n%s\n%u %u %u %u", apr_array_pstrcat(pool, program->words, '\n'),
        apr_array_pstrcat(pool, program->environment, '\n'), program->scheme, program->directory,
        program->user, program->group, program->client_user, program->client_group));
}

static void close_between(int first, int last)
{
#ifdef SYS_close_range
    if (first > last || syscall(SYS_close_range, first, last, 0) == 0) {
        return;
    }
#endif
    for (long fd = first, limit = sysconf(_SC_OPEN_MAX); fd <= last && fd < limit; fd++) {
        close((int)fd);
    }
}

void ballast_close_others(int first, const int *kept, int count)
{
    for (;;) {
        int next = INT_MAX;
        for (int i = 0; i < count; i++) {
            next = kept[i] >= first && kept[i] < next ? kept[i] : next;
        }
        close_between(first, next - 1);
        if (next == INT_MAX) {
            return;
        }
        first = next + 1;
    }
}

static void require(bool done, const char *action, const char *object)
{
    if (!done) {
        dprintf(STDERR_FILENO, "cannot %s %s: %s\n", action, object, strerror(errno));
        _exit(CANNOT_RUN);
    }
}

const char *ballast_find_mark(const char *text, const char *mark)
{
    const char *at = strcasestr(text, mark);
    while (at && at > text && at[-1] == '$') {
        at = strcasestr(at + 1, mark);
    }
    return at;
}

static const char *replace(apr_pool_t *pool, const char *text, const char *mark, const char *value)
{
    const char *done = "";
    for (const char *at; (at = ballast_find_mark(text, mark)); text = at + strlen(mark)) {
        done = apr_psprintf(pool, "%s%.*s%s", done, (int)(at - text), text, value);
    }
    return apr_pstrcat(pool, done, text, NULL);
}

static apr_array_header_t *fill_in(apr_pool_t *pool, const apr_array_header_t *texts,
                                   const ballast_place_t *place)
{
    apr_array_header_t *filled = apr_array_copy(pool, texts);
    for (int i = 0; i < filled->nelts; i++) {
        const char **text = &APR_ARRAY_IDX(filled, i, const char *);
        *text = replace(pool, *text, BALLAST_SOCKET_MARK, place->socket);
        *text = replace(pool, *text, BALLAST_PORT_MARK, apr_itoa(pool, place->port));
    }
    return filled;
}

static void arrange_descriptors(ballast_handover_t handover, int listener, int output)
{
    int input = handover == BALLAST_ON_STDIN ? listener : open("/dev/null", O_RDONLY);
    require(dup2(output, STDERR_FILENO) >= 0 && dup2(output, STDOUT_FILENO) >= 0 &&
                dup2(input, STDIN_FILENO) >= 0,
            "set up", "the standard streams");
    if (handover == BALLAST_LISTEN_FDS) {
        require(dup2(listener, FIRST_LISTEN_FD) >= 0 && fcntl(FIRST_LISTEN_FD, F_SETFD, 0) == 0,
                "hand over", "the socket");
    }
    ballast_close_others(FIRST_LISTEN_FD + (handover == BALLAST_LISTEN_FDS), NULL, 0);
}

static bool become_user(const ballast_program_t *program)
{
    return (geteuid() != 0 || setgroups(0, NULL) == 0) &&
           setresgid(program->group, program->group, program->group) == 0 &&
           setresuid(program->user, program->user, program->user) == 0;
}

static void reset_signals(void)
{
    sigset_t none;
    for (int number = 1; number < NSIG; number++) {
        (void)signal(number, SIG_DFL);
    }
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
}

static void execute(const ballast_program_t *program, const ballast_place_t *place)
{
    apr_pool_t *pool = program->words->pool;
    apr_array_header_t *words = fill_in(pool, program->words, place);
    apr_array_header_t *environment = fill_in(pool, program->environment, place);
    if (program->handover == BALLAST_LISTEN_FDS) {
        APR_ARRAY_PUSH(environment, const char *) = "LISTEN_FDS=1";
        APR_ARRAY_PUSH(environment, const char *) = apr_psprintf(pool, "LISTEN_PID=%d", getpid());
    }
    APR_ARRAY_PUSH(words, const char *) = NULL;
    APR_ARRAY_PUSH(environment, const char *) = NULL;
    const char *path = APR_ARRAY_IDX(words, 0, const char *);
    execve(path, (char **)words->elts, (char **)environment->elts);
    bool lacks_interpreter = errno == ENOENT && access(path, F_OK) == 0;
    require(!lacks_interpreter, "find the interpreter (is the #! line right, and free of CRLF?) of",
            path);
    require(false, "execute", path);
}

ballast_access_t ballast_program_access(const ballast_program_t *program)
{
    pid_t pid = fork();
    if (pid == 0) {
        const char *path = APR_ARRAY_IDX(program->words, 0, const char *);
        _exit(!become_user(program)           ? BALLAST_MAY_RUN
              : chdir(program->directory) < 0 ? BALLAST_MAY_NOT_ENTER
              : access(path, X_OK) < 0        ? BALLAST_MAY_NOT_EXECUTE
                                              : BALLAST_MAY_RUN);
    }
    int status = 0;
    while (pid > 0 && waitpid(pid, &status, 0) < 0 && errno == EINTR) {
    }
    return WIFEXITED(status) ? (ballast_access_t)WEXITSTATUS(status) : BALLAST_MAY_RUN;
}

pid_t ballast_program_start(const ballast_program_t *program, const ballast_place_t *place,
                            int listener, int output)
{
    pid_t keeper = getpid();
    pid_t pid = fork();
    if (pid != 0) {
        return pid;
    }
    setsid();
    arrange_descriptors(program->handover, listener, output);

    /* Only its owner can open a pipe again as /dev/stderr. */
    require(fchown(STDERR_FILENO, program->user, (gid_t)-1) == 0 && become_user(program),
            "change to", "the user and group");
    errno = EPERM;
    require(geteuid() != 0, "run as", "root");

    /* A change of user clears this signal. */
    require(prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == keeper, "follow", "the keeper");
    require(chdir(program->directory) == 0, "enter", program->directory);
    reset_signals();
    execute(program, place);
    return -1;
}
