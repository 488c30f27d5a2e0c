/* What clients have got from a balancer: their waits and failures, and the last failed and the
 * slowest requests themselves. The functions take the balancer's lock. */
#ifndef BALLAST_JOURNAL_H
#define BALLAST_JOURNAL_H

#include "core/roster.h"

#include <apr_tables.h>

#define BALLAST_SLOWEST_WITHIN apr_time_from_sec(300)

/* Counts one request, once its answer begins or it is refused. `waited` is negative if it is to be
 * left out of the latencies. Returns whether it may be among the slowest. */
bool ballast_journal_count(ballast_roster_t *roster, apr_interval_time_t waited, bool failed);

/* For a request that was counted as good, and whose answer has then broken off. */
void ballast_journal_count_break(ballast_roster_t *roster);

/* Keeps it among the failed, if `failed`, and among the slowest, if it belongs there. */
void ballast_journal_keep(ballast_roster_t *roster, const ballast_kept_request_t *request,
                          bool failed);

/* Copies of ballast_kept_request_t: the latest first, and the slowest first. */
apr_array_header_t *ballast_journal_failed(apr_pool_t *pool, ballast_roster_t *roster);
apr_array_header_t *ballast_journal_slowest(apr_pool_t *pool, ballast_roster_t *roster);

#endif
