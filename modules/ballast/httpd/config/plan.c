#include "httpd/config/plan.h"

#include "core/text.h"
#include "core/values.h"
#include "httpd/config/lines.h"
#include "httpd/members/methods.h"
#include "httpd/mod_proxy/parameters.h"
#include "httpd/mod_proxy/settings.h"
#include "httpd/mod_proxy/sizes.h"

#include <http_ssl.h>

#include <apr_uuid.h>

typedef struct {
    apr_pool_t *scratch;
    apr_hash_t *locals;   /* by the address of their `workers` */
    apr_hash_t *vhosts;   /* names by server address */
    apr_hash_t *variants; /* each value that has gone into a digest */
} builder_t;

static void put(apr_hash_t *hash, const void *address, const void *value)
{
    apr_hash_set(hash, apr_pmemdup(apr_hash_pool_get(hash), &address, sizeof address),
                 sizeof address, value);
}

static void *get(apr_hash_t *hash, const void *address)
{
    return apr_hash_get(hash, &address, sizeof address);
}

/* A name that depends on no other virtual host: "host:port", with "@address" if it has one. */
static const char *vhost_name(apr_pool_t *pool, const server_rec *server)
{
    const server_addr_rec *address = server->addrs;
    if (!server->is_virtual || !address) {
        return BALLAST_MAIN_VHOST;
    }
    bool any = apr_sockaddr_is_wildcard(address->host_addr);
    return apr_psprintf(pool, "%.200s:%s%s%.64s",
                        server->server_hostname ? server->server_hostname : "",
                        address->host_port ? apr_itoa(pool, address->host_port) : "*",
                        any ? "" : "@", any ? "" : address->virthost);
}

static int count_use(apr_hash_t *uses, const char *name)
{
    int *count = apr_hash_get(uses, name, APR_HASH_KEY_STRING);
    if (!count) {
        count = apr_pcalloc(apr_hash_pool_get(uses), sizeof *count);
        apr_hash_set(uses, name, APR_HASH_KEY_STRING, count);
    }
    return ++*count;
}

/* httpd lists the main server first, and then the virtual hosts from the last to the first. */
static apr_array_header_t *servers_in_order(apr_pool_t *pool)
{
    int count = 0;
    for (const server_rec *server = ballast.main_server; server; server = server->next) {
        count++;
    }
    apr_array_header_t *servers = apr_array_make(pool, count, sizeof(void *));
    servers->nelts = count;
    int index = count;
    for (server_rec *server = ballast.main_server; server; server = server->next) {
        APR_ARRAY_IDX(servers, index-- % count, server_rec *) = server;
    }
    return servers;
}

/* Outright duplicates are numbered, from the second on. */
static void name_vhosts(const builder_t *builder)
{
    apr_hash_t *uses = apr_hash_make(builder->scratch);
    const apr_array_header_t *servers = servers_in_order(builder->scratch);
    for (int i = 0; i < servers->nelts; i++) {
        const server_rec *server = APR_ARRAY_IDX(servers, i, server_rec *);
        const char *name = vhost_name(ballast.pool, server);
        int use = count_use(uses, name);
        put(builder->vhosts, server,
            use > 1 ? apr_psprintf(ballast.pool, "%s#%d", name, use) : name);
    }
}

static void apply_lines(apr_pool_t *pool, const apr_array_header_t *lines,
                        const ballast_fields_t *table, void *settings)
{
    for (int i = 0; i < lines->nelts; i++) {
        const ballast_line_t *line = &APR_ARRAY_IDX(lines, i, ballast_line_t);
        if (line->kind == BALLAST_LINE_SET && line->table == table) {
            ballast_value_parse(pool, line->field, line->value, settings);
        }
    }
}

/* A line about one balancer beats a default, and a virtual host's beats the main server's. */
static void settle(apr_pool_t *pool, const ballast_local_balancer_t *local,
                   const server_rec *server, const ballast_fields_t *table, void *settings)
{
    ballast_values_default(pool, table, settings);
    apply_lines(pool, ballast_lines_of(ballast.main_server, NULL), table, settings);
    apply_lines(pool, ballast_lines_of(server, NULL), table, settings);
    apply_lines(pool, ballast_lines_of(local->server, local->plan.name), table, settings);
    apply_lines(pool, ballast_lines_of(server, local->plan.name), table, settings);
}

static ballast_keeping_t keeping_of(const server_rec *server, ballast_keeping_t otherwise)
{
    const apr_array_header_t *lines = ballast_lines_of(server, NULL);
    for (int i = 0; i < lines->nelts; i++) {
        const ballast_line_t *line = &APR_ARRAY_IDX(lines, i, ballast_line_t);
        if (line->kind == BALLAST_LINE_PERSIST) {
            otherwise =
                strcmp(line->value, "On") == 0 ? BALLAST_KEEP_ON_DISK : BALLAST_KEEP_NOTHING;
        }
    }
    return otherwise;
}

