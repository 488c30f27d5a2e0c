/* A fleet's document for one balancer: all of its edits, as JSON. docs/fleet.md has the format.
 * An edit changes only what it names, so parts that this server cannot use pass through. */
#ifndef BALLAST_DESIRED_H
#define BALLAST_DESIRED_H

#include "core/edit/edit.h"

#include <jansson.h>

/* Why it is no document at all, or NULL. Sets `*is_newer` if a later release may have written it.
 */
const char *ballast_desired_check(const json_t *document, bool *is_newer);

/* These take a checked document. The parts of it that cannot be read become `problems`. */
ballast_desired_t *ballast_desired_read(apr_pool_t *pool, json_t *document);
apr_uint64_t ballast_desired_serial(const json_t *document);

/* A new document with those of the balancer's edits that are not local. It takes a balancer of
 * ballast_snapshot_edits(). */
json_t *ballast_desired_of(apr_pool_t *pool, const ballast_balancer_snapshot_t *balancer);

/* Writes the edit's changes of this balancer into the document. `before` is what was read from it,
 * and `after` what ballast_edit_rehearse() gave. */
void ballast_desired_amend(json_t *document, const ballast_desired_t *before,
                           const ballast_edit_t *edit, const ballast_balancer_snapshot_t *after);

void ballast_desired_forget(json_t *document, const char *key);

/* Leaves only the member's overrides. */
void ballast_desired_forget_addition(json_t *document, const char *key);

/* Makes it the next in its history, as the work of the edit with this `id`. */
void ballast_desired_sign(apr_pool_t *pool, json_t *document, const char *id, const char *who,
                          const char *why);

/* The id of the edit that gave it this serial: "" if it has not come that far, and NULL if that is
 * too long ago to tell. */
const char *ballast_desired_author(const json_t *document, apr_uint64_t serial);

#endif
