/* Members from A, AAAA and SRV records. */
#ifndef BALLAST_DISCOVERY_DNS_H
#define BALLAST_DISCOVERY_DNS_H

#include "httpd/discovery/lookup.h"
#include "httpd/discovery/resolver.h"

/* Blocks. */
void ballast_look_in_dns(ballast_lookup_t *lookup, ballast_resolver_memory_t *memory);

/* Why the lookup can say nothing about this member, or NULL. */
const char *ballast_doubt_of(const ballast_lookup_t *lookup, const char *url, const char *name);

#endif
