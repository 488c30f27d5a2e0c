#include "core/connection.h"

#include "core/text.h"
#include "core/values.h"

#include <stddef.h>

#define FIELD(id, kind)                                                                            \
    {                                                                                              \
#id, BALLAST_##kind, offsetof(ballast_connection_t, id),                                   \
            .size = sizeof(((ballast_connection_t *)0)->id)                                        \
    }

static const ballast_field_t fields[] = {
    FIELD(timeout, DURATION),
    FIELD(connectiontimeout, DURATION),
    FIELD(ping, DURATION),
    FIELD(acquire, DURATION),
    FIELD(ttl, DURATION),
    FIELD(addressttl, DURATION),
    FIELD(flushwait, DURATION),
    FIELD(min, COUNT),
    FIELD(smax, COUNT),
    FIELD(max, COUNT),
    FIELD(keepalive, FLAG),
    FIELD(disablereuse, FLAG),
    FIELD(iobuffersize, SIZE),
    FIELD(receivebuffersize, SIZE),
    FIELD(responsefieldsize, SIZE),
    FIELD(upgrade, TEXT),
    FIELD(flusher, TEXT),
    FIELD(flushpackets, TEXT),
    FIELD(secret, TEXT),
};

const ballast_fields_t ballast_connection_fields = {fields, BALLAST_COUNT_OF(fields),
                                                    sizeof(ballast_connection_t)};

ballast_connection_t ballast_connection_blank(void)
{
    ballast_connection_t blank = {0};
    for (int i = 0; i < BALLAST_COUNT_OF(fields); i++) {
        if (fields[i].type != BALLAST_TEXT) {
            *(apr_int64_t *)((char *)&blank + fields[i].offset) = BALLAST_AUTO;
        }
    }
    return blank;
}

ballast_field_set_t ballast_connection_given(const ballast_connection_t *connection)
{
    ballast_connection_t blank = ballast_connection_blank();
    return ballast_values_differing(&ballast_connection_fields, connection, &blank);
}
