#include "httpd/runtime.h"

#include "core/text.h"
#include "core/values.h"

ballast_runtime_t ballast;

static int out_of_memory(int status)
{
    (void)status;
    ap_abort_on_oom();
}

apr_pool_t *ballast_pool_create(void)
{
    apr_pool_t *pool;
    apr_pool_create_unmanaged_ex(&pool, out_of_memory, NULL);
    return pool;
}

ballast_view_t *ballast_view_of(const proxy_balancer *balancer)
{
    return apr_hash_get(ballast.views, &balancer, sizeof(void *));
}

const ballast_balancer_settings_t *ballast_view_settings(apr_pool_t *pool,
                                                         const ballast_view_t *view)
{
    ballast_balancer_t *record = view->local->roster->balancer;
    if (!record->overridden) {
        return &view->configured;
    }
    ballast_balancer_settings_t *settings = apr_pmemdup(pool, &view->configured, sizeof *settings);
    ballast_balancer_lock(ballast.board, record);
    ballast_values_copy(&ballast_balancer_fields, record->overridden, settings, &record->live);
    ballast_balancer_unlock(ballast.board, record);
    return settings;
}

ballast_local_t *ballast_local_at(ballast_ref_t ref)
{
    if (!ballast.board || !ballast_balancer_at(ballast.board, ref.slot)) {
        return NULL;
    }
    ballast_local_t *local = ballast.board->rosters[ref.slot].attachment;
    return local && local->plan.ref.generation == ref.generation ? local : NULL;
}

const char *ballast_label(char *buffer, apr_size_t size, const char *vhost, const char *name)
{
    bool main = strcmp(vhost, BALLAST_MAIN_VHOST) == 0;
    apr_snprintf(buffer, size, BALANCER_PREFIX "%s%s%s", name, main ? "" : " of ",
                 main ? "" : vhost);
    return buffer;
}

void ballast_warn(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    APR_ARRAY_PUSH(ballast.warnings, const char *) = apr_pvsprintf(ballast.pool, format, arguments);
    va_end(arguments);
}

static const char *next_step(const char *state)
{
    if (strcmp(state, "ejected") == 0) {
        return "; it keeps its sticky sessions, and gets a trial request after a time out";
    }
    return strcmp(state, "down") == 0 ? "; it gets no requests until a trial or a check passes"
                                      : "";
}

void ballast_log_event(const ballast_event_t *event)
{
    const ballast_balancer_t *record =
        ballast.board ? ballast_balancer_at(ballast.board, event->balancer) : NULL;
    if (!record) {
        return;
    }
    char vhost[sizeof record->vhost];
    char name[sizeof record->name];
    char label[512];
    BALLAST_COPY(vhost, record->vhost);
    BALLAST_COPY(name, record->name);
    ballast_label(label, sizeof label, vhost, name);

    char change[300] = "";
    if (*event->old || *event->new) {
        apr_snprintf(change, sizeof change, " changed from \"%s\" to \"%s\"", event->old,
                     event->new);
    }
    const char *next = strcmp(event->what, "state") == 0 ? next_step(event->new) : "";
    const ballast_local_t *local =
        ballast_local_at((ballast_ref_t){event->balancer, event->balancer_generation});
    ap_log_error(APLOG_MARK, *next ? APLOG_WARNING : APLOG_NOTICE, 0,
                 local ? local->server : ballast.main_server, "%s: %s%s%s%s by %s (%s)%s", label,
                 event->member, *event->member ? " " : "", event->what, change, event->who,
                 event->why, next);
}
