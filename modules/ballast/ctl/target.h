/* The balancer that a command is about, and perhaps one of its members, as they were last seen. */
#ifndef BALLAST_CTL_TARGET_H
#define BALLAST_CTL_TARGET_H

#include "api.h"

typedef struct {
    api_t *api;
    json_t *balancer; /* NULL until one is found */
    json_t *member;   /* NULL while the balancer itself is meant */
} target_t;

void target_release(target_t *target);

/* `name` may begin with balancer://. */
outcome_t target_find_balancer(target_t *target, const char *name);

/* `name` is an id, a route, host:port or a URL. Later calls use the id, so they keep to this member
 * even if routes change. */
outcome_t target_find_member(target_t *target, const char *name);

/* A new reference to an array of the member if there is one, or else of the balancer's members. */
json_t *target_members(const target_t *target);

/* The member if there is one, or else the balancer. The four calls below act on it. */
json_t *target_subject(const target_t *target);

outcome_t target_refresh(target_t *target);
outcome_t target_patch(target_t *target, const json_t *settings);
outcome_t target_remove(target_t *target);

/* Undoes every edit of the balancer. */
outcome_t target_reset(target_t *target);

/* Of these settings, on the target's fellows, after an edit of the member with this id; with NULL,
 * of the balancer. target_patch() does so itself. */
outcome_t target_end_local_edits(const target_t *target, const char *id, const json_t *settings);

/* Calls the route `verb` below the subject's. */
outcome_t target_send(target_t *target, const char *method, const char *verb, const json_t *body,
                      const char *expected, json_t **reply);

/* The same, where a POST has an empty object for its body. */
outcome_t target_ask(target_t *target, const char *method, const char *verb, const char *expected,
                     json_t **reply);

/* The same for a POST whose answer is the subject, such as "recheck". */
outcome_t target_post(target_t *target, const char *verb);

/* Adds a member to the balancer, and makes it the subject. */
outcome_t target_add(target_t *target, const json_t *url_and_settings);

/* Sets the member's flags, whose names end with NULL, in one edit. */
outcome_t target_set_flags(target_t *target, bool value, const char *const *names);

outcome_t target_read_fleet(target_t *target, json_t **fleet);

/* Whether a change of the balancer goes to a whole fleet. */
bool target_edits_fleet(const target_t *target);

#endif
