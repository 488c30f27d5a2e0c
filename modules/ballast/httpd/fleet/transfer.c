#include "httpd/fleet/transfer.h"

#include "core/text.h"
#include "httpd/config/fleet_line.h"
#include "httpd/runtime.h"

#define CONNECT_MS 1000L
#define LONGEST_LINE ((size_t)256 << 20)

static size_t collect(char *bytes, size_t size, size_t count, void *data)
{
    ballast_transfer_t *transfer = data;
    size_t length = size * count;
    if (transfer->length + length > LONGEST_LINE) {
        return 0;
    }
    transfer->bytes = ap_realloc(transfer->bytes, transfer->length + length + 1);
    memcpy(transfer->bytes + transfer->length, bytes, length);
    transfer->length += length;
    return length;
}

static void set_blob(CURL *handle, CURLoption option, const char *text)
{
    struct curl_blob blob = {(void *)text, strlen(text), CURL_BLOB_NOCOPY};
    ballast_curl()->easy_setopt(handle, option, &blob);
}

static void set_tls(CURL *handle)
{
    const ballast_fleet_t *fleet = ballast.fleet;
    if (fleet->ca) {
        ballast_curl()->easy_setopt(handle, CURLOPT_CAINFO, fleet->ca);
        ballast_curl()->easy_setopt(handle, CURLOPT_CAPATH, NULL);
    }
    if (fleet->cert) {
        set_blob(handle, CURLOPT_SSLCERT_BLOB, fleet->cert);
        set_blob(handle, CURLOPT_SSLKEY_BLOB, fleet->key);
    }
}

/* A node that has lost its leader then refuses a call and ends a watch, instead of going quiet. */
static struct curl_slist *headers_for(const char *token)
{
    const ballast_curl_t *curl = ballast_curl();
    struct curl_slist *headers = curl->slist_append(NULL, "Grpc-Metadata-Hasleader: true");
    headers = curl->slist_append(headers, "Content-Type: application/json");
    headers = curl->slist_append(headers, "Expect:");
    char line[HUGE_STRING_LEN];
    apr_snprintf(line, sizeof line, "Authorization: %s", token);
    return *token ? curl->slist_append(headers, line) : headers;
}

void ballast_transfer_open(ballast_transfer_t *transfer, const ballast_transfer_plan_t *plan,
                           const json_t *body)
{
    const ballast_curl_t *curl = ballast_curl();
    *transfer =
        (ballast_transfer_t){plan->multi, curl->easy_init(), .headers = headers_for(plan->token)};
    CURL *handle = transfer->handle;
    char *text = json_dumps(body, JSON_COMPACT);
    char url[HUGE_STRING_LEN];
    apr_snprintf(url, sizeof url, "%s/v3/%s", plan->endpoint, plan->path);
    curl->easy_setopt(handle, CURLOPT_URL, url);
    curl->easy_setopt(handle, CURLOPT_PROXY, "");
    curl->easy_setopt(handle, CURLOPT_NOSIGNAL, 1L);
    curl->easy_setopt(handle, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
    curl->easy_setopt(handle, CURLOPT_CONNECTTIMEOUT_MS, CONNECT_MS);
    curl->easy_setopt(handle, CURLOPT_TIMEOUT_MS, (long)apr_time_as_msec(plan->timeout));
    curl->easy_setopt(handle, CURLOPT_TCP_KEEPALIVE, 1L);
    curl->easy_setopt(handle, CURLOPT_HTTPHEADER, transfer->headers);
    curl->easy_setopt(handle, CURLOPT_COPYPOSTFIELDS, text ? text : "");
    curl->easy_setopt(handle, CURLOPT_WRITEFUNCTION, collect);
    curl->easy_setopt(handle, CURLOPT_WRITEDATA, transfer);
    curl->easy_setopt(handle, CURLOPT_PRIVATE, transfer);
    curl->easy_setopt(handle, CURLOPT_ERRORBUFFER, transfer->error);
    set_tls(handle);
    free(text);
    if (curl->multi_add_handle(plan->multi, handle) != CURLM_OK) {
        transfer->has_ended = true;
        BALLAST_COPY(transfer->error, "there is not enough memory");
    }
}

void ballast_transfer_close(ballast_transfer_t *transfer)
{
    const ballast_curl_t *curl = ballast_curl();
    if (transfer->handle) {
        curl->multi_remove_handle(transfer->multi, transfer->handle);
        curl->easy_cleanup(transfer->handle);
    }
    curl->slist_free_all(transfer->headers);
    free(transfer->bytes);
    *transfer = (ballast_transfer_t){0};
}

void ballast_transfers_run(CURLM *multi, apr_interval_time_t pause)
{
    const ballast_curl_t *curl = ballast_curl();
    int count;
    curl->multi_poll(multi, NULL, 0, (int)apr_time_as_msec(pause), NULL);
    curl->multi_perform(multi, &count);
    for (const CURLMsg *message; (message = curl->multi_info_read(multi, &count));) {
        ballast_transfer_t *transfer;
        curl->easy_getinfo(message->easy_handle, CURLINFO_PRIVATE, &transfer);
        transfer->has_ended = true;
        if (message->data.result == CURLE_OK) {
            *transfer->error = '\0';
        } else if (!*transfer->error) {
            BALLAST_COPY(transfer->error, curl->easy_strerror(message->data.result));
        }
    }
}

json_t *ballast_transfer_take(ballast_transfer_t *transfer)
{
    if (!transfer->length) {
        return NULL;
    }
    const char *end =
        memchr(transfer->bytes + transfer->searched, '\n', transfer->length - transfer->searched);
    if (!end && (!transfer->has_ended || *transfer->error)) {
        transfer->searched = transfer->length;
        return NULL;
    }
    size_t length = end ? (size_t)(end + 1 - transfer->bytes) : transfer->length;
    json_t *line = json_loadb(transfer->bytes, length, 0, NULL);
    transfer->length -= length;
    transfer->searched = 0;
    memmove(transfer->bytes, transfer->bytes + length, transfer->length);
    return line ? line : json_null();
}

bool ballast_transfer_was_sent(const ballast_transfer_t *transfer)
{
    long size = 0;
    ballast_curl()->easy_getinfo(transfer->handle, CURLINFO_REQUEST_SIZE, &size);
    return size > 0;
}
