/* The classic form: from its encoded text to a list of changes. */
#ifndef BALLAST_FORM_H
#define BALLAST_FORM_H

#include "core/edit/edit.h"
#include "core/snapshot.h"

#include <apr_tables.h>

/* Adds the fields of a query or a form to `fields`. Of a repeated name, the last value counts.
 * Names and values are as ballast_input_clean() leaves them. */
ballast_problem_t *ballast_form_parse(apr_pool_t *pool, const char *text, apr_size_t length,
                                      apr_table_t *fields);

/* A browser sends every input, changed or not, and with them the field `shown`: what the page had
 * put there. This takes out the inputs that are as they were, which may be out of date by now. */
ballast_problem_t *ballast_form_drop_unchanged(apr_pool_t *pool, apr_table_t *fields);

/* The member that a `w` field names, or NULL. Only a whole name matches. */
const ballast_member_snapshot_t *ballast_form_member(apr_pool_t *pool,
                                                     const ballast_balancer_snapshot_t *balancer,
                                                     const char *name);

/* Whether the form asks for any change at all. */
bool ballast_form_has_edits(const apr_table_t *fields);

/* Pushes the changes of settings that the form asks for; adding a member is the caller's part.
 * `member` is the one that `w` names, or NULL. */
ballast_problem_t *ballast_form_changes(const apr_table_t *fields,
                                        const ballast_balancer_snapshot_t *balancer,
                                        const ballast_member_snapshot_t *member,
                                        ballast_edit_t *edit);

#endif
