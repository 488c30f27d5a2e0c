#include "httpd/config/fleet_line.h"

#include "common/trim.h"
#include "common/urls.h"
#include "core/text.h"
#include "httpd/config/pairs.h"
#include "httpd/runtime.h"

#include <apr_network_io.h>

#define LARGEST_FILE 65536
#define NAME_LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789.-_"

static const char *take_endpoint(apr_pool_t *pool, ballast_fleet_t *fleet, const char *url)
{
    apr_uri_t uri;
    if (strchr(url, '@')) {
        return "an address may not hold credentials. Give user= and passwordfile=.";
    }
    if (apr_uri_parse(pool, url, &uri) != APR_SUCCESS || !uri.scheme || !uri.hostname ||
        !*uri.hostname || uri.query || uri.fragment || (uri.path && strlen(uri.path) > 1) ||
        strpbrk(url, ", ") || ballast_lacks_brackets(url) ||
        (ap_cstr_casecmp(uri.scheme, "http") != 0 && ap_cstr_casecmp(uri.scheme, "https") != 0)) {
        return apr_psprintf(pool,
                            "\"%s\" is not an address of etcd, such as http://etcd1.example:2379. "
                            "Separate several with spaces.",
                            url);
    }
    ap_str_tolower(uri.scheme);
    APR_ARRAY_PUSH(fleet->endpoints, const char *) =
        apr_pstrcat(pool, uri.scheme, "://", uri.hostinfo, NULL);
    return NULL;
}

static const char *take_name(apr_pool_t *pool, const char *key, const char *value,
                             const char **name)
{
    *name = value;
    return *value && strlen(value) < BALLAST_FLEET_NAME_SIZE && !value[strspn(value, NAME_LETTERS)]
               ? NULL
               : apr_psprintf(pool,
                              "%s must be 1 to %d letters, digits, dots, hyphens and underscores, "
                              "not \"%s\".",
                              key, BALLAST_FLEET_NAME_SIZE - 1, value);
}

/* Without a byte-order mark. */
static const char *read_file(cmd_parms *cmd, const char *key, const char *path, const char **text)
{
    const char *full = ap_server_root_relative(cmd->temp_pool, path);
    char *bytes = apr_pcalloc(cmd->temp_pool, LARGEST_FILE + 1);
    apr_size_t length = 0;
    apr_file_t *file;
    apr_status_t status =
        full ? apr_file_open(&file, full, APR_FOPEN_READ, 0, cmd->temp_pool) : APR_EBADPATH;
    if (status == APR_SUCCESS) {
        status = apr_file_read_full(file, bytes, LARGEST_FILE, &length);
        apr_file_close(file);
    }
    if (status != APR_SUCCESS && !APR_STATUS_IS_EOF(status)) {
        return apr_psprintf(cmd->pool, "%s %s cannot be read: %pm.", key, path, &status);
    }
    *text = apr_pstrdup(cmd->pool, bytes + ballast_bom_length(bytes, length));
    return strlen(bytes) == length && length < LARGEST_FILE
               ? NULL
               : apr_psprintf(cmd->pool, "%s %s must be UTF-8 text of less than 64 KB.", key, path);
}

static const char *read_password(cmd_parms *cmd, const char *path, const char **password)
{
    const char *text = "";
    const char *error = read_file(cmd, "passwordfile", path, &text);
    *password = apr_pstrndup(cmd->pool, text, strcspn(text, "\r\n"));
    if (!error && (!**password || !ballast_text_is_printable(*password))) {
        return apr_psprintf(
            cmd->pool, "passwordfile %s must have the password on its first line, in UTF-8.", path);
    }
    return error;
}

static const char *read_pem(cmd_parms *cmd, const char *key, const char *path, const char **text)
{
    bool is_key = strcmp(key, "key") == 0;
    const char *error = read_file(cmd, key, path, text);
    if (!error && (!strstr(*text, is_key ? "PRIVATE KEY-----" : "CERTIFICATE-----") ||
                   (is_key && strstr(*text, "ENCRYPTED")))) {
        return apr_psprintf(cmd->pool, "%s %s must hold a %s in PEM form.", key, path,
                            is_key ? "private key, with no passphrase," : "certificate");
    }
    return error;
}

