/* mod_proxy's connection parameters of a member, in a form that can be compared, merged and shown.
 * They come from the configuration alone, and are never in the state file. */
#ifndef BALLAST_CONNECTION_H
#define BALLAST_CONNECTION_H

#include "core/fields.h"

/* A number that is not given is BALLAST_AUTO, and a text empty. */
typedef struct {
    apr_int64_t timeout, connectiontimeout, ping, acquire, ttl, addressttl, flushwait;
    apr_int64_t min, smax, max, keepalive, disablereuse;
    apr_int64_t iobuffersize, receivebuffersize, responsefieldsize;
    char upgrade[16], flusher[16], flushpackets[8], secret[64];
} ballast_connection_t;

extern const ballast_fields_t ballast_connection_fields;

/* With nothing given. */
ballast_connection_t ballast_connection_blank(void);

/* The fields that are given. */
ballast_field_set_t ballast_connection_given(const ballast_connection_t *connection);

#endif
