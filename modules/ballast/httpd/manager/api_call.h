/* One call to the API: the balancer or member that it is aimed at, and the edit that it builds.
 * The routes and the batch share these steps. */
#ifndef BALLAST_API_CALL_H
#define BALLAST_API_CALL_H

#include "httpd/manager/listing.h"

#include <jansson.h>

typedef struct {
    ballast_manager_t *manager;
    apr_pool_t *pool;
    ballast_buffer_t text; /* of the body */
    json_t *body;          /* NULL if it is plain text */
    ballast_edit_t *edit;  /* NULL in a GET */

    /* The subject is the member, or the balancer while `member` is NULL. */
    const ballast_view_t *view;
    const ballast_balancer_snapshot_t *balancer;
    const ballast_member_snapshot_t *member;

    const char *name; /* of a group or of a server of the fleet, if the route ends in one */

    int status;
    json_t *reply;
    ballast_listing_t listing; /* in place of a reply */
    bool needs_members;        /* in full, however many they are */
    apr_uint64_t revision;     /* for the ETag, or 0 */
} ballast_api_call_t;

/* A parameter of the query, or NULL if it is missing or empty. */
const char *ballast_api_call_query(const ballast_api_call_t *call, const char *name);

/* Whether `wanted` names the virtual host: "shop.example" will do for "shop.example:443", and NULL
 * for any. */
bool ballast_is_vhost(const char *own, const char *wanted);

/* Sets `view`. */
ballast_problem_t *ballast_api_call_find_view(ballast_api_call_t *call, const char *name,
                                              const char *vhost);

/* Makes a new snapshot of the view's balancer the subject, or its member if one is named. */
ballast_problem_t *ballast_api_call_look(ballast_api_call_t *call, const char *member);

/* A change of the subject, with no action yet. */
ballast_change_t ballast_api_call_target(const ballast_api_call_t *call);

apr_uint64_t ballast_api_call_revision(const ballast_api_call_t *call);

/* The revision of a list of balancers. */
apr_uint64_t ballast_latest_revision(const ballast_snapshot_t *snapshot);

/* The tags of If-Match, or NULL if any revision will do. */
const char *ballast_api_call_condition(const ballast_api_call_t *call);
bool ballast_tags_include(const char *tags, apr_uint64_t revision);

/* Has the edit refused unless the subject's revision is among `tags`, which may be NULL. */
void ballast_api_call_expect(ballast_api_call_t *call, const char *tags);

ballast_problem_t *ballast_api_call_remove(ballast_api_call_t *call);

/* Pushes the addition of the "url" of `object`, and sets `*target` for that member's settings. */
ballast_problem_t *ballast_api_call_add(ballast_api_call_t *call, const json_t *object,
                                        ballast_change_t *target);

#endif
