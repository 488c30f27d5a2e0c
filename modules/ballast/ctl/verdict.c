#include "verdict.h"

#include "http.h"
#include "pace.h"
#include "text.h"

#include <string.h>

/* The text of the first such element at or after `xml`, whose "<" in text are all escaped. */
static char *element(const char *xml, const char *tag)
{
    const char *text = strstr(xml, tag);
    text = text ? text + strlen(tag) : "";
    return text_format("%.*s", (int)strcspn(text, "<"), text);
}

/* The form picks the first balancer with a name and nonce. NULL if that would not be this one. */
static char *nonce_of(const json_t *balancer, const char *xml)
{
    char *tag = text_format("<httpd:name>balancer://%s</httpd:name>", text_at(balancer, "name"));
    json_auto_t *taken = must(json_object());
    char *found = NULL;
    for (const char *at = strstr(xml, tag); at && !found; at = strstr(at + 1, tag)) {
        char *nonce = element(at, "<httpd:nonce>");
        char *vhost = element(at, "<ballast:vhost>");
        bool unique = *nonce ? !json_object_get(taken, nonce) : !json_object_size(taken);
        if (unique && strcmp(vhost, text_at(balancer, "vhost")) == 0) {
            found = text_format("%s", nonce);
        }
        json_object_set_new_nocheck(taken, nonce, json_true());
        free(vhost);
        free(nonce);
    }
    free(tag);
    return found;
}

static char *form_for(const target_t *target, const char *nonce)
{
    const char *const fields[][2] = {{"b", text_at(target->balancer, "name")},
                                     {"w", text_at(target->member, "url")},
                                     {"nonce", nonce},
                                     {"w_status_C", "1"}};
    char *form = NULL;
    for (size_t i = 0; i < COUNT_OF(fields); i++) {
        char *escaped = http_escape(fields[i][1]);
        text_append(&form, "&", "%s=%s", fields[i][0], escaped);
        free(escaped);
    }
    return form;
}

static outcome_t ask(request_t request, response_t *response)
{
    outcome_t outcome = http_exchange(request, response);
    if (outcome || response->status == 200) {
        return outcome;
    }
    return fail(response->status >= 500 ? CTL_NO_MANAGER : CTL_REFUSED,
                "The manager's page answered %ld when asked for a fresh health check. Use --ready.",
                response->status);
}

static outcome_t submit(const target_t *target)
{
    response_t response;
    outcome_t outcome = ask((request_t){.method = "GET", .path = "/?xml=1"}, &response);
    if (outcome) {
        return outcome;
    }
    char *nonce = nonce_of(target->balancer, response.body);
    if (!nonce) {
        return fail(CTL_REFUSED, "The balancer has no nonce of its own, so a fresh health check "
                                 "cannot be asked for. Use --ready.");
    }
    char *form = form_for(target, nonce);
    outcome = ask((request_t){"POST", "/", "application/x-www-form-urlencoded", form}, &response);
    free(form);
    free(nonce);
    return outcome;
}

outcome_t verdict_withdraw(const target_t *target)
{
    double started = pace_now();
    outcome_t outcome;
    do {
        outcome = submit(target);
    } while (outcome == CTL_NO_MANAGER && api_should_retry(target->api, started, &outcome));
    return outcome;
}
