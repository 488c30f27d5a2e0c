/* What a request brings to byhash and to affinitycookie. */
#ifndef BALLAST_KEYS_H
#define BALLAST_KEYS_H

#include "httpd/runtime.h"

/* Check a value of `hashkey` or `affinitykeyfile` and keep what it stands for until the next
 * reload. Return an error message or NULL. The parent runs them, so the file may be root's alone.
 */
const char *ballast_hashkey_compile(cmd_parms *cmd, const char *expression);
const char *ballast_keyfile_read(cmd_parms *cmd, const char *path);

/* Starts a new configuration. */
void ballast_keys_begin(apr_pool_t *pool);

/* A hash of the request's `hashkey`, or 0 if that is empty. */
apr_uint64_t ballast_request_key(request_rec *r, const ballast_view_t *view);

/* The id of the member that the request's affinity cookie names, or 0. */
apr_uint64_t ballast_request_affinity(const request_rec *r, const ballast_view_t *view,
                                      const char *cookie);

/* The value of a Set-Cookie header that ties the client to this member. */
const char *ballast_affinity_cookie(request_rec *r, const ballast_view_t *view,
                                    const ballast_balancer_settings_t *settings,
                                    apr_uint64_t member);

#endif
