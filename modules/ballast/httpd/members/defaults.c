#include "httpd/members/defaults.h"

#include "core/values.h"

static void overlay_connection(ballast_connection_t *base, const ballast_connection_t *top)
{
    ballast_values_copy(&ballast_connection_fields, ballast_connection_given(top), base, top);
}

void ballast_defaults_overlay(ballast_defaults_t *base, const ballast_defaults_t *top)
{
    base->given |= top->given;
    ballast_values_copy(&ballast_member_fields, top->given, &base->settings, &top->settings);
    overlay_connection(&base->connection, &top->connection);
}

/* A spawned process is no copy of a remote sibling, so it takes nothing from those. */
static const ballast_defaults_t *second_layer(const ballast_local_balancer_t *local,
                                              const char *url, ballast_source_t source)
{
    if (local->defaults || source == BALLAST_SOURCE_SPAWN) {
        return local->defaults;
    }
    const char *scheme = strchr(url, '|') ? strchr(url, '|') + 1 : url;
    return apr_hash_get(local->inherited, scheme, (apr_ssize_t)strcspn(scheme, ":"));
}

static const ballast_defaults_t *third_layer(const ballast_balancer_plan_t *plan,
                                             apr_uint64_t discovery)
{
    for (int i = 0; i < plan->discovery_count; i++) {
        if (plan->discoveries[i]->id == discovery) {
            return &((const ballast_discover_line_t *)plan->discoveries[i])->defaults;
        }
    }
    return NULL;
}

static void settings_for(const ballast_balancer_plan_t *plan, ballast_source_t source,
                         apr_uint64_t discovery, const char *url,
                         ballast_member_settings_t *settings)
{
    const ballast_local_balancer_t *local = (const ballast_local_balancer_t *)plan;
    const ballast_defaults_t *layers[] = {second_layer(local, url, source),
                                          third_layer(plan, discovery)};
    settings->probefirst |= discovery && !local->sets_probefirst;
    for (int i = 0; i < 2; i++) {
        if (layers[i]) {
            ballast_values_copy(&ballast_member_fields, layers[i]->given, settings,
                                &layers[i]->settings);
        }
    }
}

ballast_connection_t ballast_connection_of(const ballast_local_balancer_t *local, const char *url,
                                           ballast_source_t source, const ballast_origin_t *origin)
{
    const ballast_parsed_t *parsed = apr_hash_get(local->configured, url, APR_HASH_KEY_STRING);
    if (parsed) {
        return parsed->connection;
    }
    const ballast_defaults_t *second = second_layer(local, url, source);
    const ballast_defaults_t *third = third_layer(&local->plan, origin->discovery);
    ballast_connection_t connection = second ? second->connection : ballast_connection_blank();
    if (third) {
        overlay_connection(&connection, &third->connection);
    }
    if (origin->untrusted) {
        memset(connection.secret, 0, sizeof connection.secret);
    }
    return connection;
}

static void narrow_agreement(ballast_local_balancer_t *local, const ballast_member_plan_t *member)
{
    const ballast_parsed_t *parsed =
        apr_hash_get(local->configured, member->url, APR_HASH_KEY_STRING);
    const char *scheme = parsed->worker->s->scheme;
    ballast_defaults_t *agreed = apr_hash_get(local->inherited, scheme, APR_HASH_KEY_STRING);
    if (!agreed) {
        agreed = apr_palloc(ballast.pool, sizeof *agreed);
        *agreed =
            (ballast_defaults_t){ballast_values_differing(&ballast_member_fields, &member->settings,
                                                          &local->plan.member_defaults) &
                                     ~ballast_personal_fields(),
                                 member->settings, parsed->connection};
        apr_hash_set(local->inherited, scheme, APR_HASH_KEY_STRING, agreed);
    }
    ballast_connection_t blank = ballast_connection_blank();
    agreed->given &=
        ~ballast_values_differing(&ballast_member_fields, &agreed->settings, &member->settings);
    ballast_values_copy(&ballast_connection_fields,
                        ballast_values_differing(&ballast_connection_fields, &agreed->connection,
                                                 &parsed->connection),
                        &agreed->connection, &blank);
}

void ballast_defaults_settle(ballast_local_balancer_t *local)
{
    ballast_balancer_plan_t *plan = &local->plan;
    local->inherited = apr_hash_make(ballast.pool);
    for (int i = 0; i < plan->member_count; i++) {
        narrow_agreement(local, &plan->members[i]);
    }
    local->line_defaults = plan->member_defaults;
    if (local->defaults) {
        ballast_values_copy(&ballast_member_fields, local->defaults->given, &plan->member_defaults,
                            &local->defaults->settings);
    }
    plan->settings_for = settings_for;
}
