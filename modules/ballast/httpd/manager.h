/* The balancer-manager handler, and what its classic page and its API share. */
#ifndef BALLAST_MANAGER_H
#define BALLAST_MANAGER_H

#include "formats/sink.h"
#include "httpd/manager_conf.h"
#include "httpd/runtime.h"

#define BALLAST_API_VERSION "/v1"

/* One request to the manager. */
typedef struct {
    request_rec *r;
    const ballast_manager_conf_t *conf;
    apr_array_header_t *views; /* of const ballast_view_t *: the balancers that it may see */
    apr_table_t *query;
    const char *user;      /* who has authenticated, or NULL */
    apr_hash_t *spellings; /* addition.c's, for each balancer that this request adds to */
} ballast_manager_t;

void ballast_manager_register(void);

/* Sets the status and headers, and returns the sink for the body. */
ballast_sink_t ballast_manager_respond(const ballast_manager_t *manager, int status,
                                       const char *type);

/* Reads the whole body, which the pool keeps. */
ballast_problem_t *ballast_manager_read(const ballast_manager_t *manager, apr_size_t limit,
                                        ballast_buffer_t *body);

/* The balancers as their views configure them: one, or with a NULL view all that may be seen. */
ballast_snapshot_t ballast_manager_snapshot(const ballast_manager_t *manager,
                                            const ballast_view_t *view);

const ballast_view_t *ballast_manager_view(const ballast_manager_t *manager,
                                           ballast_ref_t balancer);

/* An edit in the name of this request's user, to be submitted to ballast.board. */
ballast_edit_t *ballast_manager_edit(const ballast_manager_t *manager, const char *why);

/* ---- addition.c ---- */

/* Pushes the addition of a member, if this client may make it, and sets `*url` to its proper
 * spelling. `balancer` is from ballast_manager_snapshot(). */
ballast_problem_t *ballast_manager_add(const ballast_manager_t *manager,
                                       const ballast_balancer_snapshot_t *balancer,
                                       const char **url, ballast_edit_t *edit);

/* ---- access.c ---- */

/* Each returns why this request may not make such a change. The second may set `user`. */
ballast_problem_t *ballast_access_form(const ballast_manager_t *manager, const char *nonce,
                                       const char *given_nonce);
ballast_problem_t *ballast_access_api(ballast_manager_t *manager);
ballast_problem_t *ballast_access_membership(const ballast_manager_t *manager,
                                             const ballast_view_t *view);

/* Whether the client has authenticated or is on this machine, and so needs no growth=. */
bool ballast_access_is_trusted(const ballast_manager_t *manager);

/* ---- page.c, api.c ---- */

int ballast_page_handle(ballast_manager_t *manager);

/* Applies a classic form that another module submits, with no nonce. Returns an HTTP status, or OK.
 */
int ballast_page_submit(ballast_manager_t *manager, const apr_table_t *fields);

/* `route` is what follows "/api". */
int ballast_api_handle(ballast_manager_t *manager, const char *route);

/* Answers with the problem as JSON. Returns OK. */
int ballast_api_refuse(const ballast_manager_t *manager, const ballast_problem_t *problem);

#endif
