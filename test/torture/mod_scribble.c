/* What a child gone mad would do. A request for /scribble?SEED,ONE_IN overwrites one in so many of
 * the scoreboard's words, and then the child exits. With a seed of 0 it writes ones. */
#include <httpd.h>

#include <apr_shm.h>
#include <http_config.h>
#include <http_request.h>
#include <stdbool.h>
#include <stdlib.h>
#include <unistd.h>

/* The start of what mod_ballast keeps through reloads, which no release may change. */
typedef struct {
    apr_pool_t *pool;
    apr_shm_t *segment;
} retained_t;

static int scribble(request_rec *r, int lookup)
{
    if (lookup || strcmp(r->uri, "/scribble") != 0) {
        return DECLINED;
    }
    char *rest;
    unsigned seed = (unsigned)strtoul(r->args, &rest, 10);
    long one_in = strtol(rest + 1, NULL, 10);
    bool ones = !seed;
    const retained_t *retained = ap_retained_data_get("mod_ballast");
    apr_uint32_t *words = apr_shm_baseaddr_get(retained->segment);
    for (apr_size_t i = 0; i < apr_shm_size_get(retained->segment) / sizeof *words; i++) {
        if (rand_r(&seed) % one_in == 0) {
            words[i] = ones ? APR_UINT32_MAX : (apr_uint32_t)rand_r(&seed) * 3;
        }
    }
    _exit(0);
}

static void register_hooks(apr_pool_t *pool)
{
    (void)pool;
    ap_hook_quick_handler(scribble, NULL, NULL, APR_HOOK_FIRST);
}

AP_DECLARE_MODULE(scribble) = {STANDARD20_MODULE_STUFF, .register_hooks = register_hooks};
