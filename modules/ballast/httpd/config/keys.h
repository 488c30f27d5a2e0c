/* The settings `hashkey`, `ratekey` and `affinitykeyfile`, which only the configuration can give.
 */
#ifndef BALLAST_KEYS_H
#define BALLAST_KEYS_H

#include "httpd/runtime.h"

#include <ap_expr.h>

typedef struct {
    const char *bytes;
    apr_size_t length;
} ballast_secret_t;

/* Check an expression or `affinitykeyfile`, and keep what it stands for until the next
 * reload. Return an error message or NULL. The parent runs them, so the file may be root's alone.
 */
const char *ballast_key_compile(cmd_parms *cmd, const char *setting, const char *expression);
const char *ballast_keyfile_read(cmd_parms *cmd, const char *path);

/* Starts a new configuration. */
void ballast_keys_begin(apr_pool_t *pool);

/* The value of an expression that was compiled; empty, after a line in the log, if it fails. */
const char *ballast_key_evaluate(request_rec *r, const ballast_view_t *view, const char *setting,
                                 const char *expression);

/* NULL for a path that was not read. */
const ballast_secret_t *ballast_keyfile_secret(const char *path);

#endif
