/* Calls to the manager's JSON API, with every other kind of answer turned into a sentence. */
#ifndef BALLAST_CTL_API_H
#define BALLAST_CTL_API_H

#include "options.h"

#include <jansson.h>

typedef struct api {
    const options_t *options;
    const char *address;
    double deadline;    /* no call is tried again after this */
    bool reached;       /* the API has answered once, so the address is right */
    bool not_found;     /* the API answered the last call with 404 */
    bool uncertain;     /* the last call failed, but may have changed something */
    bool outlasts_etcd; /* a change is tried again while a fleet's etcd is away */
    bool is_local;      /* its changes are for its own server, as under --local */

    /* The next --url of the same fleet. An edit through the first also ends their local edits. */
    struct api *fellow;
} api_t;

/* `route` is what follows /api/v1/, escaped. `body` may be NULL. On success `*reply` is released
 * and replaced, unless `reply` is NULL; the new one is an object that has the key `expected`.
 *
 * Once the API has been reached, a call that is safe to repeat outlasts an outage of 30 seconds,
 * such as a restart of httpd. */
outcome_t api_call(api_t *api, const char *method, const char *route, const json_t *body,
                   const char *expected, json_t **reply);

/* The same for a PUT of plain text. */
outcome_t api_put_text(api_t *api, const char *route, const char *text, const char *expected,
                       json_t **reply);

#endif
