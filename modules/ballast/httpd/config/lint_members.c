#include "httpd/config/lint_members.h"

#include "common/urls.h"
#include "formats/probe/dialog.h"
#include "httpd/config/lines.h"
#include "httpd/members/addresses.h"
#include "httpd/members/defaults.h"
#include "httpd/mod_proxy/tls.h"

typedef struct {
    apr_pool_t *pool;
    const ballast_local_balancer_t *local;
    bool checks_names; /* mod_ssl compares a certificate with the name that was asked for */
    apr_hash_t *told;  /* for this balancer, so that a large pool gets each warning once */
} lint_t;

typedef struct {
    const char *label, *scheme;
    bool has_name;
    const ballast_member_settings_t *settings;
} subject_t;

static bool is_web(const char *scheme)
{
    return *scheme == 'h' || *scheme == 'w';
}

static bool preserves_host(const lint_t *lint)
{
    const apr_array_header_t *servers = lint->local->servers;
    bool preserves = false;
    for (int i = 0; !preserves && i < servers->nelts; i++) {
        preserves = ballast_preserves_host(ballast_section_config(
            lint->pool, APR_ARRAY_IDX(servers, i, server_rec *), lint->local->plan.name));
    }
    return preserves;
}

static const char *fault_of_question(const subject_t *member, const char *scheme)
{
    const ballast_member_settings_t *settings = member->settings;
    bool judges = *settings->probebody || *settings->probedrain ||
                  strcmp(settings->probestatus, "200-399") != 0;
    bool has_status = *settings->probe == '/' && strcmp(scheme, "ajp") != 0;
    bool same_protocol = strcmp(scheme, member->scheme) == 0 ||
                         (is_web(scheme) && is_web(member->scheme) &&
                          ballast_scheme_has_tls(scheme) == ballast_scheme_has_tls(member->scheme));
    if (judges && !has_status) {
        return "gets no status or body, so probestatus, probebody and probedrain have no effect. "
               "They need a path, and beside AJP also probescheme=http and probeport";
    }
    if (strcmp(settings->probe, "tcp") != 0 && !same_protocol && !settings->probeport) {
        return "is bound to fail, as it speaks another protocol to the member's own port. Set "
               "probeport";
    }
    return NULL;
}

static const char *fault_of_probe(const lint_t *lint, const subject_t *member)
{
    const ballast_member_settings_t *settings = member->settings;
    const char *scheme = ballast_probe_scheme(settings, member->scheme);
    bool has_tls = ballast_scheme_has_tls(scheme) && strcmp(settings->probe, "tcp") != 0;
    if (has_tls && lint->local->tls_lacks) {
        return apr_pstrcat(lint->pool, "is bound to fail, as it needs ", lint->local->tls_lacks,
                           NULL);
    }
    if (has_tls && lint->checks_names && !member->has_name && !*settings->probehost &&
        preserves_host(lint)) {
        return "will fail unless the certificate is for that address: requests check it against "
               "the "
               "client's Host, but a probe has no client. Set probehost to a name in the "
               "certificate";
    }
    return fault_of_question(member, scheme);
}

static void lint_probe(const lint_t *lint, const subject_t *member)
{
    const char *fault = *member->settings->probe ? fault_of_probe(lint, member) : NULL;
    if (fault && !apr_hash_get(lint->told, fault, APR_HASH_KEY_STRING)) {
        apr_hash_set(lint->told, fault, APR_HASH_KEY_STRING, fault);
        ballast_warn("%s: the probe of %s %s.", BALLAST_LABEL(&lint->local->plan), member->label,
                     fault);
    }
}

/* Without either of these, requests fail while the member looks well. */
static void lint_defaults(const ballast_local_balancer_t *local)
{
    const ballast_connection_t *own = &local->defaults->connection;
    for (apr_hash_index_t *at = apr_hash_first(NULL, local->inherited); at;
         at = apr_hash_next(at)) {
        const ballast_connection_t *agreed =
            &((ballast_defaults_t *)apr_hash_this_val(at))->connection;
        bool lacks_secret = *agreed->secret && !*own->secret;
        if (lacks_secret || (*agreed->upgrade && !*own->upgrade)) {
            ballast_warn(
                "%s: its configured members have %s=, but BallastMemberDefaults has not, so "
                "other members will lack it. Add it there.",
                BALLAST_LABEL(&local->plan), lacks_secret ? "secret" : "upgrade");
        }
    }
}

static void lint_balancer(const lint_t *lint)
{
    const ballast_balancer_plan_t *plan = &lint->local->plan;
    for (int i = 0; i < plan->member_count; i++) {
        const ballast_member_plan_t *member = &plan->members[i];
        const ballast_parsed_t *parsed =
            apr_hash_get(lint->local->configured, member->url, APR_HASH_KEY_STRING);
        const proxy_worker_shared *shared = parsed->worker->s;
        lint_probe(lint,
                   &(subject_t){member->url, shared->scheme,
                                *shared->uds_path || ballast_has_name(shared), &member->settings});
    }
    for (int i = 0; i < plan->discovery_count; i++) {
        const ballast_discover_line_t *line = (const ballast_discover_line_t *)plan->discoveries[i];
        ballast_member_settings_t settings =
            ballast_plan_settings(plan, line->plan.source, line->plan.id, line->scheme);
        lint_probe(lint,
                   &(subject_t){apr_pstrcat(lint->pool, "each member from ", line->label, NULL),
                                line->scheme, true, &settings});
    }
    if (lint->local->defaults) {
        lint_defaults(lint->local);
    }
}

void ballast_lint_members(apr_pool_t *scratch)
{
    bool checks_names = !ballast_config_places(scratch, "SSLProxyCheckPeerName", "Off")->nelts &&
                        (!ballast_config_places(scratch, "SSLProxyCheckPeerCN", "Off")->nelts ||
                         ballast_config_places(scratch, "SSLProxyCheckPeerName", "On")->nelts);
    for (int i = 0; i < ballast.locals->nelts; i++) {
        lint_balancer(&(lint_t){scratch,
                                APR_ARRAY_IDX(ballast.locals, i, ballast_local_balancer_t *),
                                checks_names, apr_hash_make(scratch)});
    }
}
