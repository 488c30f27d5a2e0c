#include "httpd/config/spawn_line.h"

#include "core/text.h"
#include "core/values.h"
#include "httpd/config/lines.h"
#include "httpd/config/plan.h"
#include "httpd/members/defaults.h"
#include "httpd/mod_proxy/settings.h"
#include "spawn/listener.h"

#include <apr_lib.h>
#include <errno.h>
#include <grp.h>
#include <pwd.h>
#include <stddef.h>
#include <sys/stat.h>
#include <unistd.h>
#include <unixd.h>

#define MOST_PROCESSES 1024
#define USUAL_MAXPROCS 4
#define USUAL_PATH "PATH=/usr/local/bin:/usr/bin:/bin"

#define BOUND(id, kind, default_text)                                                              \
    .name = #id, .type = BALLAST_##kind, .offset = offsetof(ballast_bounds_t, id),                 \
    .size = sizeof(apr_int64_t), .initial = (default_text)

static const ballast_field_t bound_fields[] = {
    {BOUND(minprocs, COUNT, "1"), .max = MOST_PROCESSES},
    {BOUND(maxprocs, COUNT, "auto"), .min = 1, .max = MOST_PROCESSES},
    {BOUND(idle, DURATION, "60s"), .min = apr_time_from_msec(100), .max = apr_time_from_sec(86400)},
    {BOUND(maxrequests, COUNT, "0"), .max = 1000000000},
};
static const ballast_fields_t bounds = {bound_fields, BALLAST_COUNT_OF(bound_fields),
                                        sizeof(ballast_bounds_t)};

const char *ballast_socket_prefix(apr_pool_t *pool)
{
    return ap_runtime_dir_relative(pool, "ballast-");
}

static bool is_quote(char c)
{
    return c == '"' || c == '\'';
}

/* ap_getword_conf() would see a quote only at the start of a word, and so cut --name='a b' in two.
 * Returns the quote that is left open, or 0. */
static char split_command(const char *text, apr_array_header_t *words)
{
    char *out = apr_palloc(words->pool, strlen(text) + 1);
    char quote = 0;
    while (*text) {
        if (apr_isspace(*text)) {
            text++;
            continue;
        }
        APR_ARRAY_PUSH(words, const char *) = out;
        for (; *text && (quote || !apr_isspace(*text)); text++) {
            if (*text == '\\' && text[1] && strchr("\\\"' ", text[1])) {
                *out++ = *++text;
            } else if (quote ? *text == quote : is_quote(*text)) {
                quote = (char)(quote ? 0 : *text);
            } else {
                *out++ = *text;
            }
        }
        *out++ = '\0';
    }
    return quote;
}

const char *ballast_spawn_line_begin(cmd_parms *cmd, const char *balancer, const char *command,
                                     ballast_spawn_line_t **line)
{
    *line = apr_pcalloc(cmd->pool, sizeof **line);
    (*line)->server = cmd->server;
    (*line)->balancer = apr_pstrdup(cmd->pool, balancer);
    (*line)->where = apr_pstrdup(cmd->pool, ballast_where(cmd));
    ballast_values_default(cmd->temp_pool, &bounds, &(*line)->crew.bounds);

    ballast_program_t *program = &(*line)->crew.program;
    program->directory = "/";
    program->environment = apr_array_make(cmd->pool, 4, sizeof(char *));
    APR_ARRAY_PUSH(program->environment, const char *) = USUAL_PATH;
    program->words = apr_array_make(cmd->pool, 4, sizeof(char *));
    char open_quote = split_command(command, program->words);
    if (open_quote) {
        return apr_psprintf(cmd->pool, "BallastSpawn: a %c in the command is never closed.",
                            open_quote);
    }
    if (!program->words->nelts || *APR_ARRAY_IDX(program->words, 0, const char *) != '/') {
        return "BallastSpawn: the command comes first, and begins with an absolute path.";
    }
    APR_ARRAY_PUSH(ballast.spawn_lines, ballast_spawn_line_t *) = *line;
    return ballast_balancer_define(cmd->pool, cmd->server, balancer);
}

