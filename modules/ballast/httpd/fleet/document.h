/* A balancer's document as etcd has it, and applying that to this server. */
#ifndef BALLAST_FLEET_DOCUMENT_H
#define BALLAST_FLEET_DOCUMENT_H

#include "formats/desired.h"
#include "httpd/runtime.h"

#define BALLAST_DOCUMENTS "balancers/"

/* A field of a document that a server has written back, until the next edit. */
#define BALLAST_WRITTEN_BACK "writtenback"

/* Longer than a follower takes to reconnect and to write a document back. */
#define BALLAST_WRITE_BACK_TIME apr_time_from_msec(3500)

typedef struct {
    ballast_local_balancer_t *local;
    const char *key;
    json_t *body;         /* NULL if the key is missing or cannot be read */
    const char *error;    /* why it cannot be read, or NULL */
    bool is_newer;        /* so it must be left alone */
    apr_int64_t revision; /* etcd's, or 0 if the key is missing */

    /* Set by ballast_document_push(), in that edit's pool. */
    ballast_desired_t *desired;
} ballast_document_t;

/* One with no body yet, which the pool will release. */
ballast_document_t *ballast_document_create(apr_pool_t *pool, ballast_local_balancer_t *local);

/* Takes what etcd has for its key: one of its pairs, or NULL for nothing. */
void ballast_document_take(ballast_document_t *document, apr_pool_t *scratch, const json_t *pair);

/* An edit in the fleet's name, with no changes yet. It does not wait for the state file. */
ballast_edit_t *ballast_fleet_edit(apr_pool_t *pool);

/* Adds the change that follows the document, if that has a body. */
void ballast_document_push(ballast_document_t *document, ballast_edit_t *edit);

/* Submits such an edit. If there is no room for the added members, it applies the rest. */
ballast_problem_t *ballast_documents_submit(const ballast_edit_t *edit);

#endif
