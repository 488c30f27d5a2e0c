#include "options.h"

#include "common/trim.h"
#include "output.h"
#include "pace.h"
#include "text.h"

#include <getopt.h>
#include <stddef.h>
#include <string.h>
#include <strings.h>

#define DURATION "DURATION"
#define SPACES " \t\r\n"
#define AT(field) offsetof(options_t, field)

typedef struct {
    option_t bit;
    const char *name;
    const char *value; /* what the help calls it; NULL if it takes none */
    size_t offset;
    const char *help;
} spec_t;

static const spec_t specs[] = {
    {OPTION_URL, "--url", "URL", 0, "the manager's address; repeat it for more servers"},
    {OPTION_CACERT, "--cacert", "FILE", AT(cacert), "certificates to trust for https"},
    {OPTION_HTTP_TIMEOUT, "--http-timeout", DURATION, AT(http_timeout),
     "limit on each call to the manager (10s)"},
    {OPTION_JSON, "--json", NULL, 0, "print the result as JSON"},
    {OPTION_VHOST, "--vhost", "NAME", AT(vhost), "the virtual host that defines the balancer"},
    {OPTION_FORCE, "--force", NULL, 0, "allow a change that leaves no usable member"},
    {OPTION_REASON, "--reason", "TEXT", AT(reason), "why, for the events and the error log"},
    {OPTION_LOCAL, "--local", NULL, 0, "in a fleet, change this server alone"},
    {OPTION_GROUP, "--group", "NAME", AT(group), "act on all its members, in place of MEMBER"},
    {OPTION_WATCH, "--watch", NULL, 0, "status, events, fleet: keep going until Ctrl-C"},
    {OPTION_WAIT, "--wait", NULL, 0, "drain, disable, restart, rollout: until the end"},
    {OPTION_IDLE, "--idle", DURATION, AT(idle), "drain, roll: and no sticky request for this long"},
    {OPTION_GRACE, "--grace", DURATION, AT(grace), "drain, disable, roll: then close what is open"},
    {OPTION_TIMEOUT, "--timeout", DURATION, AT(timeout), "limit on each wait (none; 5m in roll)"},
    {OPTION_READY, "--ready", "TEST", AT(ready), "roll: shell command, true once a member is back"},
    {OPTION_RESUME, "--resume", NULL, 0, "roll: finish one that has stopped"},
    {OPTION_ALL, "--all", NULL, 0, "reset: undo every edit, of the members too"},
    {OPTION_STEPS, "--steps", "SHARES", AT(steps), "rollout: its shares, in percent (5,25,100)"},
    {OPTION_INTERVAL, "--interval", "TIME", AT(interval),
     "rollout: the least time at each step (60s)"},
    {OPTION_ABORT, "--abort", NULL, 0, "rollout: take it back"},
    {OPTION_HELP, "--help", NULL, 0, "print this"},
    {OPTION_VERSION, "--version", NULL, 0, "print the version"},
};

static outcome_t parse_duration(const spec_t *spec, const char *text, double *seconds)
{
    static const struct {
        const char *name;
        double seconds;
    } units[] = {{"ms", 0.001}, {"", 1}, {"s", 1}, {"m", 60}, {"h", 3600}};
    char *unit;
    double number = strtod(text, &unit);
    bool plain = unit == text + strspn(text, "0123456789.");
    bool may_be_zero = spec->bit == OPTION_GRACE && unit != text;
    for (size_t i = 0; plain && (number > 0 || may_be_zero) && number < 1e8 && i < COUNT_OF(units);
         i++) {
        if (strcasecmp(unit, units[i].name) == 0) {
            *seconds = number * units[i].seconds;
            return CTL_OK;
        }
    }
    return fail(CTL_USAGE, "%s takes a duration%s, such as 500ms, 30s, 5m or 1h, not \"%s\".",
                spec->name, spec->bit == OPTION_GRACE ? "" : " above 0", text);
}

static void add_url(options_t *options, const char *url, size_t length)
{
    while (length && url[length - 1] == '/') {
        length--;
    }
    char *own = text_format("%.*s", (int)length, url);
    for (int i = 0; i < options->url_count; i++) {
        if (strcmp(options->urls[i], own) == 0) {
            free(own);
            return;
        }
    }
    options->urls = must(reallocarray(options->urls, (size_t)options->url_count + 1, sizeof own));
    options->urls[options->url_count++] = own;
}

static outcome_t store(options_t *options, const spec_t *spec, char *value)
{
    void *field = (char *)options + spec->offset;
    if (value) {
        /* The quotes of a shell command are the shell's. */
        value = spec->bit == OPTION_READY ? ballast_trim(value) : ballast_unquote(value);
    }
    if (!value || !*value || text_starts_with(value, "--")) {
        return fail(CTL_USAGE, "%s needs a value: %s %s.", spec->name, spec->name, spec->value);
    }
    if (spec->bit == OPTION_URL) {
        add_url(options, value, strlen(value));
        return CTL_OK;
    }
    if (strcmp(spec->value, DURATION) == 0) {
        return parse_duration(spec, value, field);
    }
    *(const char **)field = value;
    return CTL_OK;
}

