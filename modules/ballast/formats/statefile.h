/* The state file: the edits that must outlive the server. docs/state.md describes the format.
 * Every later release must read what any earlier one wrote; test/integration/fixtures holds one
 * file of each version. */
#ifndef BALLAST_STATEFILE_H
#define BALLAST_STATEFILE_H

#include "core/edit/restore.h"
#include "core/snapshot.h"
#include "formats/sink.h"

#define BALLAST_STATE_VERSION 1

/* Takes a ballast_snapshot_edits(). Returns false if the document is incomplete. */
bool ballast_state_write(const ballast_sink_t *sink, const ballast_snapshot_t *snapshot);

/* Sets `*saved` to an array of ballast_saved_balancer_t, or returns what is wrong with the file.
 * The bytes may be anything at all. */
const char *ballast_state_read(apr_pool_t *pool, const char *bytes, apr_size_t length,
                               apr_array_header_t **saved);

#endif
