/* The settings `hashkey` and `affinitykeyfile`, which only the configuration can give. */
#ifndef BALLAST_KEYS_H
#define BALLAST_KEYS_H

#include "httpd/mod_proxy/base.h"

#include <ap_expr.h>

typedef struct {
    const char *bytes;
    apr_size_t length;
} ballast_secret_t;

/* Check a value of `hashkey` or `affinitykeyfile` and keep what it stands for until the next
 * reload. Return an error message or NULL. The parent runs them, so the file may be root's alone.
 */
const char *ballast_hashkey_compile(cmd_parms *cmd, const char *expression);
const char *ballast_keyfile_read(cmd_parms *cmd, const char *path);

/* Starts a new configuration. */
void ballast_keys_begin(apr_pool_t *pool);

/* What those two have kept; NULL for any other value. */
const ap_expr_info_t *ballast_hashkey_compiled(const char *expression);
const ballast_secret_t *ballast_keyfile_secret(const char *path);

#endif
