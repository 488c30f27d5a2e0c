#include "child.h"

#include "address.h"
#include "member.h"
#include "pace.h"
#include "text.h"

#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define LOOK_EVERY_NS 10000000

/* What sh exits with when it cannot run a command. */
#define NOT_EXECUTABLE 126
#define NOT_FOUND 127

static void export_member(const target_t *target)
{
    const json_t *member = target->member;
    const char *cacert = target->api->options->cacert;
    address_t address = address_of(text_at(member, "url"));
    char *urls = NULL;
    for (int i = 0; i < target->api->options->url_count; i++) {
        text_append(&urls, " ", "%s", target->api->options->urls[i]);
    }
    const char *const variables[][2] = {
        {"BALLAST_URL", urls ? urls : ""},
        {"BALLAST_CACERT", cacert ? cacert : ""},
        {"BALLAST_BALANCER", text_at(target->balancer, "name")},
        {"BALLAST_VHOST", text_at(target->balancer, "vhost")},
        {"BALLAST_MEMBER_ID", text_at(member, "id")},
        {"BALLAST_MEMBER_URL", text_at(member, "url")},
        {"BALLAST_MEMBER_ROUTE", text_at(member_settings(member), "route")},
        {"BALLAST_MEMBER_HOST", address.host},
        {"BALLAST_MEMBER_PORT", address.port},
        {"BALLAST_MEMBER_SOCKET", address.socket},
    };
    for (size_t i = 0; i < COUNT_OF(variables); i++) {
        must(setenv(variables[i][0], variables[i][1], 1) == 0 ? environ : NULL);
    }
    free(urls);
}

/* Consumes `files`. */
static outcome_t start(char *const *argv, posix_spawn_file_actions_t *files, int flags, pid_t *pid)
{
    posix_spawnattr_t attributes;
    sigset_t ignored_here;
    sigemptyset(&ignored_here);
    sigaddset(&ignored_here, SIGPIPE);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigdefault(&attributes, &ignored_here);
    posix_spawnattr_setflags(&attributes, (short)(POSIX_SPAWN_SETSIGDEF | flags));

    /* If whoever started us ignored SIGCHLD, there would be no exit status to collect. */
    signal(SIGCHLD, SIG_DFL);
    int error = posix_spawnp(pid, argv[0], files, &attributes, argv, environ);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(files);
    return error ? fail(CTL_COMMAND_FAILED,
                        "Cannot run \"%s\": %s. It must be a program; for a shell, use sh -c.",
                        argv[0], strerror(error))
                 : CTL_OK;
}

static bool ends_soon(pid_t pid, int *status)
{
    nanosleep(&(struct timespec){.tv_nsec = LOOK_EVERY_NS}, NULL);
    return waitpid(pid, status, WNOHANG) != 0;
}

static int await_command(pid_t pid)
{
    int status = -1;
    int passed_on = 0;
    while (!ends_soon(pid, &status)) {
        if (pace_signal() != passed_on && !pace_signal_is_from_terminal()) {
            passed_on = pace_signal();
            kill(pid, passed_on);
        }
    }
    return status;
}

outcome_t child_run(const target_t *target, char *const *argv)
{
    pid_t pid;
    posix_spawn_file_actions_t files;
    posix_spawn_file_actions_init(&files);
    if (target->api->options->given & OPTION_JSON) {
        posix_spawn_file_actions_adddup2(&files, STDERR_FILENO, STDOUT_FILENO);
    }
    export_member(target);
    outcome_t outcome = start(argv, &files, 0, &pid);
    if (outcome) {
        return outcome;
    }
    int status = await_command(pid);
    if (pace_signal() || status == 0) {
        return pace_check();
    }
    return WIFEXITED(status) ? fail(CTL_COMMAND_FAILED, "\"%s\" exited with status %d.", argv[0],
                                    WEXITSTATUS(status))
                             : fail(CTL_COMMAND_FAILED, "\"%s\" was ended by signal %d.", argv[0],
                                    WTERMSIG(status));
}

static int await_test(pid_t pid, double deadline)
{
    int status = -1;
    while (!ends_soon(pid, &status)) {
        if (pace_signal() || pace_now() > deadline) {
            kill(-pid, SIGKILL);
        }
    }
    return status;
}

outcome_t child_test(const target_t *target, const char *script, double deadline, bool *passed)
{
    pid_t pid;
    char *const argv[] = {"/bin/sh", "-c", (char *)script, NULL};
    posix_spawn_file_actions_t files;
    posix_spawn_file_actions_init(&files);
    posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_addopen(&files, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
    export_member(target);
    outcome_t outcome = start(argv, &files, POSIX_SPAWN_SETPGROUP, &pid);
    if (outcome) {
        return outcome;
    }
    int status = await_test(pid, deadline);
    int code = WIFEXITED(status) ? WEXITSTATUS(status) : -1;
    *passed = code == 0;
    if (code == NOT_EXECUTABLE || code == NOT_FOUND) {
        return fail(CTL_COMMAND_FAILED, "The shell cannot run \"%s\". Correct --ready.", script);
    }
    return pace_check();
}