static const char *take_scheme(apr_pool_t *pool, ballast_program_t *program, const char *value)
{
    static const char *const schemes[] = {"fcgi", "http", "scgi", "uwsgi"};
    for (int i = 0; i < BALLAST_COUNT_OF(schemes); i++) {
        if (ap_cstr_casecmp(value, schemes[i]) == 0) {
            program->scheme = schemes[i];
            return NULL;
        }
    }
    return apr_psprintf(pool, "scheme must be fcgi, http, scgi or uwsgi, not \"%s\".", value);
}

static const char *take_user(apr_pool_t *pool, ballast_spawn_line_t *line, const char *value)
{
    const struct passwd *user = getpwnam(value);
    if (!user || user->pw_uid == 0) {
        return apr_psprintf(pool, "user must be the name of a user other than root, not \"%s\".",
                            value);
    }
    line->has_user = true;
    line->crew.program.user = user->pw_uid;
    line->crew.program.group = line->has_group ? line->crew.program.group : user->pw_gid;
    return NULL;
}

static const char *take_group(apr_pool_t *pool, ballast_spawn_line_t *line, const char *value)
{
    const struct group *group = getgrnam(value);
    if (!group || group->gr_gid == 0) {
        return apr_psprintf(pool, "group must be the name of a group other than root, not \"%s\".",
                            value);
    }
    line->has_group = true;
    line->crew.program.group = group->gr_gid;
    return NULL;
}

static const char *take_variable(apr_pool_t *pool, apr_array_header_t *environment,
                                 const char *value)
{
    apr_size_t length = strcspn(value, "=");
    if (!length || !value[length]) {
        return apr_psprintf(pool, "env must be NAME=VALUE, not \"%s\".", value);
    }
    const char *text = value + length + 1;
    if (is_quote(*text)) {
        apr_size_t size = strlen(text);
        if (size < 2 || text[size - 1] != *text) {
            return "a value with spaces is written as env=\"NAME=two words\".";
        }
        value = apr_psprintf(environment->pool, "%.*s=%.*s", (int)length, value, (int)size - 2,
                             text + 1);
    }
    for (int i = 0; i < environment->nelts; i++) {
        if (strncmp(APR_ARRAY_IDX(environment, i, const char *), value, length + 1) == 0) {
            APR_ARRAY_IDX(environment, i, const char *) = value;
            return NULL;
        }
    }
    APR_ARRAY_PUSH(environment, const char *) = value;
    return NULL;
}

const char *ballast_spawn_line_take(cmd_parms *cmd, void *line, const char *key, const char *value)
{
    apr_pool_t *pool = cmd->temp_pool;
    ballast_crew_t *crew = &((ballast_spawn_line_t *)line)->crew;
    const ballast_field_t *field = ballast_field_named(&bounds, key);
    if (field) {
        const ballast_problem_t *problem = ballast_value_parse(pool, field, value, &crew->bounds);
        return problem ? problem->detail : NULL;
    }
    if (ap_cstr_casecmp(key, "scheme") == 0) {
        return take_scheme(pool, &crew->program, value);
    }
    if (ap_cstr_casecmp(key, "user") == 0) {
        return take_user(pool, line, value);
    }
    if (ap_cstr_casecmp(key, "group") == 0) {
        return take_group(pool, line, value);
    }
    if (ap_cstr_casecmp(key, "env") == 0) {
        return take_variable(pool, crew->program.environment, value);
    }
    if (ap_cstr_casecmp(key, "dir") == 0) {
        crew->program.directory = *value ? ap_server_root_relative(cmd->pool, value) : NULL;
        return crew->program.directory ? NULL : "dir must be a path.";
    }
    return apr_psprintf(pool,
                        "unknown key \"%s\". The keys are scheme, minprocs, maxprocs, idle, "
                        "maxrequests, user, group, dir, env.",
                        key);
}

