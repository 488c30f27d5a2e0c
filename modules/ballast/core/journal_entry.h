/* How the requests that a balancer remembers lie in the scoreboard. */
#ifndef BALLAST_JOURNAL_ENTRY_H
#define BALLAST_JOURNAL_ENTRY_H

#include <apr_time.h>

#define BALLAST_FAILED_KEPT 20
#define BALLAST_SLOWEST_KEPT 10
#define BALLAST_ATTEMPTS_KEPT 4 /* of one request: the first ones and the last */

typedef struct {
    apr_interval_time_t connect;    /* 0 if it made no connection, or that is not known */
    apr_interval_time_t first_byte; /* or the time to its failure */
    apr_uint32_t status;            /* 0 if the member gave none */
    char failure[20];               /* one word, or empty */
    char member[168];
} ballast_kept_attempt_t;

typedef struct {
    apr_time_t when;  /* calendar time; 0 in an entry that is unused */
    apr_time_t ended; /* on the monotonic clock */
    apr_interval_time_t waited, queued;
    apr_uint32_t status, attempt_count; /* the latter may be more than are kept */
    char method[16], reason[16], path[200];
    ballast_kept_attempt_t attempts[BALLAST_ATTEMPTS_KEPT];
} ballast_kept_request_t;

typedef struct {
    apr_uint64_t failed_count;
    apr_interval_time_t bar; /* the least wait that is among the slowest */
    apr_time_t bar_until;    /* when the first of those is too old to count */
    ballast_kept_request_t slowest[BALLAST_SLOWEST_KEPT], failed[BALLAST_FAILED_KEPT];
} ballast_journal_t;

#endif
