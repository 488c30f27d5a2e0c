/* What a request brings to byhash and to affinitycookie. */
#ifndef BALLAST_REQUEST_AFFINITY_H
#define BALLAST_REQUEST_AFFINITY_H

#include "httpd/runtime.h"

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
