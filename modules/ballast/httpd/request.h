/* The hooks through which mod_proxy hands us a request for balancer://. */
#ifndef BALLAST_REQUEST_H
#define BALLAST_REQUEST_H

void ballast_request_register(void);

#endif
