/* Whether the mod_proxy of this httpd is one that we can work with. */
#ifndef BALLAST_MOD_PROXY_LOADING_H
#define BALLAST_MOD_PROXY_LOADING_H

#include "httpd/mod_proxy/base.h"

bool ballast_proxy_is_loaded(void);

/* Why mod_ballast cannot work in this httpd, and the cure; NULL if it can. */
const char *ballast_compat_obstacle(apr_pool_t *pool);

#endif