static const char *take_pair(cmd_parms *cmd, void *context, const char *key, const char *value)
{
    ballast_fleet_t *fleet = context;
    if (ap_cstr_casecmp(key, "name") == 0) {
        return take_name(cmd->pool, "name", value, &fleet->name);
    }
    if (ap_cstr_casecmp(key, "server") == 0) {
        return take_name(cmd->pool, "server", value, &fleet->server);
    }
    if (ap_cstr_casecmp(key, "user") == 0) {
        fleet->user = value;
        return *value && ballast_text_is_printable(value) ? NULL : "user must be a name in UTF-8.";
    }
    if (ap_cstr_casecmp(key, "passwordfile") == 0) {
        return read_password(cmd, value, &fleet->password);
    }
    if (ap_cstr_casecmp(key, "ca") == 0) {
        const char *unused = "";
        fleet->ca = ap_server_root_relative(cmd->pool, value);
        return read_pem(cmd, "ca", value, &unused);
    }
    if (ap_cstr_casecmp(key, "cert") == 0) {
        return read_pem(cmd, "cert", value, &fleet->cert);
    }
    if (ap_cstr_casecmp(key, "key") == 0) {
        return read_pem(cmd, "key", value, &fleet->key);
    }
    return apr_psprintf(
        cmd->pool,
        "unknown key \"%s\". The keys are name, server, user, passwordfile, ca, cert and key.",
        key);
}

static const char *complete(apr_pool_t *pool, ballast_fleet_t *fleet)
{
    if (!fleet->endpoints->nelts || !fleet->name) {
        return "it needs the addresses of etcd and then a name, as in BallastFleet "
               "http://etcd1.example:2379 name=shop";
    }
    if (!fleet->user != !fleet->password) {
        return "user= and passwordfile= go together.";
    }
    if (!fleet->cert != !fleet->key) {
        return "cert= and key= go together. They may name one file.";
    }
    for (int i = 0; (fleet->ca || fleet->cert) && i < fleet->endpoints->nelts; i++) {
        if (strncmp(APR_ARRAY_IDX(fleet->endpoints, i, char *), "https:", strlen("https:")) != 0) {
            return "with ca= or cert=, every address must begin with https://.";
        }
    }
    fleet->prefix = apr_pstrcat(pool, "/ballast/", fleet->name, "/", NULL);
    if (fleet->server) {
        return NULL;
    }
    char *host = apr_pcalloc(pool, APRMAXHOSTLEN + 1);
    apr_gethostname(host, APRMAXHOSTLEN, pool);
    return take_name(pool, "server, which is the host's name unless it is given,", host,
                     &fleet->server);
}

static bool is_pair(const char *arguments)
{
    return arguments[strcspn(arguments, "=: \t")] == '=';
}

const char *ballast_fleet_line_read(cmd_parms *cmd, void *config, const char *arguments)
{
    (void)config;
    const char *error = ap_check_cmd_context(cmd, GLOBAL_ONLY);
    if (error || ballast.fleet) {
        return error ? error : "BallastFleet may be given only once.";
    }
    ballast_fleet_t *fleet = apr_pcalloc(cmd->pool, sizeof *fleet);
    fleet->endpoints = apr_array_make(cmd->pool, 3, sizeof(char *));
    while (!error && *arguments && !is_pair(arguments)) {
        error = take_endpoint(cmd->pool, fleet, ap_getword_conf(cmd->temp_pool, &arguments));
    }
    const char *in_pairs =
        error || !*arguments ? NULL : ballast_each_pair(cmd, arguments, take_pair, fleet);
    error = error || in_pairs ? error : complete(cmd->pool, fleet);
    ballast.fleet = fleet;
    return error ? apr_pstrcat(cmd->pool, "BallastFleet: ", error, NULL) : in_pairs;
}

const char *ballast_fleet_line_resolve(apr_pool_t *scratch)
{
    for (int i = 0; ballast.fleet && i < ballast.locals->nelts; i++) {
        ballast_balancer_plan_t *plan = APR_ARRAY_IDX(ballast.locals, i, ballast_balancer_plan_t *);
        if (plan->keeping == BALLAST_KEEP_NOTHING) {
            return apr_psprintf(scratch,
                                "BallastFleet keeps the edits of %s, and BalancerPersist Off would "
                                "drop them. Remove one of the two.",
                                BALLAST_LABEL(plan));
        }
        plan->keeping = BALLAST_KEEP_ON_DISK;
        plan->fleet = ballast.fleet->name;
    }
    return NULL;
}
