#include "httpd/mod_proxy/loading.h"

#include "httpd/mod_proxy/sizes.h"

bool ballast_proxy_is_loaded(void)
{
    return &proxy_module != NULL;
}

const char *ballast_compat_obstacle(apr_pool_t *pool)
{
    if (!ballast_proxy_is_loaded()) {
        return "mod_ballast needs mod_proxy. Put \"LoadModule proxy_module\" before the line that "
               "loads mod_ballast.";
    }
    if (!ballast_measure_proxy(pool)) {
        return "mod_ballast was built for " AP_SERVER_BASEVERSION ", and this httpd's mod_proxy is "
               "older. Upgrade httpd, or rebuild mod_ballast against it.";
    }
    return NULL;
}
