/* The transport that runs mod_proxy's scheme handlers, each attempt on a lane of its own. */
#ifndef BALLAST_TRANSPORT_SCHEME_HANDLERS_H
#define BALLAST_TRANSPORT_SCHEME_HANDLERS_H

#include "httpd/transport/transport.h"

extern const ballast_transport_t ballast_scheme_handlers;

#endif
