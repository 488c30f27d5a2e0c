#include "httpd/fleet/curl.h"

#include <apr_strings.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stdbool.h>

static ballast_curl_t functions;

const char *ballast_curl_load(apr_pool_t *pool)
{
    void *library = dlopen("libcurl.so.4", RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    bool found = library != NULL;
#define FIND(name) found = found && (*(void **)&functions.name = dlsym(library, "curl_" #name));
    BALLAST_CURL_FUNCTIONS(FIND)
    return found ? NULL
                 : apr_psprintf(pool, "BallastFleet needs libcurl 7.71 or later: %s.", dlerror());
}

static void start(void)
{
    functions.global_init(CURL_GLOBAL_DEFAULT);
}

const ballast_curl_t *ballast_curl(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start);
    return &functions;
}
