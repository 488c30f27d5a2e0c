/* Methods that misbehave. "faulty" chooses the first member, but with the query "die" it kills its
 * process, which then holds the balancer's lock; with "stop" it stops it; and with a number it
 * returns that as the index. With -DSTALE it claims another version of the interface. */
#include <ballast_lbmethod.h>

#include <httpd.h>

#include <ap_provider.h>
#include <http_config.h>
#include <signal.h>

#ifndef STALE
#define STALE 0
#endif

static int choose(const ballast_choice_t *choice)
{
    const request_rec *r = choice->request;
    if (r->args && strcmp(r->args, "die") == 0) {
        raise(SIGKILL);
    }
    if (r->args && strcmp(r->args, "stop") == 0) {
        raise(SIGSTOP);
    }
    return r->args ? (int)strtol(r->args, NULL, 10) : 0;
}

static void register_hooks(apr_pool_t *pool)
{
    static const ballast_lbmethod_t faulty = {
        .version = BALLAST_LBMETHOD_VERSION + STALE, .name = "faulty", .choose = choose};
    ap_register_provider(pool, BALLAST_LBMETHOD_GROUP, faulty.name, "0", &faulty);
}

AP_DECLARE_MODULE(faulty) = {STANDARD20_MODULE_STUFF, .register_hooks = register_hooks};
