/* The API's document of a balancer's failed and slowest requests. */
#ifndef BALLAST_FORMATS_JOURNAL_H
#define BALLAST_FORMATS_JOURNAL_H

#include <apr_tables.h>
#include <jansson.h>

/* A new array, from one of ballast_kept_request_t. */
json_t *ballast_json_requests(apr_pool_t *pool, const apr_array_header_t *requests);

#endif
