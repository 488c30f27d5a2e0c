/* libcurl, loaded only for a fleet. It brings some thirty other libraries, which a single server
 * should not have in every process. */
#ifndef BALLAST_FLEET_CURL_H
#define BALLAST_FLEET_CURL_H

#include <apr_pools.h>
#include <curl/curl.h>

#define BALLAST_CURL_FUNCTIONS(each)                                                               \
    each(global_init) each(easy_init) each(easy_setopt) each(easy_getinfo) each(easy_strerror)     \
        each(easy_cleanup) each(slist_append) each(slist_free_all) each(multi_init)                \
            each(multi_add_handle) each(multi_remove_handle) each(multi_perform) each(multi_poll)  \
                each(multi_info_read) each(multi_cleanup)

#define BALLAST_CURL_POINTER(name) __typeof__(curl_##name) *(name);

typedef struct {
    BALLAST_CURL_FUNCTIONS(BALLAST_CURL_POINTER)
} ballast_curl_t;

/* In the parent. Returns an error or NULL. */
const char *ballast_curl_load(apr_pool_t *pool);

/* In any other process, after that. */
const ballast_curl_t *ballast_curl(void);

#endif
