/* Reading a member as the API describes it. What is missing reads as false, 0 or "". */
#ifndef BALLAST_CTL_MEMBER_H
#define BALLAST_CTL_MEMBER_H

#include <jansson.h>
#include <stdbool.h>

const json_t *member_settings(const json_t *member);
bool member_flag(const json_t *member, const char *name);
double member_counter(const json_t *member, const char *name);

/* Its requests in flight, without those that have been closed and wait only for their clients. */
double member_in_flight(const json_t *member);

/* What messages call it: its route, or else its URL. Lives as long as `member`. */
const char *member_label(const json_t *member);

/* The one with this id in the array, or NULL. */
json_t *member_with_id(const json_t *members, const char *id);

bool member_is_discovered(const json_t *member);

/* Its state is up or warming, which says only that nothing is known against it. */
bool member_is_up(const json_t *member);

/* "stopped", "disabled" or "draining", whichever keeps the most requests away; else NULL. */
const char *member_hold(const json_t *member);

#endif
