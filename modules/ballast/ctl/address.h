/* The parts of a member's URL. */
#ifndef BALLAST_CTL_ADDRESS_H
#define BALLAST_CTL_ADDRESS_H

#include <stdbool.h>

/* A part that the URL lacks is empty, but `port` is then the scheme's usual one. All but `socket`
 * are empty if it is no URL or host[:port]. */
typedef struct {
    char socket[512], scheme[32], host[512], port[16], path[512];
} address_t;

address_t address_of(const char *url);

/* Whether both name one member, however they spell case, IPv6, the usual port and last slashes. */
bool address_same(const char *one_url, const char *other_url);

#endif
