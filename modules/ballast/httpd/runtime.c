#include "httpd/runtime.h"

#include "core/values.h"

#include <ap_mpm.h>
#include <pthread.h>

#define MOST_RECYCLED (2 << 20) /* bytes */

ballast_runtime_t ballast;

int ballast_mpm_figure(int query)
{
    int value = 0;
    ap_mpm_query(query, &value);
    return value;
}

bool ballast_is_due(_Atomic apr_time_t *next, apr_interval_time_t interval)
{
    apr_time_t now = ballast_now();
    apr_time_t due = *next;
    return now >= due && atomic_compare_exchange_strong(next, &due, now + interval);
}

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

static apr_allocator_t *recycler;

static void make_recycler(void)
{
    apr_thread_mutex_t *mutex;
    if (apr_allocator_create(&recycler) != APR_SUCCESS ||
        apr_thread_mutex_create(&mutex, APR_THREAD_MUTEX_DEFAULT, ballast_pool_create()) !=
            APR_SUCCESS) {
        ap_abort_on_oom();
    }
    apr_allocator_mutex_set(recycler, mutex);
    apr_allocator_max_free_set(recycler, MOST_RECYCLED);
}

apr_pool_t *ballast_brief_pool_create(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, make_recycler);
    apr_pool_t *pool;
    apr_pool_create_unmanaged_ex(&pool, out_of_memory, recycler);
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

ballast_local_balancer_t *ballast_local_at(ballast_ref_t ref)
{
    if (!ballast.board || !ballast_balancer_at(ballast.board, ref.slot)) {
        return NULL;
    }
    ballast_local_balancer_t *local = ballast.board->rosters[ref.slot].attachment;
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
