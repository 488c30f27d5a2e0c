/* How a step ended. The values are the exit codes, which the man page documents. */
#ifndef BALLAST_CTL_OUTCOME_H
#define BALLAST_CTL_OUTCOME_H

typedef enum {
    CTL_OK = 0,
    CTL_REFUSED = 1,
    CTL_USAGE = 2,
    CTL_NO_MANAGER = 3,
    CTL_DENIED = 4,
    CTL_TIMED_OUT = 5,
    CTL_COMMAND_FAILED = 6,
    CTL_DIFFERS = 7, /* no failure, so it has no sentence */
    CTL_NOT_PROMOTED = 8,
    CTL_INTERRUPTED = 130,
} outcome_t;

/* Keeps a sentence with the cause and the cure, in place of any earlier one, and returns `outcome`.
 * Nothing is printed, so a caller may still try again. An argument may be failure_text(). */
outcome_t fail(outcome_t outcome, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* The sentence that was kept last. */
const char *failure_text(void);

#endif
