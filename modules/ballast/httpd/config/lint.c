#include "httpd/config/lint.h"

#include "core/text.h"
#include "httpd/config/lines.h"
#include "httpd/config/plan.h"
#include "httpd/members/url.h"
#include "httpd/members/validate.h"
#include "httpd/mod_proxy/settings.h"
#include "httpd/mod_proxy/sizes.h"

#define DIGITS "0123456789"

/* mod_proxy reads these up to the first character that does not fit. */
static void lint_number(const cmd_parms *cmd, const char *key, const char *value)
{
    static const struct {
        const char *keys, *characters, *unit, *wanted;
    } numbers[] = {
        {" loadfactor ", DIGITS ".", "", "a number with a decimal point"},
        {" retry ttl timeout ", DIGITS, "s", "a whole number of seconds"},
        {" flushwait ", DIGITS, "ms", "a whole number of milliseconds"},
        {" min max smax lbset maxattempts growth hcpasses hcfails ", DIGITS, "", "a whole number"},
        {" iobuffersize receivebuffersize responsefieldsize ", DIGITS, "", "a number of bytes"},
    };
    const char *spaced = apr_pstrcat(cmd->temp_pool, " ", key, " ", NULL);
    for (int i = 0; i < BALLAST_COUNT_OF(numbers); i++) {
        int length = (int)strspn(value, numbers[i].characters);
        if (ap_strcasestr(numbers[i].keys, spaced) && value[length] &&
            ap_cstr_casecmp(value + length, numbers[i].unit) != 0) {
            ballast_warn("mod_proxy reads %s=%s on %s as %s=%.*s%s. Write %s, or leave it out.",
                         key, value, ballast_where(cmd), key, length ? length : 1,
                         length ? value : "0", numbers[i].unit, numbers[i].wanted);
        }
    }
}

const char *ballast_lint_parameter(const cmd_parms *cmd, const char *word, bool of_member)
{
    const char *value = word;
    const char *key = ap_getword(cmd->temp_pool, &value, '=');
    const ballast_field_t *field = ballast_field_named(&ballast_balancer_fields, key);
    field = field || of_member ? field : ballast_field_named(&ballast_member_fields, key);
    if (field && field->ours) {
        return apr_psprintf(cmd->temp_pool, "%s is set with BallastSet, not with %s.", field->name,
                            cmd->cmd->name);
    }
    if (*value == '"' || *value == '\'') {
        ballast_warn(
            "mod_proxy takes the quotes in %s on %s for part of the value. Put them around "
            "the whole key=value, or leave them out.",
            ap_cstr_casecmp(key, "secret") == 0 ? key : word, ballast_where(cmd));
    } else if (ap_cstr_casecmp(key, "stickysession") == 0 &&
               strlen(value) >= PROXY_BALANCER_MAX_STICKY_SIZE) {
        ballast_warn("mod_proxy cuts stickysession on %s to %d bytes. Use shorter names.",
                     ballast_where(cmd), PROXY_BALANCER_MAX_STICKY_SIZE - 1);
    } else {
        lint_number(cmd, key, value);
    }
    bool names_method = !of_member && ap_cstr_casecmp(key, "lbmethod") == 0;
    const ballast_problem_t *problem =
        names_method ? ballast_validate(cmd->temp_pool, NULL, (ballast_ref_t){0}, field, value)
                     : NULL;
    return problem
               ? apr_pstrcat(cmd->temp_pool, problem->detail, " Any other needs its module.", NULL)
               : NULL;
}

void ballast_lint_pass(const cmd_parms *cmd, const char *path, const char *url)
{
    if (*path && path[strlen(path) - 1] == '/' && !strchr(url + strlen(BALANCER_PREFIX), '/')) {
        ballast_warn("ProxyPass on %s sends %spage to %spage. End both in a slash, or neither.",
                     ballast_where(cmd), path, url);
    }
}

/* mod_proxy takes a port modulo 65536. */
static bool has_wrapped_port(apr_pool_t *pool, const char *url)
{
    apr_uri_t uri;
    return apr_uri_parse(pool, url, &uri) == APR_SUCCESS && uri.port_str &&
           apr_atoi64(uri.port_str) > APR_UINT16_MAX;
}

