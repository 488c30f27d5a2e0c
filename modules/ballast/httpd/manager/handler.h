/* The balancer-manager handler, which hands each request to the page, the API, the metrics or the
 * dashboard's files. */
#ifndef BALLAST_MANAGER_HANDLER_H
#define BALLAST_MANAGER_HANDLER_H

#include "httpd/mod_proxy/base.h"

void ballast_manager_register(void);

#endif