void ballast_read_member(apr_pool_t *scratch, const proxy_worker *worker,
                         ballast_member_settings_t *settings)
{
    ballast_read_worker(worker->s, settings);
    const apr_table_t *keys = ballast_member_keys(worker);
    for (int i = 0; keys && i < apr_table_elts(keys)->nelts; i++) {
        const apr_table_entry_t *key = &APR_ARRAY_IDX(apr_table_elts(keys), i, apr_table_entry_t);
        ballast_value_parse(scratch, ballast_field_named(&ballast_member_fields, key->key),
                            key->val, settings);
    }
}

static void plan_member(apr_pool_t *scratch, ballast_local_balancer_t *local, proxy_worker *worker,
                        ballast_member_plan_t *plan)
{
    plan->url = ap_proxy_worker_name(ballast.pool, worker);
    plan->settings = local->plan.member_defaults;
    plan->starts_failed = PROXY_WORKER_IS_HCFAILED(worker) != 0;
    ballast_read_member(scratch, worker, &plan->settings);
    ballast_parsed_t parsed = {worker, ballast_read_connection(worker->s)};
    apr_hash_set(local->configured, plan->url, APR_HASH_KEY_STRING,
                 apr_pmemdup(ballast.pool, &parsed, sizeof parsed));
}

bool ballast_sets(const server_rec *server, const char *balancer, const char *name)
{
    const apr_array_header_t *lines = ballast_lines_of(server, balancer);
    for (int i = 0; i < lines->nelts; i++) {
        const ballast_field_t *field = APR_ARRAY_IDX(lines, i, ballast_line_t).field;
        if (field && strcmp(field->name, name) == 0) {
            return true;
        }
    }
    return false;
}

/* apr_uuid_get() may be built from the time and the host's address, which can be guessed. */
static const char *new_nonce(void)
{
    apr_uuid_t uuid;
    if (apr_generate_random_bytes(uuid.data, sizeof uuid.data) != APR_SUCCESS) {
        apr_uuid_get(&uuid);
    }
    char *nonce = apr_palloc(ballast.pool, APR_UUID_FORMATTED_LENGTH + 1);
    apr_uuid_format(nonce, &uuid);
    return nonce;
}

static ballast_local_balancer_t *make_local(const builder_t *builder, server_rec *server,
                                            const proxy_balancer *balancer)
{
    ballast_local_balancer_t *local = apr_pcalloc(ballast.pool, sizeof *local);
    ballast_balancer_plan_t *plan = &local->plan;
    local->server = server;
    local->servers = apr_array_make(ballast.pool, 1, sizeof(void *));
    local->workers = balancer->workers;
    local->configured = apr_hash_make(ballast.pool);
    plan->vhost = get(builder->vhosts, server);
    plan->name = balancer->s->name + strlen(BALANCER_PREFIX);
    plan->nonce = new_nonce();
    plan->secret = new_nonce();
    plan->keeping = keeping_of(server, keeping_of(ballast.main_server, BALLAST_KEEP_IN_MEMORY));
    settle(builder->scratch, local, server, &ballast_member_fields, &plan->member_defaults);
    local->sets_probefirst = ballast_sets(ballast.main_server, NULL, "probefirst") ||
                             ballast_sets(server, NULL, "probefirst") ||
                             ballast_sets(server, plan->name, "probefirst");

    plan->member_count = local->workers->nelts;
    plan->members =
        apr_pcalloc(builder->scratch, (apr_size_t)plan->member_count * sizeof *plan->members);
    for (int i = 0; i < plan->member_count; i++) {
        plan_member(builder->scratch, local, APR_ARRAY_IDX(local->workers, i, proxy_worker *),
                    &plan->members[i]);
    }
    put(builder->locals, local->workers, local);
    APR_ARRAY_PUSH(ballast.locals, ballast_local_balancer_t *) = local;
    return local;
}

static void note_variants(const builder_t *builder, const ballast_view_t *view)
{
    ballast_balancer_plan_t *plan = &view->local->plan;
    for (int i = 0; i < ballast_balancer_fields.count; i++) {
        const ballast_field_t *field = &ballast_balancer_fields.fields[i];
        if (ballast_value_equal(field, &view->configured, &plan->settings)) {
            continue;
        }
        const char *value = ballast_value_text(builder->scratch, field, &view->configured);
        const char *key = apr_psprintf(builder->scratch, "%pp/%d/%s", (void *)plan, i, value);
        if (count_use(builder->variants, key) == 1) {
            plan->variants[i] += (apr_uint32_t)(ballast_hash(value) >> 40) + 1;
        }
    }
}

