#include "formats/journal.h"

#include "core/journal_entry.h"
#include "core/text.h"
#include "formats/json_values.h"

#define TEXT(pool, array) ballast_json_text((pool), BALLAST_DUP((pool), (array)))

static json_t *attempt_of(apr_pool_t *pool, const ballast_kept_attempt_t *attempt)
{
    return json_pack("{so so* so* so* so}", "member", TEXT(pool, attempt->member), "status",
                     attempt->status ? json_integer(attempt->status) : NULL, "failure",
                     *attempt->failure ? TEXT(pool, attempt->failure) : NULL, "connect",
                     attempt->connect ? ballast_json_seconds(attempt->connect) : NULL, "time",
                     ballast_json_seconds(attempt->first_byte));
}

json_t *ballast_json_requests(apr_pool_t *pool, const apr_array_header_t *requests)
{
    json_t *list = json_array();
    for (int i = 0; i < requests->nelts; i++) {
        const ballast_kept_request_t *request = &APR_ARRAY_IDX(requests, i, ballast_kept_request_t);
        json_t *attempts = json_array();
        for (apr_uint32_t j = 0; j < request->attempt_count && j < BALLAST_ATTEMPTS_KEPT; j++) {
            json_array_append_new(attempts, attempt_of(pool, &request->attempts[j]));
        }
        json_array_append_new(
            list,
            json_pack("{so so so sI so so so sI so}", "when",
                      ballast_json_time(pool, request->when), "method", TEXT(pool, request->method),
                      "path", TEXT(pool, request->path), "status", (json_int_t)request->status,
                      "reason", TEXT(pool, request->reason), "waited",
                      ballast_json_seconds(request->waited), "queued",
                      ballast_json_seconds(request->queued), "attemptcount",
                      (json_int_t)request->attempt_count, "attempts", attempts));
    }
    return list;
}
