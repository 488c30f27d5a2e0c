/* HTTP to etcd's JSON gateway: calls that are waited for, and streams that go on meanwhile. */
#ifndef BALLAST_FLEET_TRANSFER_H
#define BALLAST_FLEET_TRANSFER_H

#include "httpd/fleet/curl.h"

#include <apr_time.h>
#include <jansson.h>
#include <stdbool.h>

typedef struct {
    CURLM *multi; /* it keeps the connections */
    const char *endpoint, *path;
    const char *token;           /* may be empty */
    apr_interval_time_t timeout; /* for all of it; 0 for a stream */
} ballast_transfer_plan_t;

typedef struct {
    CURLM *multi;
    CURL *handle;
    struct curl_slist *headers;
    char *bytes; /* what has come and not been taken */
    size_t length, searched;
    bool has_ended;
    char error[CURL_ERROR_SIZE]; /* once it has ended; empty if it ended well */
} ballast_transfer_t;

/* Posts the body. The transfer must stay where it is until it is closed. */
void ballast_transfer_open(ballast_transfer_t *transfer, const ballast_transfer_plan_t *plan,
                           const json_t *body);
void ballast_transfer_close(ballast_transfer_t *transfer);

/* Moves all transfers of `multi` on, after waiting up to `pause` for any to be ready. */
void ballast_transfers_run(CURLM *multi, apr_interval_time_t pause);

/* The next whole line as a new reference: json_null() if it is no JSON, NULL if none has come. */
json_t *ballast_transfer_take(ballast_transfer_t *transfer);

/* Whether any of the request may have reached the server. */
bool ballast_transfer_was_sent(const ballast_transfer_t *transfer);

#endif
