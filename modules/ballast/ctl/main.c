/* ballastctl: from the command line to a command, and from its outcome to the exit code. */
#include "commands.h"
#include "http.h"
#include "output.h"
#include "pace.h"
#include "text.h"

#include <limits.h>
#include <locale.h>
#include <math.h>
#include <string.h>

#define QUOTED(word) #word
#define TEXT_OF(macro) QUOTED(macro)

#define ALWAYS (OPTION_URL | OPTION_CACERT | OPTION_HTTP_TIMEOUT | OPTION_JSON | OPTION_VHOST)
#define EDITS (OPTION_FORCE | OPTION_REASON)
#define WAITS (OPTION_WAIT | OPTION_TIMEOUT)

typedef struct {
    const char *name, *usage;
    int least_words, most_words;
    unsigned options;
    outcome_t (*run)(target_t *target, char **words);
    const char *help;
} command_t;

static const command_t commands[] = {
    {"status", "[BALANCER]", 0, 1, OPTION_WATCH, command_status, "show members and overrides"},
    {"drain", "BALANCER MEMBER", 2, 2, EDITS | WAITS | OPTION_IDLE, command_drain,
     "send it only its own sessions"},
    {"disable", "BALANCER MEMBER", 2, 2, EDITS | WAITS, command_disable, "send it nothing"},
    {"enable", "BALANCER MEMBER", 2, 2, EDITS, command_enable, "put it back in service"},
    {"add", "BALANCER URL [KEY=VALUE...]", 2, INT_MAX, EDITS, command_add, "add a member"},
    {"remove", "BALANCER MEMBER", 2, 2, EDITS, command_remove, "remove a member"},
    {"sync", "BALANCER FILE", 2, 2, EDITS, command_sync, "make the file's members the added ones"},
    {"set", "BALANCER [MEMBER] KEY=VALUE...", 2, INT_MAX, EDITS, command_set, "override settings"},
    {"reset", "BALANCER [MEMBER] [KEY...]", 1, INT_MAX, EDITS, command_reset, "drop overrides"},
    {"roll", "BALANCER -- COMMAND...", 1, 1, EDITS | OPTION_TIMEOUT | OPTION_IDLE | OPTION_READY,
     command_roll, "restart the members one by one"},
    {"restart", "BALANCER", 1, 1, OPTION_REASON | WAITS, command_restart,
     "replace its spawned processes"},
    {"events", "[BALANCER]", 0, 1, OPTION_WATCH, command_events, "list edits and changes of state"},
};

static void say_help(void)
{
    say("Usage: ballastctl [OPTION...] COMMAND");
    say("%s", "");
    for (const command_t *command = commands; command < commands + COUNT_OF(commands); command++) {
        say("  %s %-*s %s", command->name, 35 - (int)strlen(command->name), command->usage,
            command->help);
    }
    say("%s", "");
    options_say_help();
    say("%s", "");
    say("MEMBER is an id, a route, host:port or a URL. Credentials come from ~/.netrc, or");
    say("from BALLAST_USER and BALLAST_PASSWORD. See man ballastctl for exit codes.");
}

static outcome_t check_usage(const command_t *command, const options_t *options)
{
    int count = options->word_count - 1;
    bool rest_fits =
        command->run == command_roll ? options->rest && *options->rest : !options->rest;
    if (count < command->least_words || count > command->most_words || !rest_fits) {
        return fail(CTL_USAGE, "Usage: ballastctl %s %s", command->name, command->usage);
    }
    return options_restrict(options, ALWAYS | command->options);
}

static outcome_t run(const command_t *command, const options_t *options)
{
    api_t api = {.options = options, .deadline = INFINITY};
    target_t target = {.api = &api};
    char **words = options->words + 1;
    outcome_t outcome = check_usage(command, options);
    outcome = outcome ? outcome : http_open(options);
    if (!outcome && command->least_words) {
        outcome = target_find_balancer(&target, words[0]);
    }
    outcome = outcome ? outcome : command->run(&target, words);
    target_release(&target);
    http_close();
    return outcome;
}

static outcome_t dispatch(const options_t *options)
{
    if (options->given & OPTION_HELP) {
        say_help();
        return CTL_OK;
    }
    if (options->given & OPTION_VERSION) {
        say("ballastctl " TEXT_OF(BALLAST_VERSION));
        return CTL_OK;
    }
    if (!options->word_count) {
        return fail(CTL_USAGE, "Name a command, such as status. See ballastctl --help.");
    }
    for (size_t i = 0; i < COUNT_OF(commands); i++) {
        if (strcmp(commands[i].name, options->words[0]) == 0) {
            return run(&commands[i], options);
        }
    }
    return fail(CTL_USAGE, "There is no command \"%s\". See ballastctl --help.", options->words[0]);
}

int main(int argc, char **argv)
{
    options_t options;
    setlocale(LC_CTYPE, "");
    setvbuf(stderr, NULL, _IOLBF, BUFSIZ);
    pace_catch_signals();
    outcome_t outcome = options_parse(&options, argc, argv);
    outcome = outcome ? outcome : dispatch(&options);
    if (!outcome && ferror(stdout)) {
        outcome = fail(CTL_REFUSED, "The result could not be written to standard output.");
    }
    if (outcome) {
        remark("ballastctl: %s", failure_text());
    }
    return (int)outcome;
}
