#include "httpd/detach.h"

#include "httpd/runtime.h"

#include <ap_listen.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <mod_unixd.h>
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static _Noreturn void run(const char *name, void (*work)(void))
{
    sigset_t none;
    sigemptyset(&none);
    ap_close_listeners();
    prctl(PR_SET_NAME, name);
    (void)signal(SIGTERM, SIG_DFL);
    (void)signal(SIGPIPE, SIG_IGN);
    (void)signal(SIGHUP, SIG_IGN);
    (void)signal(SIGUSR1, SIG_IGN);
    (void)signal(SIGWINCH, SIG_IGN);
    sigprocmask(SIG_SETMASK, &none, NULL);
    ballast.board->pid = getpid();
    work();
    _exit(0);
}

/* It is a grandchild, so that no one has to reap it. Its end closes the pipe. */
bool ballast_detach(const char *name, void (*work)(void), apr_interval_time_t patience)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0) {
        return false;
    }
    pid_t child = fork();
    if (child == 0) {
        pid_t grandchild = fork();
        if (grandchild == 0) {
            run(name, work);
        }
        _exit(grandchild < 0);
    }
    close(ends[1]);
    int status = 0;
    while (child > 0 && waitpid(child, &status, 0) < 0 && errno == EINTR) {
    }
    poll(&(struct pollfd){.fd = ends[0], .events = POLLIN}, 1, (int)apr_time_as_msec(patience));
    close(ends[0]);
    return child > 0 && status == 0;
}

bool ballast_drop_rights(void)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = {0};
    return (geteuid() != 0 || ap_unixd_setup_child() == 0) &&
           syscall(SYS_capset, &header, none) == 0;
}
