/* One request to the manager: what it may see, and how it reads and answers. */
#ifndef BALLAST_MANAGER_CONTEXT_H
#define BALLAST_MANAGER_CONTEXT_H

#include "core/edit/edit.h"
#include "core/snapshot.h"
#include "formats/sink.h"
#include "httpd/config/manager_conf.h"
#include "httpd/runtime.h"

typedef struct {
    request_rec *r;
    const ballast_manager_conf_t *conf;
    apr_array_header_t *views; /* of const ballast_view_t *: the balancers that it may see */
    apr_table_t *query;
    const char *user;      /* who has authenticated, or NULL */
    bool is_local;         /* its edit is not for the rest of the fleet */
    bool is_for_module;    /* another module calls, and no client */
    apr_hash_t *spellings; /* of ballast_spellings_t, for each balancer that it adds to */
} ballast_manager_t;

ballast_manager_t ballast_manager_open(request_rec *r);

/* Sets the status and headers, and returns the sink for the body. */
ballast_sink_t ballast_manager_respond(const ballast_manager_t *manager, int status,
                                       const char *type);

/* Reads the whole body, which the pool keeps. */
ballast_problem_t *ballast_manager_read(const ballast_manager_t *manager, apr_size_t limit,
                                        ballast_buffer_t *body);

/* The balancers as their views configure them: one, or with a NULL view all that may be seen. */
ballast_snapshot_t ballast_manager_snapshot(const ballast_manager_t *manager,
                                            const ballast_view_t *view, ballast_depth_t depth);

const ballast_view_t *ballast_manager_view(const ballast_manager_t *manager,
                                           ballast_ref_t balancer);

/* An edit in the name of this request's user, for the function below. */
ballast_edit_t *ballast_manager_edit(const ballast_manager_t *manager, const char *why);

/* Makes the edit on this server, or in its fleet. */
ballast_problem_t *ballast_manager_submit(const ballast_manager_t *manager, ballast_edit_t *edit);

#endif
