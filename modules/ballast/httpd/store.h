/* The state file on disk. Its directory is writable by the children, so the parent follows no link
 * in it and reads only a regular file of bounded size. */
#ifndef BALLAST_STORE_H
#define BALLAST_STORE_H

#include "core/edit/configure.h"
#include "core/edit/edit.h"
#include "httpd/mod_proxy/base.h"

/* In the parent, after ballast_configure(): makes the directory, restores the edits of persistent
 * balancers that are new to the scoreboard, and brings the file up to date. A reload does not wait
 * long for that. Trouble is logged, and the server starts from its configuration. */
void ballast_store_open(const ballast_plan_t *plan, bool is_reload);

/* An edit's `store`. It replaces the file atomically, and syncs it. */
extern const ballast_store_t ballast_state_file;

/* Brings the file up to date after a change that did not wait for it. Trouble is logged. */
void ballast_store_update(void);

/* Warns of a directory that cannot take the file. Changes nothing, so `httpd -t` can run it. */
void ballast_store_lint(void);

#endif
