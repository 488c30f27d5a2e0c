#include "pace.h"

#include <signal.h>
#include <time.h>

#define POLL_EVERY 0.1

static volatile sig_atomic_t noted;
static volatile sig_atomic_t from_terminal;

static void note(int number, siginfo_t *info, void *context)
{
    (void)context;
    from_terminal = number == SIGINT && info->si_code == SI_KERNEL;
    noted = number;
}

static void catch_signal(int number)
{
    struct sigaction before;
    struct sigaction action = {.sa_sigaction = note, .sa_flags = SA_SIGINFO | SA_RESTART};
    sigaction(number, NULL, &before);

    /* nohup must keep its meaning. */
    if (number != SIGHUP || before.sa_handler != SIG_IGN) {
        sigaction(number, &action, NULL);
    }
}

void pace_catch_signals(void)
{
    catch_signal(SIGINT);
    catch_signal(SIGTERM);
    catch_signal(SIGHUP);
    signal(SIGPIPE, SIG_IGN);
}

int pace_signal(void)
{
    return noted;
}

bool pace_signal_is_from_terminal(void)
{
    return from_terminal;
}

outcome_t pace_check(void)
{
    return noted ? fail(CTL_INTERRUPTED, "Interrupted.") : CTL_OK;
}

double pace_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

outcome_t pace_sleep(double seconds)
{
    time_t whole = (time_t)seconds;
    if (!noted) {
        nanosleep(&(struct timespec){whole, (long)((seconds - (double)whole) * 1e9)}, NULL);
    }
    return pace_check();
}

outcome_t pace_poll(double deadline, const char *awaited)
{
    return pace_now() < deadline ? pace_sleep(POLL_EVERY)
                                 : fail(CTL_TIMED_OUT, "Timed out waiting for %s.", awaited);
}