static const char *make_view(const builder_t *builder, server_rec *server, proxy_balancer *balancer)
{
    ballast_local_balancer_t *local = get(builder->locals, balancer->workers);

    /* Most virtual hosts change nothing of what they inherit, and then share one view. */
    if (local && local->own_view->balancer->s == balancer->s &&
        !ballast_lines_of(server, NULL)->nelts &&
        !ballast_lines_of(server, local->plan.name)->nelts) {
        put(ballast.views, balancer, local->own_view);
        return NULL;
    }
    ballast_view_t view = {local ? local : make_local(builder, server, balancer),
                           .balancer = balancer};
    local = view.local;
    settle(builder->scratch, local, server, &ballast_balancer_fields, &view.configured);
    if (!ballast_read_balancer(builder->scratch, balancer, &view.configured)) {
        return apr_psprintf(ballast.pool, "%s: failonstatus may list at most %d statuses.",
                            BALLAST_LABEL(&local->plan),
                            (int)sizeof view.configured.failonstatus / 4);
    }
    local->plan.has_growth |= balancer->growth > 0;
    view.method = ballast_method_named(view.configured.lbmethod);
    if (keeping_of(server, BALLAST_KEEP_IN_MEMORY) == BALLAST_KEEP_ON_DISK && server->is_virtual) {
        local->plan.keeping = BALLAST_KEEP_ON_DISK;
    }

    ballast_view_t *kept = apr_pmemdup(ballast.pool, &view, sizeof view);
    if (!local->own_view) {
        local->own_view = kept;
        local->plan.settings = view.configured;
    }
    note_variants(builder, kept);
    put(ballast.views, balancer, kept);
    return NULL;
}

ballast_view_t *ballast_view_named(apr_pool_t *pool, const server_rec *server, const char *name)
{
    return ballast_view_of(ap_proxy_get_balancer(
        pool, ballast_proxy_conf(server), apr_pstrcat(pool, BALANCER_PREFIX, name, NULL), 0));
}

static const char *check_line(apr_pool_t *scratch, const ballast_line_t *line)
{
    if (line->kind != BALLAST_LINE_SET || !line->balancer) {
        return NULL;
    }
    const ballast_view_t *view = ballast_view_named(scratch, line->server, line->balancer);
    if (!view) {
        return apr_psprintf(ballast.pool,
                            "BallastSet on %s: there is no balancer://%s. Check the name of the "
                            "section, and that the balancer has a BalancerMember or ProxySet line.",
                            line->where, line->balancer);
    }
    if (line->table == &ballast_member_fields && view->local->server != line->server) {
        return apr_psprintf(ballast.pool,
                            "BallastSet on %s: %s is a setting of members, which all virtual hosts "
                            "share. Set it where balancer://%s is defined.",
                            line->where, line->field->name, line->balancer);
    }
    if (line->field->uniform && view->local->server != line->server) {
        return apr_psprintf(ballast.pool,
                            "BallastSet on %s: %s is the same for all virtual hosts. Set it where "
                            "balancer://%s is defined.",
                            line->where, line->field->name, line->balancer);
    }
    return NULL;
}

static void note_what_tls_lacks(apr_pool_t *scratch)
{
    const apr_array_header_t *engines = ballast_config_places(scratch, "SSLProxyEngine", "On");
    bool has_mod_ssl = ap_find_linked_module("mod_ssl.c") != NULL;
    for (int i = 0; i < ballast.locals->nelts; i++) {
        ballast_local_balancer_t *local =
            APR_ARRAY_IDX(ballast.locals, i, ballast_local_balancer_t *);
        if (has_mod_ssl && !ballast_places_cover(engines, local->servers)) {
            local->tls_lacks = "SSLProxyEngine On";
        } else if (!has_mod_ssl && !ap_ssl_has_outgoing_handlers()) {
            local->tls_lacks = "mod_ssl.c, which is not loaded";
        }
    }
}

const char *ballast_plan_build(apr_pool_t *scratch)
{
    builder_t builder = {scratch, apr_hash_make(scratch), apr_hash_make(scratch),
                         apr_hash_make(scratch)};
    name_vhosts(&builder);

    /* The main server comes first, so it is the definer of whatever is inherited. A virtual host
     * with no proxy directive has the very same array of balancers. */
    const char *error = NULL;
    const apr_array_header_t *servers = servers_in_order(scratch);
    for (int index = 0; index < servers->nelts; index++) {
        server_rec *server = APR_ARRAY_IDX(servers, index, server_rec *);
        const apr_array_header_t *balancers = ballast_proxy_conf(server)->balancers;
        for (int i = 0; !error && i < balancers->nelts; i++) {
            proxy_balancer *balancer = BALLAST_PROXY_ITEM(balancers, i, proxy_balancer);
            error = ballast_view_of(balancer) ? NULL : make_view(&builder, server, balancer);
            if (!error) {
                APR_ARRAY_PUSH(ballast_view_of(balancer)->local->servers, server_rec *) = server;
            }
        }
    }
    note_what_tls_lacks(scratch);
    const apr_array_header_t *lines = ballast_lines();
    for (int i = 0; !error && i < lines->nelts; i++) {
        error = check_line(scratch, &APR_ARRAY_IDX(lines, i, ballast_line_t));
    }
    return error;
}
