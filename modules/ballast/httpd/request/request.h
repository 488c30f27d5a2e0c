/* The hooks through which mod_proxy hands us a request for balancer://. */
#ifndef BALLAST_REQUEST_H
#define BALLAST_REQUEST_H

#include "httpd/mod_proxy/base.h"

void ballast_request_register(void);

#endif
