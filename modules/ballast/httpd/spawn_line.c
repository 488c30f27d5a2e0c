#include "httpd/spawn_line.h"

#include "core/text.h"
#include "core/values.h"
#include "httpd/directives.h"
#include "httpd/plan.h"
#include "httpd/spawn.h"
#include "spawn/listener.h"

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

const char *ballast_spawn_line_begin(cmd_parms *cmd, const char *balancer, const char *command,
                                     ballast_spawn_line_t **line)
{
    *line = apr_pcalloc(cmd->pool, sizeof **line);
    (*line)->server = cmd->server;
    (*line)->balancer = apr_pstrdup(cmd->pool, balancer);
    (*line)->where = apr_psprintf(cmd->pool, "line %d of %s", cmd->directive->line_num,
                                  cmd->directive->filename);
    ballast_values_default(cmd->temp_pool, &bounds, &(*line)->crew.bounds);

    ballast_program_t *program = &(*line)->crew.program;
    program->directory = "/";
    program->environment = apr_array_make(cmd->pool, 4, sizeof(char *));
    APR_ARRAY_PUSH(program->environment, const char *) = USUAL_PATH;
    program->words = apr_array_make(cmd->pool, 4, sizeof(char *));
    while (*command) {
        APR_ARRAY_PUSH(program->words, const char *) = ap_getword_conf(cmd->pool, &command);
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
        return apr_psprintf(pool, "user must name a user other than root, not \"%s\".", value);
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
        return apr_psprintf(pool, "group must name a group other than root, not \"%s\".", value);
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
    ballast_crew_t *crew = line;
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
        crew->program.directory = ap_server_root_relative(cmd->pool, value);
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
        return "scheme= is needed: fcgi, http, scgi or uwsgi";
    }
    const char *text =
        apr_array_pstrcat(pool, apr_array_append(pool, program->words, program->environment), '\n');
    bool has_socket = strstr(text, BALLAST_SOCKET_MARK);
    if (strstr(text, BALLAST_PORT_MARK)) {
        program->handover = BALLAST_OWN_PORT;
        return has_socket ? "use either {socket} or {port}" : NULL;
    }
    bool is_fcgi = strcmp(program->scheme, "fcgi") == 0;
    program->handover = has_socket ? BALLAST_OWN_SOCKET
                        : is_fcgi  ? BALLAST_ON_STDIN
                                   : BALLAST_LISTEN_FDS;
    const char *prefix = ballast_socket_prefix(pool);
    if (!prefix || strlen(prefix) + BALLAST_SOCKET_SUFFIX >= BALLAST_SOCKET_SIZE ||
        strpbrk(prefix, "|%?#")) {
        return "sockets are made in DefaultRuntimeDir, which may then have at most 71 bytes and "
               "none of | % ? #";
    }
    return NULL;
}

static const char *missing_part(apr_pool_t *pool, const ballast_program_t *program)
{
    const char *path = APR_ARRAY_IDX(program->words, 0, const char *);
    const char *module_name = ballast_scheme_module(program->scheme);
    struct stat info;
    if (stat(path, &info) < 0) {
        return apr_psprintf(pool, "%s cannot be run: %s", path, strerror(errno));
    }
    if (!S_ISREG(info.st_mode) || !(info.st_mode & (S_IXUSR | S_IXGRP | S_IXOTH))) {
        return apr_psprintf(pool, "%s is not an executable file", path);
    }
    if (!ap_is_directory(pool, program->directory)) {
        return apr_psprintf(pool, "dir=%s is not a directory", program->directory);
    }
    return ap_find_linked_module(module_name)
               ? NULL
               : apr_psprintf(pool, "scheme=%s needs %s, which is not loaded", program->scheme,
                              module_name);
}

/* An error during a reload would end httpd, and with it the processes that still work. */
static const char *check_parts(apr_pool_t *pool, const ballast_spawn_line_t *line)
{
    const char *missing = missing_part(pool, &line->crew.program);
    if (missing && ballast_spawn_is_reloading()) {
        ballast_warn("BallastSpawn on %s: %s.", line->where, missing);
        return NULL;
    }
    return missing;
}

static bool sets_maxbusy(const server_rec *server, const char *balancer)
{
    const apr_array_header_t *lines = ballast_lines_of(server, balancer);
    for (int i = 0; i < lines->nelts; i++) {
        const ballast_field_t *field = APR_ARRAY_IDX(lines, i, ballast_line_t).field;
        if (field && strcmp(field->name, "maxbusy") == 0) {
            return true;
        }
    }
    return false;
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
        !sets_maxbusy(line->server, line->balancer)) {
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
    for (int i = 0; i < ballast.spawn_lines->nelts; i++) {
        ballast_spawn_line_t *line = APR_ARRAY_IDX(ballast.spawn_lines, i, ballast_spawn_line_t *);
        const char *error = settle_bounds(&line->crew.bounds);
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
