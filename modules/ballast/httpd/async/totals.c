#include "httpd/async/totals.h"

#include "httpd/runtime.h"

#include <ap_mpm.h>

/* The child's last slot, which has no thread unless ThreadsPerChild is as high as ThreadLimit. */
static worker_score *_Atomic slot;

long ballast_totals_join(const worker_score *thread, int number)
{
    long children = ballast_mpm_figure(AP_MPMQ_HARD_LIMIT_DAEMONS);
    int threads = ballast_mpm_figure(AP_MPMQ_HARD_LIMIT_THREADS);
    int child = (int)((thread - ap_get_scoreboard_worker_from_indexes(0, 0)) / threads);
    slot = ap_get_scoreboard_worker_from_indexes(child, threads - 1);
    return children * (threads + number) + child;
}

void ballast_totals_add(request_rec *r)
{
    if (!ap_extended_status) {
        return;
    }
    APR_OPTIONAL_FN_TYPE(ap_logio_get_last_bytes) *with_headers =
        APR_RETRIEVE_OPTIONAL_FN(ap_logio_get_last_bytes);
    apr_off_t bytes = with_headers ? with_headers(r->connection) : r->bytes_sent;
    worker_score *totals = slot;
    __atomic_fetch_add(&totals->access_count, 1, __ATOMIC_RELAXED);
    __atomic_fetch_add(&totals->my_access_count, 1, __ATOMIC_RELAXED);
    __atomic_fetch_add(&totals->bytes_served, bytes, __ATOMIC_RELAXED);
    __atomic_fetch_add(&totals->my_bytes_served, bytes, __ATOMIC_RELAXED);
    __atomic_fetch_add(&totals->duration, apr_time_now() - r->request_time, __ATOMIC_RELAXED);
}
