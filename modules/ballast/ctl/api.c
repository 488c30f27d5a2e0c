#include "api.h"

#include "http.h"
#include "output.h"
#include "pace.h"
#include "text.h"

#include <string.h>

#define LONGEST_OUTAGE 30
#define RETRY_EVERY 0.2

static void add_parameter(char **query, const char *name, const char *value)
{
    if (value) {
        char *escaped = http_escape(value);
        text_append(query, "&", "%s=%s", name, escaped);
        free(escaped);
    }
}

static char *path_of(const api_t *api, const char *method, const char *route)
{
    const options_t *options = api->options;
    char *query = NULL;
    add_parameter(&query, "vhost", options->vhost);
    if (strcmp(method, "GET") != 0) {
        add_parameter(&query, "force", options->given & OPTION_FORCE ? "1" : NULL);
        add_parameter(&query, "local", options->given & OPTION_LOCAL || api->is_local ? "1" : NULL);
        add_parameter(&query, "reason", options->reason);
    }
    char *path = text_format("/api/v1/%s%s%s", route, query ? "?" : "", query ? query : "");
    free(query);
    return path;
}

static outcome_t explain_problem(const api_t *api, long status, const json_t *problem)
{
    const char *field = text_at(problem, "field");
    if (status == 404 && !*field) {
        return fail(CTL_NO_MANAGER,
                    "%s is an address within the API. --url or BALLAST_URL must name the manager "
                    "itself, without /api/v1.%s",
                    api->address,
                    api->reached ? " Or that server's release lacks this command." : "");
    }
    const char *hint = strcmp(field, "force") == 0   ? " The option is --force."
                       : strcmp(field, "vhost") == 0 ? " The option is --vhost."
                       : strcmp(field, "local") == 0 && status == 503 && !api->outlasts_etcd
                           ? " The option is --local."
                           : "";
    return fail(status == 403 ? CTL_DENIED : CTL_REFUSED, "%s%s", text_at(problem, "detail"), hint);
}

static outcome_t explain_stranger(const char *address, const response_t *response)
{
    if (response->status == 403) {
        return fail(CTL_DENIED, "%s answered 403. Let this client in with the manager's Require.",
                    address);
    }
    if (response->status == 414) {
        return fail(CTL_REFUSED, "A name or the reason is too long for httpd's LimitRequestLine.");
    }
    if (*response->location) {
        return fail(CTL_NO_MANAGER,
                    "%s redirects to %s. Give the manager's final address with --url.", address,
                    response->location);
    }
    if (strstr(response->body, "Load Balancer Manager")) {
        return fail(CTL_NO_MANAGER,
                    "%s is mod_proxy_balancer's manager, which has no API. Load mod_ballast in "
                    "its place.",
                    address);
    }
    return fail(CTL_NO_MANAGER,
                "%s answered %ld (%s), which is not mod_ballast's API. --url or BALLAST_URL must "
                "name a <Location> with SetHandler balancer-manager that no ProxyPass covers.",
                address, response->status, *response->type ? response->type : "no type");
}

static outcome_t interpret(api_t *api, const response_t *response, const char *expected,
                           json_t **reply, bool *lacks_etcd)
{
    json_auto_t *document = json_loads(response->body, 0, NULL);
    if (response->status == 401) {
        return fail(CTL_DENIED,
                    "%s answered 401: the credentials are missing or wrong. Put them in ~/.netrc, "
                    "or in BALLAST_USER and BALLAST_PASSWORD.",
                    api->address);
    }
    if (response->status >= 400 && *text_at(document, "detail") &&
        text_starts_with(response->type, "application/problem+json")) {
        outcome_t outcome = explain_problem(api, response->status, document);
        api->reached |= outcome != CTL_NO_MANAGER;
        api->not_found = outcome == CTL_REFUSED && response->status == 404;
        *lacks_etcd = response->status == 504 || strcmp(text_at(document, "field"), "local") == 0 ||
                      strcmp(text_at(document, "field"), "fleet") == 0;
        return outcome;
    }
    if (response->status / 100 != 2 ||
        (reply ? !json_object_get(document, expected) : response->status != 204)) {
        return explain_stranger(api->address, response);
    }
    api->reached = true;
    if (reply) {
        json_decref(*reply);
        *reply = json_incref(document);
    }
    return CTL_OK;
}

/* Whether to repeat a call that was first made at `started` and has just found no manager. Pauses
 * first. Sets `*outcome` if a signal comes. */
static bool should_retry(const api_t *api, double started, outcome_t *outcome)
{
    double now = pace_now();
    if (!api->reached || now > started + LONGEST_OUTAGE || now > api->deadline) {
        return false;
    }
    progress("The manager is not answering; trying again.");
    if (pace_sleep(RETRY_EVERY)) {
        *outcome = CTL_INTERRUPTED;
    }
    return *outcome != CTL_INTERRUPTED;
}

/* Our batches only set values. */
static bool is_repeatable(request_t request)
{
    static const char *const routes[] = {"/recheck", "/close", "/reset", "/batch"};
    size_t length = strcspn(request.path, "?");
    bool repeatable = strcmp(request.method, "POST") != 0 && strcmp(request.method, "DELETE") != 0;
    for (size_t i = 0; strcmp(request.method, "POST") == 0 && i < COUNT_OF(routes); i++) {
        repeatable |= text_starts_with(request.path + length - strlen(routes[i]), routes[i]);
    }
    return repeatable;
}

static outcome_t persist(api_t *api, request_t request, const char *expected, json_t **reply)
{
    bool repeatable = is_repeatable(request);
    api->uncertain = false;
    double started = pace_now();
    outcome_t outcome;
    bool passing;
    do {
        response_t response;
        bool lacks_etcd = false;
        api->not_found = false;
        outcome = http_exchange(request, &response);
        outcome = outcome ? outcome : interpret(api, &response, expected, reply, &lacks_etcd);
        api->uncertain |= strcmp(request.method, "GET") != 0 &&
                          (outcome == CTL_NO_MANAGER ? response.was_sent : response.status == 504);

        /* The API's own 503 means that it changed nothing. */
        passing = lacks_etcd ? response.status >= 503 && api->outlasts_etcd && repeatable
                             : (outcome == CTL_NO_MANAGER && repeatable) ||
                                   (outcome == CTL_REFUSED && response.status == 503);
    } while (passing && should_retry(api, started, &outcome));
    return outcome;
}

outcome_t api_call(api_t *api, const char *method, const char *route, const json_t *body,
                   const char *expected, json_t **reply)
{
    char *path = path_of(api, method, route);
    char *text = body ? must(json_dumps(body, JSON_COMPACT)) : NULL;
    request_t request = {api->address, method, path, body ? "application/json" : NULL, text};
    outcome_t outcome = persist(api, request, expected, reply);
    free(text);
    free(path);
    return outcome;
}

outcome_t api_put_text(api_t *api, const char *route, const char *text, const char *expected,
                       json_t **reply)
{
    char *path = path_of(api, "PUT", route);
    outcome_t outcome =
        persist(api, (request_t){api->address, "PUT", path, "text/plain", text}, expected, reply);
    free(path);
    return outcome;
}