static const char *settle_bounds(ballast_bounds_t *given)
{
    if (given->maxprocs == BALLAST_AUTO) {
        given->maxprocs = given->minprocs > USUAL_MAXPROCS ? given->minprocs : USUAL_MAXPROCS;
    }
    return given->minprocs > given->maxprocs ? "minprocs may not exceed maxprocs" : NULL;
}

static const char *settle_users(ballast_spawn_line_t *line)
{
    ballast_program_t *program = &line->crew.program;
    bool is_root = geteuid() == 0;
    program->client_user = is_root ? ap_unixd_config.user_id : geteuid();
    program->client_group = is_root ? ap_unixd_config.group_id : getegid();
    program->user = line->has_user ? program->user : program->client_user;
    program->group = line->has_user || line->has_group ? program->group : program->client_group;
    if (!is_root && (program->user != geteuid() || program->group != getegid())) {
        ballast_warn("BallastSpawn on %s names another user or group, which works only if root "
                     "starts httpd.",
                     line->where);
    }
    bool stays_root = !program->user || program->user == (uid_t)-1 ||
                      (is_root && (!program->group || program->group == (gid_t)-1));
    return stays_root ? "processes never run as root. Set User and Group, or user= and group="
                      : NULL;
}

static const char *settle_handover(apr_pool_t *pool, ballast_program_t *program)
{
    if (!program->scheme) {
        return "scheme= is needed, outside the command's quotes: fcgi, http, scgi or uwsgi";
    }
    const char *text =
        apr_array_pstrcat(pool, apr_array_append(pool, program->words, program->environment), '\n');
    bool has_socket = ballast_find_mark(text, BALLAST_SOCKET_MARK);
    if (ballast_find_mark(text, BALLAST_PORT_MARK)) {
        program->handover = BALLAST_OWN_PORT;
        return has_socket ? "use either {socket} or {port}" : NULL;
    }
    bool is_fcgi = strcmp(program->scheme, "fcgi") == 0;
    program->handover = has_socket ? BALLAST_OWN_SOCKET
                        : is_fcgi  ? BALLAST_ON_STDIN
                                   : BALLAST_LISTEN_FDS;
    const char *prefix = ballast_socket_prefix(pool);
    if (!prefix || strlen(prefix) + BALLAST_SOCKET_SUFFIX >= BALLAST_SOCKET_SIZE ||
        strpbrk(prefix, "|%?#") || !ballast_text_is_printable(prefix)) {
        return "sockets are made in DefaultRuntimeDir, which may then have at most 71 bytes of "
               "UTF-8 and "
               "none of | % ? #";
    }
    return NULL;
}

static bool is_cut_at_a_space(apr_pool_t *pool, const apr_array_header_t *words)
{
    const char *path = APR_ARRAY_IDX(words, 0, const char *);
    for (int i = 1; i < words->nelts; i++) {
        path = apr_pstrcat(pool, path, " ", APR_ARRAY_IDX(words, i, const char *), NULL);
        if (access(path, F_OK) == 0) {
            return true;
        }
    }
    return false;
}

static const char *unusable_file(apr_pool_t *pool, const ballast_program_t *program)
{
    const char *path = APR_ARRAY_IDX(program->words, 0, const char *);
    struct stat info;
    const char *fault = NULL;
    if (stat(path, &info) < 0) {
        fault = apr_psprintf(pool, "%s cannot be run: %s", path, strerror(errno));
    } else if (!S_ISREG(info.st_mode) || !(info.st_mode & (S_IXUSR | S_IXGRP | S_IXOTH))) {
        fault = apr_psprintf(pool, "%s is not an executable file", path);
    }
    if (fault) {
        return apr_pstrcat(pool, fault,
                           is_cut_at_a_space(pool, program->words)
                               ? "; put quotes of its own around a path with spaces"
                               : "",
                           NULL);
    }
    if (!ap_is_directory(pool, program->directory)) {
        return apr_psprintf(pool, "dir=%s is not a directory", program->directory);
    }
    switch (ballast_program_access(program)) {
    case BALLAST_MAY_NOT_ENTER:
        return apr_psprintf(pool, "dir=%s cannot be entered by user %u, group %u",
                            program->directory, program->user, program->group);
    case BALLAST_MAY_NOT_EXECUTE:
        return apr_psprintf(pool, "%s cannot be run by user %u, group %u", path, program->user,
                            program->group);
    default:
        return NULL;
    }
}

