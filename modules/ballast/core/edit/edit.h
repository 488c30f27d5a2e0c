/* The one way to change a running balancer. The classic form, the API and the state file all submit
 * a list of changes, which is checked whole and applied whole or not at all. */
#ifndef BALLAST_EDIT_H
#define BALLAST_EDIT_H

#include "core/edit/change.h"
#include "core/snapshot.h"

/* Where the edits of persistent balancers are saved before they take effect. */
typedef struct {
    /* What is to be saved, drafts included; NULL if memory ran out. Runs under the edit lock. */
    const char *(*render)(apr_pool_t *pool, ballast_board_t *board);

    /* These may wait for the disk, and run with no lock. From open to close, no one else writes. */
    ballast_problem_t *(*open)(apr_pool_t *pool, int *handle);
    ballast_problem_t *(*write)(apr_pool_t *pool, int handle, const char *text);
    void (*close)(int handle);
} ballast_store_t;

typedef struct {
    apr_pool_t *pool;
    apr_array_header_t *changes; /* of ballast_change_t */
    const char *who, *why;       /* for the events */
    ballast_source_t source;     /* of the members that it adds; at first the API */
    bool keep_one_usable;        /* refuse to take out a balancer's last usable member */
    bool checks_groups;          /* refuse a new split that names a group which no member has */
    bool restores;              /* its overrides are old ones, whose notes are their changes' own */
    bool are_proven;            /* the members that it adds have served before */
    bool is_from_configuration; /* refuse it if this process's is no longer the newest */
    ballast_validate_fn *validate; /* may be NULL */
    void *context;
    const ballast_store_t *store; /* may be NULL */
} ballast_edit_t;

/* An edit with no changes yet. */
ballast_edit_t *ballast_edit_create(apr_pool_t *pool, const char *who, const char *why);
void ballast_edit_push(ballast_edit_t *edit, ballast_change_t change);

/* Takes the edit lock, but not while it waits for the store. When it returns NULL, every process
 * sees the edit on its next request. */
ballast_problem_t *ballast_edit_submit(ballast_board_t *board, const ballast_edit_t *edit);

/* Checks the edit and changes nothing. Sets `*outcome` to the ballast_snapshot_edits() that it
 * would leave. */
ballast_problem_t *ballast_edit_rehearse(ballast_board_t *board, const ballast_edit_t *edit,
                                         ballast_snapshot_t *outcome);

#endif
