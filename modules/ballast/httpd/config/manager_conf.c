#include "httpd/config/manager_conf.h"

#include "core/fields.h"
#include "httpd/config/pairs.h"

void *ballast_manager_conf_create(apr_pool_t *pool, char *directory)
{
    (void)directory;
    return apr_pmemdup(pool, &(ballast_manager_conf_t){BALLAST_AUTO, BALLAST_AUTO, NULL},
                       sizeof(ballast_manager_conf_t));
}

void *ballast_manager_conf_merge(apr_pool_t *pool, void *base, void *add)
{
    const ballast_manager_conf_t *outer = base;
    ballast_manager_conf_t *merged = apr_pmemdup(pool, add, sizeof *merged);
    merged->all_vhosts =
        merged->all_vhosts == BALLAST_AUTO ? outer->all_vhosts : merged->all_vhosts;
    merged->read_only = merged->read_only == BALLAST_AUTO ? outer->read_only : merged->read_only;
    merged->origin = merged->origin ? merged->origin : outer->origin;
    return merged;
}

static const char *choose(apr_pool_t *pool, const char *key, const char *value, const char *no,
                          const char *yes, int *choice)
{
    *choice = ap_cstr_casecmp(value, yes) == 0;
    return *choice || ap_cstr_casecmp(value, no) == 0
               ? NULL
               : apr_psprintf(pool, "%s must be %s or %s, not \"%s\".", key, no, yes, value);
}

static const char *take_manager_setting(cmd_parms *cmd, void *config, const char *key,
                                        const char *value)
{
    ballast_manager_conf_t *conf = config;
    apr_pool_t *pool = cmd->temp_pool;
    if (ap_cstr_casecmp(key, "scope") == 0) {
        return choose(pool, key, value, "vhost", "all", &conf->all_vhosts);
    }
    if (ap_cstr_casecmp(key, "readonly") == 0) {
        return choose(pool, key, value, "Off", "On", &conf->read_only);
    }
    if (ap_cstr_casecmp(key, "origin") != 0) {
        return apr_psprintf(pool, "unknown key \"%s\". The keys are scope, readonly, origin.", key);
    }
    apr_uri_t uri;
    conf->origin = value;
    if (apr_uri_parse(pool, value, &uri) != APR_SUCCESS || !uri.scheme || !uri.hostname ||
        !*uri.hostname ||
        (ap_cstr_casecmp(uri.scheme, "http") != 0 && ap_cstr_casecmp(uri.scheme, "https") != 0)) {
        return apr_psprintf(pool, "origin must be a URL such as https://ops.example, not \"%s\".",
                            value);
    }
    return NULL;
}

const char *ballast_manager_conf_set(cmd_parms *cmd, void *config, const char *arguments)
{
    return ballast_each_pair(cmd, arguments, take_manager_setting, config);
}