/* An error during a reload would end httpd, and with it the processes that still work. A file may
 * yet be mended, so its starts are tried. A process without its module would start well, and
 * displace one that serves. */
static const char *check_parts(apr_pool_t *pool, ballast_spawn_line_t *line)
{
    const ballast_program_t *program = &line->crew.program;
    const char *module_name = ballast_scheme_module(program->scheme);
    const char *missing = unusable_file(pool, program);
    if (!ap_find_linked_module(module_name)) {
        missing = apr_psprintf(pool, "scheme=%s needs %s, which is not loaded", program->scheme,
                               module_name);
        line->crew.obstacle = apr_pstrcat(ballast.pool, "cannot be started: ", missing, NULL);
    }
    bool is_reload = ap_state_query(AP_SQ_CONFIG_GEN) > 1;
    if (missing && is_reload) {
        ballast_warn("BallastSpawn on %s: %s.", line->where, missing);
        return NULL;
    }
    return missing;
}

static bool sets_maxbusy(const ballast_local_balancer_t *local)
{
    const ballast_fields_t *table = &ballast_member_fields;
    return ballast_sets(local->server, local->plan.name, "maxbusy") ||
           (local->defaults && local->defaults->given &
                                   ballast_field_bit(table, ballast_field_named(table, "maxbusy")));
}

static const char *attach(apr_pool_t *pool, ballast_spawn_line_t *line)
{
    const ballast_view_t *view = ballast_view_named(pool, line->server, line->balancer);
    if (!view || view->local->server != line->server) {
        return "all virtual hosts share a balancer's members. Put it where the balancer is defined";
    }
    if (view->local->spawn) {
        return "the balancer has a BallastSpawn line already";
    }
    ballast_balancer_plan_t *plan = &view->local->plan;
    if (strcmp(line->crew.program.scheme, "fcgi") == 0 && !plan->member_defaults.maxbusy &&
        !sets_maxbusy(view->local)) {
        plan->member_defaults.maxbusy = 1;
    }
    line->local = view->local;
    line->local->spawn = line;
    line->crew.maxbusy = plan->member_defaults.maxbusy;
    line->crew.owner = ballast_hash(BALLAST_LABEL(plan));
    line->crew.digest = ballast_program_digest(pool, &line->crew.program);
    return NULL;
}

const char *ballast_spawn_lines_resolve(apr_pool_t *scratch)
{
    apr_int64_t fewest = 0;
    for (int i = 0; i < ballast.spawn_lines->nelts; i++) {
        ballast_spawn_line_t *line = APR_ARRAY_IDX(ballast.spawn_lines, i, ballast_spawn_line_t *);
        const char *error = settle_bounds(&line->crew.bounds);
        fewest += line->crew.bounds.minprocs;
        if (!error && fewest > BALLAST_PLACES) {
            error = "minprocs is too high, with the other lines': " BALLAST_YARD_IS_FULL;
        }
        error = error ? error : settle_users(line);
        error = error ? error : settle_handover(scratch, &line->crew.program);
        error = error ? error : check_parts(scratch, line);
        error = error ? error : attach(scratch, line);
        if (error) {
            return apr_psprintf(ballast.pool, "BallastSpawn on %s: %s.", line->where, error);
        }
    }
    return NULL;
}
