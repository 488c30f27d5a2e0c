#include "http.h"

#include "common/urls.h"
#include "pace.h"
#include "text.h"

#include <curl/curl.h>
#include <string.h>
#include <strings.h>

#define LARGEST_ANSWER ((size_t)64 << 20)

static CURL *curl;
static char *body;
static size_t body_length;
static char curl_error[CURL_ERROR_SIZE];

static size_t collect(char *bytes, size_t size, size_t count, void *stream)
{
    return (size_t)ftell(stream) > LARGEST_ANSWER ? 0 : fwrite(bytes, size, count, stream);
}

static int should_abort(void *context, curl_off_t to_read, curl_off_t read, curl_off_t to_send,
                        curl_off_t sent)
{
    (void)context, (void)to_read, (void)read, (void)to_send, (void)sent;
    return pace_signal() != 0;
}

static outcome_t check_address(const char *url)
{
    const char *host = strstr(url, "://");
    host = host ? host + strlen("://") : url;
    if (memchr(host, '@', strcspn(host, "/"))) {
        return fail(CTL_USAGE, "The manager's address may not hold credentials. Put them in "
                               "~/.netrc, or in BALLAST_USER and BALLAST_PASSWORD.");
    }
    bool web = strncasecmp(url, "http://", 7) == 0 || strncasecmp(url, "https://", 8) == 0;
    if (!web || !*host || *host == '/' || strpbrk(url, "?# ")) {
        return fail(CTL_USAGE,
                    "The manager's address must be http://HOST/PATH or "
                    "https://HOST/PATH, with no query or #. Correct --url or BALLAST_URL.");
    }
    if (ballast_lacks_brackets(url)) {
        return fail(CTL_USAGE, "An IPv6 address goes in brackets, as in "
                               "http://[::1]/balancer-manager. Correct --url or BALLAST_URL.");
    }
    return CTL_OK;
}

static void set_credentials(const char *user)
{
    const char *password = getenv("BALLAST_PASSWORD");
    const char *netrc = getenv("NETRC");
    if (user && *user) {
        curl_easy_setopt(curl, CURLOPT_USERNAME, user);
    }
    if (user && *user && password) {
        /* Spaces and quotes may be part of a password, but the end of a line cannot. */
        char *line = text_format("%.*s", (int)strcspn(password, "\r\n"), password);
        curl_easy_setopt(curl, CURLOPT_PASSWORD, line);
        free(line);
        return;
    }
    curl_easy_setopt(curl, CURLOPT_NETRC, (long)CURL_NETRC_OPTIONAL);
    curl_easy_setopt(curl, CURLOPT_NETRC_FILE, netrc && *netrc ? netrc : NULL);
}

outcome_t http_open(const options_t *options)
{
    outcome_t outcome = check_address(options->url_count ? options->urls[0] : "");
    for (int i = 1; !outcome && i < options->url_count; i++) {
        outcome = check_address(options->urls[i]);
    }
    if (outcome) {
        return outcome;
    }
    curl = must(curl_easy_init());
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "ballastctl");
    curl_easy_setopt(curl, CURLOPT_PROXY, "");
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS, (long)(options->http_timeout * 1000) + 1);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, curl_error);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, collect);
    curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, should_abort);

    /* A kept connection would hold an old child, with its old configuration, across a reload. */
    curl_easy_setopt(curl, CURLOPT_FORBID_REUSE, 1L);
    if (options->cacert) {
        curl_easy_setopt(curl, CURLOPT_CAINFO, options->cacert);
        curl_easy_setopt(curl, CURLOPT_CAPATH, NULL);
    }
    set_credentials(options->user);
    return CTL_OK;
}

void http_close(void)
{
    curl_easy_cleanup(curl);
    free(body);
}

static const char *cure_for(CURLcode code)
{
    switch (code) {
    case CURLE_PEER_FAILED_VERIFICATION:
    case CURLE_SSL_CACERT_BADFILE:
        return "Use the name on its certificate, and give its authority's PEM file with --cacert.";
    case CURLE_OPERATION_TIMEDOUT:
        return "Check that httpd has a free thread, or raise --http-timeout.";
    case CURLE_WRITE_ERROR:
        return "Its answer is too large for a manager's. Check --url or BALLAST_URL.";
    default:
        return "Check that httpd is running, and that --url or BALLAST_URL names its manager.";
    }
}

static CURLcode perform(request_t request)
{
    char *url = text_format("%s%s", request.address, request.path);
    char *type = text_format("Content-Type: %s", request.type ? request.type : "");
    struct curl_slist *headers = must(curl_slist_append(NULL, type));
    free(body);
    FILE *stream = must(open_memstream(&body, &body_length));
    curl_easy_setopt(curl, CURLOPT_URL, url);
    curl_easy_setopt(curl, CURLOPT_REFERER, request.address);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, stream);
    curl_easy_setopt(curl, CURLOPT_NOPROGRESS, (long)(strcmp(request.method, "GET") != 0));
    curl_easy_setopt(curl, CURLOPT_HTTPGET, 1L);
    if (request.body) {
        curl_easy_setopt(curl, CURLOPT_POSTFIELDS, request.body);
    }
    curl_easy_setopt(curl, CURLOPT_CUSTOMREQUEST, request.method);

    CURLcode code = curl_easy_perform(curl);
    fclose(stream);
    curl_slist_free_all(headers);
    free(type);
    free(url);
    return code;
}

static const char *info(CURLINFO which)
{
    char *text = NULL;
    curl_easy_getinfo(curl, which, &text);
    return text ? text : "";
}

outcome_t http_exchange(request_t request, response_t *response)
{
    CURLcode code = perform(request);
    long sent = 0;
    curl_easy_getinfo(curl, CURLINFO_REQUEST_SIZE, &sent);
    *response =
        (response_t){0, info(CURLINFO_CONTENT_TYPE), info(CURLINFO_REDIRECT_URL), body, sent > 0};
    if (code == CURLE_ABORTED_BY_CALLBACK) {
        return pace_check();
    }
    if (code != CURLE_OK) {
        return fail(CTL_NO_MANAGER, "Cannot reach %s: %s. %s", request.address,
                    *curl_error ? curl_error : curl_easy_strerror(code), cure_for(code));
    }
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &response->status);
    return CTL_OK;
}

char *http_escape(const char *text)
{
    char *escaped = must(curl_easy_escape(curl, text, 0));
    char *own = text_format("%s", escaped);
    curl_free(escaped);
    return own;
}
