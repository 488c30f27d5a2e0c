/* The command line. Options may stand anywhere before "--". */
#ifndef BALLAST_CTL_OPTIONS_H
#define BALLAST_CTL_OPTIONS_H

#include "outcome.h"

#include <stdbool.h>

typedef enum {
    OPTION_URL = 1 << 0,
    OPTION_CACERT = 1 << 1,
    OPTION_HTTP_TIMEOUT = 1 << 2,
    OPTION_JSON = 1 << 3,
    OPTION_VHOST = 1 << 4,
    OPTION_FORCE = 1 << 5,
    OPTION_REASON = 1 << 6,
    OPTION_WATCH = 1 << 7,
    OPTION_WAIT = 1 << 8,
    OPTION_IDLE = 1 << 9,
    OPTION_TIMEOUT = 1 << 10,
    OPTION_READY = 1 << 11,
    OPTION_HELP = 1 << 12,
    OPTION_VERSION = 1 << 13,
    OPTION_GRACE = 1 << 14,
    OPTION_RESUME = 1 << 15,
    OPTION_ALL = 1 << 16,
    OPTION_LOCAL = 1 << 17,
    OPTION_GROUP = 1 << 18,
    OPTION_STEPS = 1 << 19,
    OPTION_INTERVAL = 1 << 20,
    OPTION_ABORT = 1 << 21,
} option_t;

/* Texts point into argv or the environment, and are NULL if not given. Durations are seconds. */
typedef struct {
    unsigned given; /* of option_t */
    char **urls;    /* at least one, each once, without slashes at the end */
    int url_count;
    const char *cacert, *user, *vhost, *reason, *ready, *group, *steps, *interval;
    double http_timeout, idle, timeout, grace;
    char **words; /* the command's name first; NULL ends them */
    int word_count;
    char **rest; /* what follows "--", or NULL */
} options_t;

/* Reorders `argv`, and trims the words before "--". */
outcome_t options_parse(options_t *options, int argc, char **argv);

void options_release(options_t *options);

/* Refuses any option that is not among `allowed`. */
outcome_t options_restrict(const options_t *options, unsigned allowed);

/* When a wait that starts now must end: after --timeout, or else after `usual` seconds. */
double options_deadline(const options_t *options, double usual);

void options_say_help(void);

#endif