static void lint_member_line(apr_pool_t *scratch, const ballast_line_t *line)
{
    const ballast_view_t *view = ballast_view_named(scratch, line->server, line->balancer);
    proxy_worker *worker;
    if (!view ||
        ballast_worker_define(scratch, line->value, ballast_proxy_conf(line->server), &worker)) {
        return;
    }
    const ballast_local_balancer_t *local = view->local;
    const char *module_name = ballast_scheme_module(worker->s->scheme);
    if (local->server != line->server) {
        ballast_warn(
            "BalancerMember on %s has no effect: the main server defines balancer://%s too, "
            "and mod_proxy gives the virtual host those members instead. Rename one of the "
            "balancers.",
            line->where, line->balancer);
    } else if (!apr_hash_get(local->configured, ap_proxy_worker_name(scratch, worker),
                             APR_HASH_KEY_STRING)) {
        ballast_warn(
            "BalancerMember on %s has no effect: mod_proxy takes %s for an earlier member, "
            "whose URL starts the same way. %s",
            line->where, line->value,
            *worker->s->uds_path ? "Give each socket its own host name after the \"|\"."
                                 : "Put the longer URL first.");
    } else if (has_wrapped_port(scratch, line->value)) {
        ballast_warn("BalancerMember on %s has a port above 65535, which mod_proxy reads as %d.",
                     line->where, worker->s->port);
    } else if (!module_name) {
        ballast_warn("BalancerMember on %s has the scheme \"%s\", which no module of httpd speaks. "
                     "Check its spelling.",
                     line->where, worker->s->scheme);
    } else if (ballast_scheme_lacks(scratch, local, worker->s->scheme)) {
        ballast_warn("BalancerMember on %s needs %s. Its requests will fail.", line->where,
                     ballast_scheme_lacks(scratch, local, worker->s->scheme));
    }
}

static bool names_a_method(const server_rec *server, const char *balancer)
{
    const apr_array_header_t *lines = ballast_lines_of(server, balancer);
    for (int i = 0; i < lines->nelts; i++) {
        if (APR_ARRAY_IDX(lines, i, ballast_line_t).kind == BALLAST_LINE_METHOD) {
            return true;
        }
    }
    return false;
}

static void lint_view(const server_rec *server, const proxy_balancer *balancer)
{
    const ballast_view_t *view = ballast_view_of(balancer);
    const ballast_local_balancer_t *local = view->local;
    const ballast_view_t *own = local->own_view;
    const char *nonce = ballast_configured_nonce(balancer);
    const char *own_nonce = ballast_configured_nonce(own->balancer);
    bool is_own = server == local->server;

    bool declared = local->spawn || balancer->growth_set || balancer->section_config ||
                    ballast_lines_of(server, local->plan.name)->nelts;
    if (is_own && !local->plan.member_count && !declared) {
        ballast_warn("%s has no members and no settings. Check the spelling of its name.",
                     BALLAST_LABEL(&local->plan));
    }
    if (nonce && !*nonce && (is_own || !own_nonce || *own_nonce)) {
        ballast_warn("%s has nonce=None, so only the Referer or Origin header shows that an edit "
                     "is not forged. mod_proxy_balancer ignored such edits; here they apply.",
                     BALLAST_LABEL(&local->plan));
    }
    if (!is_own && strcmp(view->configured.lbmethod, "byrequests") == 0 &&
        view->method != own->method && !names_a_method(server, local->plan.name)) {
        ballast_warn("The virtual host on line %u of %s uses byrequests for %s, not %s: mod_proxy "
                     "resets the method when a virtual host names a balancer. Add lbmethod=%s to "
                     "its ProxyPass.",
                     server->defn_line_number, server->defn_name, BALLAST_LABEL(&local->plan),
                     own->configured.lbmethod, own->configured.lbmethod);
    }
}

void ballast_lint_plan(apr_pool_t *scratch)
{
    apr_pool_t *pool;
    apr_pool_create(&pool, scratch);
    const apr_array_header_t *lines = ballast_lines();
    for (int i = 0; i < lines->nelts; i++) {
        const ballast_line_t *line = &APR_ARRAY_IDX(lines, i, ballast_line_t);
        if (line->kind == BALLAST_LINE_MEMBER) {
            lint_member_line(pool, line);
            apr_pool_clear(pool);
        }
    }
    for (const server_rec *server = ballast.main_server; server; server = server->next) {
        const apr_array_header_t *balancers = ballast_proxy_conf(server)->balancers;
        for (int i = 0; i < balancers->nelts; i++) {
            lint_view(server, BALLAST_PROXY_ITEM(balancers, i, proxy_balancer));
        }
    }
}
