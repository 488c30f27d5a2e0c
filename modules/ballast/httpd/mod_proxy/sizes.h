/* The sizes of the running mod_proxy's structures.
 *
 * Releases of httpd 2.4 add fields at the end of them, and an upgrade of httpd does not rebuild
 * this module. So whatever mod_proxy or another module will see is never allocated, copied or
 * indexed by the size in the headers. A copy that only we read may be.
 */
#ifndef BALLAST_MOD_PROXY_SIZES_H
#define BALLAST_MOD_PROXY_SIZES_H

#include "httpd/mod_proxy/base.h"

#include <stddef.h>

typedef struct {
    apr_size_t worker, shared, balancer;
} ballast_proxy_sizes_t;

extern ballast_proxy_sizes_t ballast_proxy_sizes;

/* Sets those. Returns false if a structure is smaller than in the headers, and so lacks fields. */
bool ballast_measure_proxy(apr_pool_t *pool);

/* An element of one of mod_proxy's arrays. */
#define BALLAST_PROXY_ITEM(array, index, type)                                                     \
    ((type *)((array)->elts + (apr_size_t)(index) * (apr_size_t)(array)->elt_size))

/* The size of a type of ours whose last field is `proxy_worker_shared shared`. */
#define BALLAST_SIZE_WITH_SHARED(type) (offsetof(type, shared) + ballast_proxy_sizes.shared)

void ballast_copy_shared(proxy_worker_shared *to, const proxy_worker_shared *from);

/* A worker that stands for no member and never connects. */
proxy_worker *ballast_dummy_worker(apr_pool_t *pool, const char *name, unsigned status);

#endif
