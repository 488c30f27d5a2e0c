/* Balancers, members and events for a person to read. A star marks an override. */
#ifndef BALLAST_CTL_VIEW_H
#define BALLAST_CTL_VIEW_H

#include <jansson.h>

/* A heading, a table of the members, and every override beside its configured value. */
void view_balancer(const json_t *balancer);

/* One line on a member or a balancer, as an edit has left it. */
void view_summary(const json_t *subject);

/* A table of the servers, and what each waits for or cannot apply. */
void view_fleet(const json_t *fleet);

/* Its state and reason, and the figures of both sides. */
void view_rollout(const json_t *rollout);

/* Each request, with its attempts below it. */
void view_requests(const char *title, const json_t *requests);

void view_event(const json_t *event);

#endif