/* Only the name is repeated, since the value may be a password. */
static outcome_t refuse_unknown(const char *word)
{
    if (text_starts_with(word, "-u") || text_starts_with(word, "--user") ||
        text_starts_with(word, "--pass")) {
        return fail(CTL_USAGE, "Other users can read a command line. Put credentials in ~/.netrc, "
                               "or in BALLAST_USER and BALLAST_PASSWORD.");
    }
    return fail(CTL_USAGE, "There is no option %.*s. See ballastctl --help.",
                (int)strcspn(word, "="), word);
}

/* getopt_long() accepts any unique prefix, but "--f" must not be enough to force a change. */
static outcome_t take_option(options_t *options, const char *word, char *value)
{
    size_t length = strcspn(word, "=");
    for (const spec_t *spec = specs; spec < specs + COUNT_OF(specs); spec++) {
        if (strlen(spec->name) == length && strncmp(word, spec->name, length) == 0) {
            options->given |= spec->bit;
            if (spec->value) {
                return store(options, spec, value);
            }
            return word[length] ? fail(CTL_USAGE, "%s takes no value.", spec->name) : CTL_OK;
        }
    }
    return refuse_unknown(word);
}

static outcome_t read_arguments(options_t *options, int argc, char **argv)
{
    enum { WORD = 1 };
    struct option known[COUNT_OF(specs) + 1] = {0};
    for (size_t i = 0; i < COUNT_OF(specs); i++) {
        known[i] = (struct option){specs[i].name + strlen("--"),
                                   specs[i].value ? required_argument : no_argument, NULL, 0};
    }
    for (int i = 1; i < argc && strcmp(argv[i - 1], "--") != 0; i++) {
        argv[i] = ballast_trim(argv[i]);
    }
    outcome_t outcome = CTL_OK;
    while (!outcome && optind < argc) {
        const char *word = argv[optind];
        optarg = NULL;
        int found = getopt_long(argc, argv, "-:h", known, NULL);
        if (found == -1) {
            options->rest = argv + optind;
            break;
        }
        if (found == WORD) {
            options->words[options->word_count++] = ballast_unquote(optarg);
        } else {
            outcome = take_option(options, strcmp(word, "-h") == 0 ? "--help" : word, optarg);
        }
    }
    return outcome;
}

/* Leaves the variable tidied, for the commands of roll too. */
static const char *variable_or(const char *name, const char *usual)
{
    const char *value = getenv(name);
    if (value) {
        char *copy = text_format("%s", value);
        setenv(name, ballast_unquote(copy), 1);
        free(copy);
        value = getenv(name);
    }
    return value && *value ? value : usual;
}

outcome_t options_parse(options_t *options, int argc, char **argv)
{
    *options = (options_t){.cacert = variable_or("BALLAST_CACERT", NULL),
                           .user = variable_or("BALLAST_USER", NULL),
                           .http_timeout = 10,
                           .words = argv};
    outcome_t outcome = read_arguments(options, argc, argv);
    options->words[options->word_count] = NULL;
    const char *urls = variable_or("BALLAST_URL", "http://127.0.0.1/balancer-manager");
    while (!(options->given & OPTION_URL) && *(urls += strspn(urls, SPACES))) {
        add_url(options, urls, strcspn(urls, SPACES));
        urls += strcspn(urls, SPACES);
    }
    if (!outcome && options->timeout > 0 && options->grace >= options->timeout) {
        return fail(CTL_USAGE, "--timeout must be longer than --grace, or nothing is ever closed.");
    }
    if (!outcome && options->timeout > 0 && options->idle >= options->timeout) {
        return fail(CTL_USAGE, "--timeout must be longer than --idle, or the wait cannot succeed.");
    }
    return outcome;
}

void options_release(options_t *options)
{
    for (int i = 0; i < options->url_count; i++) {
        free(options->urls[i]);
    }
    free(options->urls);
}

outcome_t options_restrict(const options_t *options, unsigned allowed)
{
    for (size_t i = 0; i < COUNT_OF(specs); i++) {
        if (options->given & specs[i].bit & ~allowed) {
            return fail(CTL_USAGE, "%s does not apply to %s. See ballastctl --help.", specs[i].name,
                        options->words[0]);
        }
    }
    return CTL_OK;
}

double options_deadline(const options_t *options, double usual)
{
    return pace_now() + (options->timeout > 0 ? options->timeout : usual);
}

void options_say_help(void)
{
    for (const spec_t *spec = specs; spec < specs + COUNT_OF(specs); spec++) {
        say("  %s %-*s %s", spec->name, 23 - (int)strlen(spec->name),
            spec->value ? spec->value : "", spec->help);
    }
}
