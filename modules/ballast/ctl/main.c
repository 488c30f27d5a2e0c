/* ballastctl: from the command line to a command, and from its outcome to the exit code. */
#include "commands.h"
#include "group.h"
#include "http.h"
#include "output.h"
#include "pace.h"
#include "text.h"

#include <limits.h>
#include <locale.h>
#include <string.h>

#define QUOTED(word) #word
#define TEXT_OF(macro) QUOTED(macro)

#define ALWAYS (OPTION_URL | OPTION_CACERT | OPTION_HTTP_TIMEOUT | OPTION_JSON | OPTION_VHOST)
#define EDITS (OPTION_FORCE | OPTION_REASON | OPTION_LOCAL)
#define MEMBER_EDITS (EDITS | OPTION_GROUP)
#define WAITS (OPTION_WAIT | OPTION_TIMEOUT)
#define ROLLS (OPTION_TIMEOUT | OPTION_IDLE | OPTION_READY | OPTION_GRACE | OPTION_RESUME)

typedef struct {
    const char *name, *usage;
    int least_words, most_words;
    unsigned options;

    /* What the first words name. That is found on every server before any is changed. */
    enum { NOTHING, OWN_BALANCER /* which a fleet does not share */, BALANCER, MEMBER } finds;
    const char *help;

    /* One of the two. */
    outcome_t (*on_site)(site_t *site, char **words);
    outcome_t (*on_each)(target_t *target, char **words);
} command_t;

static const command_t commands[] = {
    {"status", "[BALANCER]", 0, 1, OPTION_WATCH, NOTHING, "show members and overrides",
     .on_site = command_status},
    {"drain", "BALANCER MEMBER", 2, 2, MEMBER_EDITS | WAITS | OPTION_IDLE | OPTION_GRACE, MEMBER,
     "send it only its own sessions", .on_site = command_drain},
    {"disable", "BALANCER MEMBER", 2, 2, MEMBER_EDITS | WAITS | OPTION_GRACE, MEMBER,
     "send it nothing", .on_site = command_disable},
    {"enable", "BALANCER MEMBER", 2, 2, MEMBER_EDITS, MEMBER, "put it back in service",
     .on_each = command_enable},
    {"add", "BALANCER URL [KEY=VALUE...]", 2, INT_MAX, EDITS, BALANCER, "add a member",
     .on_each = command_add},
    {"remove", "BALANCER MEMBER", 2, 2, EDITS, MEMBER, "remove a member",
     .on_each = command_remove},
    {"restore", "BALANCER MEMBER", 2, 2, EDITS, BALANCER, "bring back a removed member",
     .on_each = command_restore},
    {"sync", "BALANCER FILE", 2, 2, EDITS & ~OPTION_LOCAL, BALANCER,
     "make the file's members the added ones", .on_each = command_sync},
    {"set", "BALANCER [MEMBER] KEY=VALUE...", 2, INT_MAX, MEMBER_EDITS, BALANCER,
     "override settings", .on_each = command_set},
    {"reset", "BALANCER [MEMBER] [KEY...]", 1, INT_MAX, MEMBER_EDITS | OPTION_ALL, BALANCER,
     "drop overrides", .on_each = command_reset},
    {"diff", "[BALANCER]", 0, 1, 0, NOTHING, "list what differs from the configuration",
     .on_site = command_diff},
    {"export", "[BALANCER]", 0, 1, 0, NOTHING, "print the lines that make that permanent",
     .on_site = command_export},
    {"roll", "BALANCER -- COMMAND...", 1, 1, (MEMBER_EDITS & ~OPTION_LOCAL) | ROLLS, BALANCER,
     "restart the members one by one", .on_site = command_roll},
    {"rollout", "BALANCER [GROUP]", 1, 2,
     (EDITS & ~OPTION_LOCAL) | WAITS | OPTION_STEPS | OPTION_INTERVAL | OPTION_ABORT, BALANCER,
     "raise a group's share while it does well", .on_site = command_rollout},
    {"restart", "BALANCER", 1, 1, OPTION_REASON | WAITS, OWN_BALANCER,
     "replace its spawned processes", .on_each = command_restart},
    {"events", "[BALANCER]", 0, 1, OPTION_WATCH, NOTHING, "list edits and changes of state",
     .on_site = command_events},
    {"requests", "BALANCER", 1, 1, 0, NOTHING, "list failed and slow requests",
     .on_site = command_requests},
    {"fleet", "", 0, 0, OPTION_WATCH, NOTHING, "show the servers of the fleet",
     .on_site = command_fleet},
    {"forget", "SERVER", 1, 1, 0, NOTHING, "stop waiting for a silent server",
     .on_site = command_forget},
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
    int count = options->word_count - 1 + (command->finds == MEMBER && options->group);
    bool rest_fits =
        command->on_site == command_roll ? options->rest && *options->rest : !options->rest;
    if (count < command->least_words || count > command->most_words || !rest_fits) {
        return fail(CTL_USAGE, "Usage: ballastctl %s %s", command->name, command->usage);
    }
    return options_restrict(options, ALWAYS | command->options);
}

static outcome_t find(const command_t *command, site_t *site, char **words)
{
    bool may_name_member = command->on_each == command_set || command->on_each == command_reset;
    outcome_t outcome = command->finds ? site_find_balancer(site, words[0]) : CTL_OK;
    if (!outcome && command->finds >= BALANCER) {
        outcome = site_merge_fleets(site);
    }
    if (!outcome && site->options->group) {
        outcome = group_find(site);
    } else if (!outcome && (command->finds == MEMBER || (may_name_member && site->count > 1 &&
                                                         names_member(site->servers, words[1])))) {
        outcome = site_find_member(site, words[1]);
    }
    return outcome && site->count > 1 ? fail(outcome, "%s Nothing was changed.", failure_text())
                                      : outcome;
}

static outcome_t run_on(target_t *target, void *context)
{
    const command_t *command = context;
    return command->on_each(target, target->api->options->words + 1);
}

static outcome_t run(const command_t *command, const options_t *options)
{
    site_t site = site_create(options);
    char **words = options->words + 1;
    outcome_t outcome = check_usage(command, options);
    outcome = outcome ? outcome : http_open(options);
    outcome = outcome ? outcome : find(command, &site, words);
    if (!outcome) {
        outcome = command->on_site ? command->on_site(&site, words)
                                   : site_change(&site, run_on, (void *)command);
    }
    site_release(&site);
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
    if (outcome && outcome != CTL_DIFFERS) {
        remark("ballastctl: %s", failure_text());
    }
    options_release(&options);
    return (int)outcome;
}
