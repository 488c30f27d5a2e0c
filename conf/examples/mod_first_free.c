/* An example method, "first-free": fill members in order, so that the last ones stay idle and can
 * be switched off. A member is full at its maxbusy, or else at four requests for each unit of its
 * load factor. When all are full, the one that is least so takes the request.
 *
 *     apxs -c -i mod_first_free.c
 *
 *     LoadModule first_free_module modules/mod_first_free.so
 *     ProxySet "balancer://app" lbmethod=first-free
 */
#include <ballast_lbmethod.h>

#include <httpd.h>

#include <ap_provider.h>
#include <http_config.h>

static double fullness(const ballast_candidate_t *member)
{
    double room = member->limit ? member->limit : 4.0 * member->weight / 100;
    return member->busy / room;
}

static int choose(const ballast_choice_t *choice)
{
    int emptiest = 0;
    for (int i = 0; i < choice->count; i++) {
        if (fullness(choice->candidates[i]) < 1) {
            return i;
        }
        if (fullness(choice->candidates[i]) < fullness(choice->candidates[emptiest])) {
            emptiest = i;
        }
    }
    return emptiest;
}

static const ballast_lbmethod_t method = {
    .version = BALLAST_LBMETHOD_VERSION,
    .name = "first-free",
    .choose = choose,
};

static void register_hooks(apr_pool_t *pool)
{
    ap_register_provider(pool, BALLAST_LBMETHOD_GROUP, method.name, "0", &method);
}

AP_DECLARE_MODULE(first_free) = {STANDARD20_MODULE_STUFF, .register_hooks = register_hooks};
